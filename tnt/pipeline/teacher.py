"""The teacher stage: training its networks, and writing its scores for every row as soft labels."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tnt import registry, settings
from tnt.forest.forest import Forest
from tnt.model.fitted_trees import FittedTrees
from tnt.pipeline import blend, configuration, refit, tuning, workers
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.runtime import shards
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard

if TYPE_CHECKING:
    import torch

    from tnt.runtime.process_group import ProcessGroup
    from tnt.teacher.base import Teacher
    from tnt.teacher.blueprint import Blueprint
    from tnt.teacher.inputs import Inputs
    from tnt.training.learner import Batch, Learner, Weights

# Training takes about this many steps by default, unless two epochs take more.
STEPS = 4000
# Long vectors take long steps to grow out of their small start, and get three times the decay for it.
_WIDE: dict[str, Any] = {"embedding": 32, "learning_rate": 0.01}
_MANY_VALUES, _MOST_WIDE_COLUMNS = 50, 16
_HOPELESS_SHARE = 0.02


@dataclass(frozen=True)
class TrainedTeacher:
    curves: list[workers.Curve]
    blueprint: "Blueprint | None"  # None for scores that came with the data
    weights: list[Shared["Weights"]]  # of each network
    # The networks have this share of the teacher's score, and the blended trees the rest.
    network_share: float = 1.0
    blended: blend.Blended | None = None


def train(run: Run, prepared: Prepared, forest: Forest | None) -> TrainedTeacher | None:
    """None for a pipeline that has no teacher. `forest` is in the user's units."""
    settings, spec = run.settings, run.settings.models.teacher
    if spec:
        config = configuration.teacher(settings)
        if refit.applies(settings, prepared.encoded):  # The folds will bring more networks.
            config = dataclasses.replace(config, members=config.members or 1)
        given = sorted(key for key in settings.given if key.startswith("teacher."))
        depends_on = (
            config,
            given,
            _pools_items(settings, prepared),
            settings.student.sample_rows,
            refit.first_step_share(settings, prepared.encoded),
            workers.what_matters(settings, spec),
        )
        return run.stage("teacher", depends_on, partial(_teach, run, prepared, forest, config))
    if settings.columns.teacher:
        return run.stage("teacher", None, partial(_from_column, run, prepared.encoded))
    return None


def _pools_items(given: settings.Settings, prepared: Prepared) -> bool:
    """A network that is itself saved, or that a saved student reads, knows a bag only by its features."""
    has_bags = any(column.kind in ("list", "text") for column in prepared.statistics.columns)
    return has_bags and bool(given.models.student) and configuration.student(given).gates == "column"


def outputs_for(
    work: str, shard: Shard, like: "Learner", function: Callable[["Batch"], "torch.Tensor"], device: "torch.device"
) -> np.ndarray:
    """`function` of all of a shard's rows, in batches that suit the module `like`."""
    import torch

    from tnt.training.batches import in_batches, on_device

    rows = on_device(shards.take(shards.read(work, shard, like.reads), slice(shard.rows)), device)
    with torch.no_grad():
        return torch.cat([function(batch) for batch in in_batches(rows, like.rows_at_once)]).cpu().numpy()


def train_networks(
    trainer: workers.Trainer,
    blueprints: list["Blueprint"],
    starts: dict[str, Shared["Weights"]],
    everything: list[Shard],
    process_group: "ProcessGroup",
    hopeless_loss: float = math.inf,
) -> tuple["Blueprint", list[workers.Curve], list[Shared["Weights"]]]:
    """One network for each blueprint. Those are kept that have the same one as the best on validation rows.

    If a network's validation loss stays above `hopeless_loss`, no further one is trained.
    """
    import torch

    from tnt.training.learner import weights_of

    count, mixed = len(blueprints), trainer.training.mixed_precision
    if mixed is None:
        mixed = process_group.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def build(blueprint: "Blueprint") -> "Teacher":
        network = blueprint.build_teacher()
        network.mixed_precision = mixed
        for part, weights in starts.items():
            start = {name: torch.tensor(array) for name, array in weights.read().items()}
            network.get_submodule(part).load_state_dict(start)
        return network

    trained = []
    for i, each in enumerate(blueprints):
        trained.append((each, *trainer.fit(process_group, partial(build, each), f"network {i + 1}", i, count)))
        if workers.least_loss(trained[-1][2]) > hopeless_loss:
            break
    best = min(trained, key=lambda each: workers.least_loss(each[2]))[0]
    _, networks, curves = zip(*(each for each in trained if each[0] is best), strict=True)

    def mean(batch: "Batch") -> torch.Tensor:
        return torch.stack([network(batch) for network in networks]).mean(dim=0)

    for shard in everything[process_group.rank :: process_group.size]:
        scores = outputs_for(trainer.work, shard, networks[0], mean, process_group.device)
        shards.write(shard.path(f"{trainer.folder}/network"), {"score": scores})
    kept = enumerate(networks if process_group.rank == 0 else ())
    weights = [Shared.write(f"{trainer.folder}/_weights-{i}.safetensors", weights_of(each)) for i, each in kept]
    return (
        dataclasses.replace(best, config=dataclasses.replace(best.config, members=len(networks))),
        list(curves),
        weights,
    )


def _to_train(blueprint: "Blueprint", given: settings.Settings, encoded: Encoded) -> list["Blueprint"]:
    """The members, or a trial of two sizes where a few categories of many values may hold the signal in their pairs."""
    values, config = np.diff(encoded.field_starts), blueprint.config
    is_set = any(f"teacher.{name}" in given.given for name in ("members", "weight_decay", *_WIDE))
    may_pair = (values >= _MANY_VALUES).sum() >= 2 and len(values) <= _MOST_WIDE_COLUMNS
    if is_set or not may_pair or not config.blend or refit.applies(given, encoded):
        return [blueprint] * (config.members or 1)
    wide = dataclasses.replace(config, **_WIDE, weight_decay=3 * (config.weight_decay or 0))
    return [blueprint, dataclasses.replace(blueprint, config=wide)]


def plan_networks(
    config: settings.Teacher, encoded: Encoded, forest: Forest | None
) -> tuple["Inputs", settings.Teacher]:
    """What the networks read of the table, and their settings with the defaults for it filled in."""
    from tnt.teacher.inputs import Inputs

    task, rows = encoded.labels.target.task, encoded.rows("train")
    features = encoded.encoding.get().encoder.features
    inputs = Inputs(
        task=task,
        prior=encoded.labels.prior,
        bins=encoded.bins,
        numbers=np.flatnonzero([f.kind not in ("count", "mean", "missing", "special") for f in features]),
        field_starts=encoded.field_starts,
        tree_groups=forest.group if forest else np.zeros(0, np.int32),
        is_leaf=forest.is_leaf if forest else np.zeros((0, 1), bool),
    )
    return inputs, dataclasses.replace(
        config,
        members=config.members or (1 if rows >= workers.LARGE_ROWS else 2),
        # A prior of fixed strength counts for less beside a mean over more rows.
        weight_decay=min(30 / rows, 3e-4) if config.weight_decay is None else config.weight_decay,
    )


def _teach(
    run: Run, prepared: Prepared, forest: Forest | None, config: settings.Teacher, folder: str, update: Update
) -> TrainedTeacher:
    from tnt.teacher.blueprint import Blueprint

    encoded, settings = prepared.encoded, run.settings
    assert settings.models.teacher
    inputs, config = plan_networks(config, encoded, forest)
    if _pools_items(settings, prepared):
        encoding = encoded.encoding.get()
        inputs = dataclasses.replace(inputs, bags=len(encoding.bags), item_rows=encoding.item_starts[-1])
    pretrained: dict[str, Weights] = {}
    if settings.columns.data_kind:
        describe_signal = registry.load(registry.DATA_KINDS[settings.columns.data_kind].describe_signal)
        inputs, pretrained = describe_signal(inputs, run, encoded, prepared.featurizer)
    starts = {part: Shared.write(f"{folder}/_{part}.safetensors", weights) for part, weights in pretrained.items()}
    blueprint = Blueprint(inputs, config, settings.models.teacher.name)
    blueprints = _to_train(blueprint, settings, encoded)
    is_trial = blueprints[0] is not blueprints[-1]
    # Under a budget, this stage has about half of the time, most of it for the networks.
    trainer = workers.trainer(
        run, encoded, folder, "teacher", config, STEPS // 2 if is_trial else STEPS, time_share=0.38
    )
    networks = partial(train_networks, trainer, blueprints, starts, encoded.shards)
    if not config.blend:
        blueprint, curves, weights = workers.run_job(run, networks, folder, update)
        run.engine.map(partial(_write_soft, encoded, folder, 1.0, None), encoded.shards)
        return TrainedTeacher(curves, blueprint, weights)

    update(0, "boosting trees to blend in")
    recipe, plan, greedy_loss = blend.plan(run, encoded, config)
    # Networks that are far behind the trees get little of the blend, so averaging more of them would buy nothing.
    if not (is_trial or "teacher.members" in settings.given):
        networks = partial(networks, hopeless_loss=greedy_loss + _HOPELESS_SHARE * abs(greedy_loss))
    steps = int(plan.steps * refit.first_step_share(settings, encoded))
    tuner = workers.trainer(run, encoded, folder, "student", plan.config, steps, time_share=0.45)
    (blueprint, curves, weights), [(trees, curve)] = workers.run_job(
        run,
        lambda group: (networks(group), tuning.tune(tuner, encoded, [plan], group, len(blueprints))),
        folder,
        update,
    )
    share = blend.network_share(run, encoded, trees, folder)
    shared = Shared.write(f"{folder}/_trees.safetensors", trees)
    run.engine.map(partial(_write_soft, encoded, folder, share, shared), encoded.shards)
    return TrainedTeacher(curves, blueprint, weights, share, blend.Blended(recipe, plan.config, trees, curve))


def _write_soft(encoded: Encoded, folder: str, share: float, trees: Shared[FittedTrees] | None, shard: Shard) -> None:
    scores = blend.network_scores(folder, shard)
    if trees and share < 1:
        scores = share * scores + (1 - share) * blend.tree_scores(encoded, trees.get(), shard)
    shards.write(shard.path(folder), {"soft": scores.astype(np.float32)})


def _from_column(run: Run, encoded: Encoded, folder: str, _: Update) -> TrainedTeacher:
    """The teacher is a model that the user has, and its scores came with the data."""
    labels, work = encoded.labels, run.work

    def write(shard: Shard) -> None:
        given = shards.read_file(shard.path(f"{work}/split"), ["teacher"])["teacher"][:, None]
        scores = labels.standard(labels.target.task.scores(given))
        shards.write(shard.path(folder), {"soft": scores.astype(np.float32)})

    run.engine.map(write, encoded.shards)
    return TrainedTeacher([], None, [])
