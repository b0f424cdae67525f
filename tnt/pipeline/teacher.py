"""Training the teacher, and writing its scores for every row as soft labels."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import settings
from tnt.forest.boosting import Boosted, Recipe
from tnt.forest.forest import Forest
from tnt.kernels.compiled import spans
from tnt.pipeline import boosting, workers
from tnt.pipeline import configuration as slots
from tnt.pipeline.preparation.encode import Encoded
from tnt.runtime import shards
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard
from tnt.tasks import links
from tnt.zoo.oblique.predictor import standard_of
from tnt.zoo.sequences.windows import Sequences

if TYPE_CHECKING:
    import torch

    from tnt.pipeline.preparation.datasets import AnyFront
    from tnt.runtime.process_group import Team
    from tnt.teacher.base import Teacher
    from tnt.teacher.inputs import Inputs
    from tnt.training.learner import Batch, Learner, Weights
    from tnt.zoo.networks.predictor import Blueprint

STEPS = 4000  # about this many by default, unless two epochs are more
_STANDARD_ROWS = 5000


@dataclass(frozen=True)
class Taught:
    curves: list[workers.Curve]
    blueprint: "Blueprint | None"  # None for scores that came with the data
    weights: list[Shared["Weights"]]  # of each network
    network_share: float = 1.0  # the rest of the teacher's score comes from boosted trees
    partner: tuple[Recipe, Boosted] | None = None  # those trees


def outputs_for(
    work: str, shard: Shard, like: "Learner", function: Callable[["Batch"], "torch.Tensor"], device: "torch.device"
) -> np.ndarray:
    """`function` of all of a shard's rows, in batches that suit the module `like`."""
    import torch

    from tnt.training.batches import on_device

    rows = shards.read(work, shard, like.reads)
    batches = on_device((shards.take(rows, slice(*at)) for at in spans(shard.rows, like.rows_at_once)), device)
    with torch.no_grad():
        return np.concatenate([function(batch).cpu().numpy() for batch in batches])


def _train_networks(
    trainer: workers.Trainer,
    blueprint: "Blueprint",
    backbone: "Shared[Weights] | None",
    everything: list[Shard],
    team: "Team",
) -> tuple[list[workers.Curve], list[Shared["Weights"]]]:
    import torch

    from tnt.training.learner import weights_of

    count, mixed = blueprint.config.members or 1, trainer.training.mixed_precision
    if mixed is None:
        mixed = team.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def build() -> "Teacher":
        network = blueprint.build_teacher()
        network.mixed_precision = mixed
        if backbone:
            start = {name: torch.tensor(array) for name, array in backbone.read().items()}
            network.get_submodule("backbone").load_state_dict(start)
        return network

    networks, curves = zip(*(trainer.fit(team, build, f"network {i + 1}", i, count) for i in range(count)), strict=True)

    def mean(batch: "Batch") -> torch.Tensor:
        return torch.stack([network(batch) for network in networks]).mean(dim=0)

    for shard in everything[team.rank :: team.size]:
        scores = outputs_for(trainer.work, shard, networks[0], mean, team.device)
        shards.write(shard.path(f"{trainer.folder}/network"), {"score": scores})
    kept = enumerate(networks if team.rank == 0 else ())
    return list(curves), [Shared.write(f"{trainer.folder}/_weights-{i}.pickle", weights_of(each)) for i, each in kept]


def plan_networks(
    config: settings.Teacher, encoded: Encoded, forest: Forest | None
) -> tuple["Inputs", settings.Teacher]:
    """What the networks read of the table, and their settings with the defaults for it filled in."""
    from tnt.teacher.inputs import Inputs

    task, rows = encoded.labels.target.task, encoded.rows("train")
    features = encoded.encoding.get().encoder.features
    inputs = Inputs(
        task=task,
        prior=links.raw_scores(task, encoded.labels.mean[None])[0],
        bins=encoded.bins,
        numbers=np.flatnonzero([f.kind not in ("count", "mean", "missing", "special") for f in features]),
        field_starts=encoded.field_starts,
        tree_groups=forest.group if forest else np.zeros(0, np.int32),
        is_leaf=forest.is_leaf if forest else np.zeros((0, 1), bool),
    )
    return inputs, dataclasses.replace(
        config,
        members=config.members or (1 if rows > 1_000_000 else 2),
        # A prior of fixed strength counts for less beside a mean over more rows.
        weight_decay=min(30 / rows, 3e-4) if config.weight_decay is None else config.weight_decay,
    )


def _with_signal(inputs: "Inputs", run: Run, encoded: Encoded, front: "AnyFront") -> "Inputs":
    def standard(channels: int) -> np.ndarray:
        rows = max(100, _STANDARD_ROWS // getattr(front, "steps", 1))
        signal = shards.sample(run.work, encoded.split("train"), ["signal"], rows)["signal"]
        return standard_of(signal.view(np.float32).reshape(-1, channels))

    if isinstance(front, Sequences):
        return dataclasses.replace(inputs, standard=standard(len(front.channels)), ranked=front.per == "row")
    from tnt.zoo.images.features import Images

    assert isinstance(front, Images)
    channels = front.network.channels
    if not front.tune:
        return dataclasses.replace(inputs, standard=standard(channels))
    import torch

    pixels = shards.sample(run.work, encoded.split("train"), ["signal"], 64)["signal"]
    with torch.no_grad():
        pooled = torch.cat([front.network(part).mean(dim=(2, 3)) for part in torch.tensor(pixels).split(16)]).numpy()
    # Tuning can wake a channel that starts out flat, so all share one scale.
    shared = np.array([pooled.mean(axis=0), np.full(channels, pooled.std(axis=0).mean() or 1)])
    return dataclasses.replace(inputs, standard=shared, backbone=front.backbone)


def teach(
    run: Run, encoded: Encoded, forest: Forest | None, front: "AnyFront | None", folder: str, update: Update
) -> Taught:
    from tnt.zoo.images.features import Images
    from tnt.zoo.networks.predictor import Blueprint

    task, work = encoded.labels.target.task, run.work
    inputs, config = plan_networks(slots.teacher(run.settings), encoded, forest)
    inputs, backbone = _with_signal(inputs, run, encoded, front) if front else inputs, None
    if isinstance(front, Images) and front.tune:
        backbone = Shared.write(f"{folder}/_backbone.pickle", front.weights)
    blueprint = Blueprint(inputs, config, run.settings.plan.teacher)
    trainer = workers.trainer(run, encoded, folder, "teacher", STEPS)
    job = partial(_train_networks, trainer, blueprint, backbone, encoded.shards)
    curves, weights = workers.run_job(run, job, folder, update)

    def network_scores(shard: Shard) -> np.ndarray:
        return shards.read_file(shard.path(f"{folder}/network"))["score"][: shard.rows]

    share, partner = 1.0, None
    if config.blend:
        update(0.95, "boosting trees to blend in")
        partner, held = boosting.best(run, encoded), boosting.as_sample(boosting.draw(run, encoded, "validation", []))
        network = np.concatenate([network_scores(s) for s in shards.heads(encoded.split("validation"), len(held.bins))])
        trees = partner[1].scores(held.bins)

        def loss(share: float) -> float:
            return float(held.weights @ links.losses(task, share * network + (1 - share) * trees, held.labels))

        share = min(np.linspace(0, 1, 11), key=loss)

    def write(shard: Shard) -> None:
        scores = network_scores(shard)
        if partner:
            scores = share * scores + (1 - share) * partner[1].scores(shards.read(work, shard, ["bins"])["bins"])
        shards.write(shard.path(folder), {"soft": scores.astype(np.float32)})

    run.engine.map(write, encoded.shards)
    return Taught(curves, blueprint, weights, float(share), partner)


def from_column(run: Run, encoded: Encoded, folder: str, _: Update) -> Taught:
    """The teacher is a model that the user has, and its scores came with the data."""
    labels, work = encoded.labels, run.work

    def write(shard: Shard) -> None:
        given = shards.read_file(shard.path(f"{work}/split"), ["teacher"])["teacher"][:, None]
        scores = (links.raw_scores(labels.target.task, given) - labels.center) / labels.scale
        shards.write(shard.path(folder), {"soft": scores.astype(np.float32)})

    run.engine.map(write, encoded.shards)
    return Taught([], None, [])
