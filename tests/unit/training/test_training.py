from functools import partial

import numpy as np
import pytest
import worker_jobs
from sklearn import metrics

from tnt import ClusterError, InputError, settings, tasks
from tnt.runtime.process_group import ProcessGroup
from tnt.tasks.metrics import Tally
from tnt.training.batches import WorkerRows


@pytest.fixture
def data(tmp_path):
    return str(tmp_path), worker_jobs.write_shards(tmp_path)


@pytest.mark.parametrize(("workers", "batch_size"), [(1, 64), (2, 25), (3, 1000), (7, 11)])
def test_workers_share_out_each_row_once_in_equal_steps(data, workers, batch_size):
    work, (train, _) = data
    epochs = [
        list(WorkerRows(work, train, worker_jobs.COLUMNS, rank, workers).epoch(batch_size, (0,)))
        for rank in range(workers)
    ]
    assert len({len(batches) for batches in epochs}) == 1
    assert sorted(
        key for batches in epochs for batch in batches for key in batch["key"][batch["weight"] > 0].tolist()
    ) == list(range(1001))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ddp", "horovod"])
def test_two_workers_end_with_identical_weights(request, spark, data, tmp_path, backend):
    from tnt.spark.engine import SparkEngine

    if backend == "horovod":
        request.getfixturevalue("horovod")
    training = settings.Training(backend=backend, workers=2, timeout_seconds=120)
    found = SparkEngine(spark, str(tmp_path)).run_workers(partial(worker_jobs.each_way, *data), training, str(tmp_path))
    (first, second), (whole, _), averaged, states = zip(*found, strict=True)
    for one, other in (first, second), averaged:
        np.testing.assert_array_equal(one["weights"], other["weights"])
        assert one["curve"] == other["curve"] and len(one["curve"]) > 1
    assert averaged[0]["loss"] < 0.9 * averaged[0]["curve"][0]["loss"]
    (rows, dense), (other_rows, other_dense) = (before for before, _ in states)
    expected = np.vstack([rows[:1], other_rows[1:9], (rows[9:] + other_rows[9:]) / 2])
    assert (rows[[0, 1, 9]] != other_rows[[0, 1, 9]]).all() and (dense != other_dense).any()
    for _, after in states:
        np.testing.assert_allclose(after[0], expected, rtol=1e-6)
        np.testing.assert_allclose(after[1], (dense + other_dense) / 2, rtol=1e-6)
    assert sorted(first["seen"] + second["seen"]) == list(range(1001))
    # When a batch is all the rows, two workers must take exactly the steps that one takes.
    alone = worker_jobs.train(data[0], [data[1][1]] * 2, ProcessGroup(), epochs=5, batch_size=302)
    np.testing.assert_allclose(whole["weights"], alone["weights"], atol=1e-5)
    assert whole["loss"] == pytest.approx(alone["loss"]) and whole["loss"] < whole["curve"][0]["loss"]


@pytest.mark.slow
@pytest.mark.platform
def test_one_workers_refusal_ends_the_others_at_once(spark, tmp_path):
    from tnt.spark.engine import SparkEngine

    engine, training = SparkEngine(spark, str(tmp_path)), settings.Training(workers=2)
    with pytest.raises(InputError, match=r"^Only worker 1 objects\.$"):
        engine.run_workers(worker_jobs.refuse, training, str(tmp_path))
    # No process with a group that was left open is used again.
    assert engine.run_workers(worker_jobs.count, training, str(tmp_path)) == [2, 2]


def test_the_best_check_is_the_one_kept(data):
    result = worker_jobs.train(*data, ProcessGroup(), epochs=30)
    losses = [check["loss"] for check in result["curve"]]
    assert result["loss"] == min(losses) < losses[-1] and result["curve"][-1]["epoch"] < 30


def test_a_stopped_run_resumes_to_the_same_weights(data):
    work, (train, _) = data

    def stop(done, text):
        if done > 0.6:
            raise KeyboardInterrupt

    expected = worker_jobs.train(work, (train, train), ProcessGroup(), epochs=4, batch_size=16, name="whole")
    with pytest.raises(KeyboardInterrupt):
        worker_jobs.train(work, (train, train), ProcessGroup(), epochs=4, batch_size=16, progress=stop)
    resumed = worker_jobs.train(work, (train, train), ProcessGroup(), epochs=4, batch_size=16)
    np.testing.assert_array_equal(resumed["weights"], expected["weights"])
    assert 0 < len(resumed["seen"]) < 2002


def test_a_loss_that_is_not_finite_stops_the_run(data):
    with pytest.raises(InputError, match=r"teacher\.learning_rate"):
        worker_jobs.train(*data, ProcessGroup(), rate=3e38)


def test_metrics_summed_over_pieces_match_scikit_learn(task):
    random, outputs = np.random.default_rng(0), 3 if task == "multiclass" else 1
    scores, weights = random.normal(size=(5000, outputs)) * 2, random.exponential(size=5000)
    noisy, predicted = scores + random.logistic(size=scores.shape), tasks.TASKS[task].predictions(scores)
    y = {"binary": noisy[:, 0] > 1, "multiclass": noisy.argmax(axis=1), "regression": noisy[:, 0]}[task]
    labels = np.eye(3)[y] if task == "multiclass" else y[:, None]
    first, *others = (
        Tally.of(tasks.TASKS[task], scores[rows], labels[rows], weights[rows])
        for rows in np.split(np.argsort(y), [10, 3000])
    )
    found, given = sum(others, first).metrics(), {"sample_weight": weights}
    if task == "regression":
        functions = {
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
            "r2": metrics.r2_score,
        }
        expected = {name: function(y, predicted, **given) for name, function in functions.items()}
    else:
        best = predicted.argmax(axis=1) if task == "multiclass" else predicted[:, 0] > 0.5
        expected = {
            "auc": metrics.roc_auc_score(labels, predicted, **given),
            "logloss": metrics.log_loss(y, predicted, **given),
            "accuracy": metrics.accuracy_score(y, best, **given),
        }
    if task == "binary":
        alarms, caught, _ = metrics.roc_curve(y, predicted, **given)
        expected |= {"pr_auc": metrics.average_precision_score(y, predicted, **given), "ks": (caught - alarms).max()}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_the_auc_interval_is_as_wide_as_a_bootstrap_says():
    random = np.random.default_rng(0)
    y = random.random(2000) < 0.2
    scores = y + random.normal(size=2000)
    low, high = Tally.of(tasks.BINARY, scores[:, None], y[:, None], np.ones(2000)).metrics()["auc_interval"]
    draws = [metrics.roc_auc_score(y[rows], scores[rows]) for rows in random.integers(0, 2000, (300, 2000))]
    assert high - low == pytest.approx(2 * 1.96 * np.std(draws), rel=0.15)


@pytest.mark.slow
@pytest.mark.platform
def test_horovod_gives_up_on_a_stalled_worker(spark, horovod, tmp_path):
    from tnt.spark.engine import SparkEngine

    training = settings.Training(backend="horovod", workers=2, timeout_seconds=25)
    with pytest.raises(ClusterError, match="stalled"):
        SparkEngine(spark, str(tmp_path)).run_workers(worker_jobs.stall, training, str(tmp_path))
