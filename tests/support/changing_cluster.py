"""Programs on a standalone cluster that changes size. Each is a function here: `python changing_cluster.py NAME`.

Spark's local-cluster mode runs its standalone master and workers in the driver's JVM, and each executor in its own.
"""

import contextlib
import json
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyspark
import worker_jobs
from helpers import QUICK, metrics_of, mixed_table
from pyspark.sql import SparkSession

import tnt
from tnt.pipeline import workers
from tnt.runtime.progress import Reporter
from tnt.runtime.run import Run
from tnt.settings import Settings, Training
from tnt.spark.cluster import Tasks
from tnt.spark.engine import SparkEngine

HERE = Path.cwd()


def session(cores=1, **settings):
    home = HERE / "spark-home"  # The workers write their logs below it.
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    os.environ |= {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.13", "SPARK_LOCAL_IP": "127.0.0.1"}
    os.environ |= {"PYSPARK_PYTHON": sys.executable}
    settings |= {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "FATAL"}
    settings |= {"ui.liveUpdate.period": 0}  # The status tracker then knows of a task as soon as it starts.
    settings |= {"executor.cores": cores, "executorEnv.PYTHONPATH": os.environ["PYTHONPATH"]}
    builder = SparkSession.builder.master(f"local-cluster[2,{cores},1024]")
    return builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def allow(spark, executors):
    context = spark.sparkContext
    context._jsc.sc().requestTotalExecutors(executors, 0, context._jvm.PythonUtils.toScalaMap({}))


def restore(spark):
    allow(spark, 2)
    wait_until(lambda: Tasks(spark).slots() == 2)


def lose_one(spark):
    """An executor dies at once with all its processes, and the master starts no other."""
    allow(spark, 1)
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "org.apache.spark.executor.CoarseGrainedExecutorBackend" in each.cmdline():
                victims = [each, *each.children(recursive=True)]
                break
    for each in victims:
        with contextlib.suppress(psutil.Error):
            each.kill()


def has_running_tasks(spark):
    tracker = spark.sparkContext.statusTracker()
    return any((stage := tracker.getStageInfo(each)) and stage.numActiveTasks for each in tracker.getActiveStageIds())


def pipeline(*stages):
    """Each of the stages starts with two executors, and loses one while it runs."""
    mixed_table(40_000).to_parquet("rows.parquet")
    given = QUICK | {
        "forest.depth": 3,
        "forest.rows_mb": 0,
        "report": False,
        "split.test": 0.3,
        "student.pair_terms": 0,
    }
    given |= {"teacher.epochs": 4, "student.epochs": 4, "training.checkpoint_seconds": 0}
    expected = tnt.train("rows.parquet", "y", "local", settings=given, engine="local", quiet=True)
    spark, run_stage = session(), Run.stage

    def stage(run, name, depends_on, compute):
        def disturbed(folder, update):
            def strike():
                has_network = name in ("teacher", "student")
                wait_until(
                    lambda: any(Path(folder).rglob("_checkpoint-*")) if has_network else has_running_tasks(spark)
                )
                lose_one(spark)
                print("lost an executor in", name, flush=True)

            restore(spark)
            (thread := threading.Thread(target=strike, daemon=True)).start()
            result = compute(folder, update)
            assert not thread.is_alive(), f"{name} was over before it could lose an executor"
            return result

        return run_stage(run, name, depends_on, disturbed if name in stages else compute)

    Run.stage = stage
    restore(spark)
    found = tnt.train(
        "rows.parquet", "y", "run", settings=given | {"training.workers": 2, "training.start_seconds": 40}
    )
    for name, array in vars(expected.parts.forest).items():
        np.testing.assert_array_equal(getattr(found.parts.forest, name), array)
    ours, theirs = (metrics_of(HERE / each)["test"] for each in ("run", "local"))
    for name, metrics in theirs.items():
        print(f"{name}: AUC {ours[name]['auc']:.5f} against {metrics['auc']:.5f}")
        assert abs(ours[name]["auc"] - metrics["auc"]) < 0.001


def checks():
    """The number of workers and the share done, at each check so far."""
    return [json.loads(line) for line in (HERE / "checks").read_text().splitlines()]


def slow_training(work, parts, group):
    def progress(done, _):
        if group.rank == 0:
            with open(f"{work}/checks", "a") as log:
                print(json.dumps([group.size, done]), file=log)
        # It lasts until it is disturbed, and then ends quickly.
        time.sleep(0 if Path(work, "hurry").exists() and group.size == 2 else 1)

    worker_jobs.loop.checks_since_best = lambda curve: 0
    return worker_jobs.train(work, parts, group, epochs=50, progress=progress)["curve"]


def regrouping(backend, allocation):
    """Two workers, then the one that is left, then two again."""
    is_dynamic = allocation == "dynamic"
    dynamic = {"enabled": "true", "shuffleTracking.enabled": "true", "maxExecutors": 2} if is_dynamic else {}
    spark = session(**{f"dynamicAllocation.{key}": value for key, value in dynamic.items()})
    (HERE / "checks").touch()
    if not is_dynamic:
        restore(spark)

    def disturb():
        wait_until(lambda: len(checks()) >= 3)
        lose_one(spark)
        wait_until(lambda: sum(size == 1 for size, _ in checks()) >= 2)
        (HERE / "hurry").touch()
        if not is_dynamic:  # Otherwise TNT itself must bring Spark to ask for it.
            allow(spark, 2)

    threading.Thread(target=disturb, daemon=True).start()
    config = Settings(training=Training(backend=backend, workers=2, retries=1, start_seconds=8, timeout_seconds=100))
    run = Run(SparkEngine(spark, str(HERE)), config, str(HERE), Reporter())
    job = partial(slow_training, str(HERE), worker_jobs.write_shards(str(HERE)))
    curve = workers.run_job(run, job, str(HERE / "job"), lambda *_: None)
    sizes, done = np.array(checks()).T
    repeated = len(done) - len(set(done))
    print("workers:", sizes[np.diff(sizes, prepend=0) != 0].astype(int).tolist(), "checks repeated:", repeated)
    assert repeated <= 1 and len(curve) == len(set(done)) and done[-1] == 1


def growing():
    """One job must bring dynamic allocation from one executor to two."""
    spark = session(**{"dynamicAllocation.enabled": "true", "dynamicAllocation.shuffleTracking.enabled": "true"})
    spark.range(0, 1, 1, 1).collect()
    assert Tasks(spark).slots() == 1

    def wait_for_the_other(_):
        Path(HERE, f"executor-{os.getppid()}").touch()
        wait_until(lambda: len(list(HERE.glob("executor-*"))) == 2)
        return os.getppid()

    engine = SparkEngine(spark)
    print("executors:", len(set(engine.map(wait_for_the_other, range(engine.slots)))))


def gpus():
    """Two executors, each with two cores and one make-believe GPU, and tasks that are set to take a whole GPU."""
    listed = [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["0"]}]
    (HERE / "gpus.json").write_text(json.dumps(listed))
    amounts = {f"{each}.resource.gpu.amount": 1 for each in ("worker", "executor", "task")}
    spark = session(cores=2, **amounts, **{"worker.resourcesFile": str(HERE / "gpus.json")})
    restore(spark)
    engine = SparkEngine(spark, str(HERE))

    def beside_the_others(number, *_):
        Path(HERE, f"task-{number}").touch()
        wait_until(lambda: len(list(HERE.glob(f"task-{number // 10}?"))) == 4)
        return list(pyspark.TaskContext.get().resources())

    def produce(number):
        yield number % 2, bytes(len(beside_the_others(number)))

    print("CPU tasks:", engine.slots, engine.map(beside_the_others, range(10, 14)))
    print("shuffled:", engine.reduce_by_key(produce, range(20, 24), lambda _, values: b"".join(values), 2))
    print("room:", [engine.count_workers(Training(workers=9, device=each), "start") for each in ("auto", "cpu")])
    try:
        engine.run_workers(worker_jobs.count, Training(workers=2), str(HERE))
    except tnt.InputError as error:
        print(error)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
