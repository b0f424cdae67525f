"""Training the teacher, and writing its scores for every row as soft labels."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import links, settings, shards
from tnt.compiled import in_threads, spans
from tnt.shards import Shard
from tnt.stages import boosting, workers
from tnt.stages.encode import Encoded
from tnt.stages.progress import Update
from tnt.stages.run import Run
from tnt.trees.boosting import Boosted, Recipe
from tnt.trees.forest import Forest

if TYPE_CHECKING:
    from tnt.networks.deepfm import Inputs
    from tnt.training.team import Team


@dataclass(frozen=True)
class Taught:
    curves: list[workers.Curve]
    network_share: float  # the rest of the teacher's score comes from boosted trees
    recipe: Recipe  # the shape of tree that suits this table
    boosted: Boosted


def _train_networks(
    trainer: workers.Trainer, inputs: "Inputs", config: settings.Teacher, everything: list[Shard], team: "Team"
) -> list[workers.Curve]:
    import torch

    from tnt.networks.deepfm import DeepFM
    from tnt.training.batches import on_device
    from tnt.training.loop import SCORING_ROWS

    count = config.members or 1
    mixed = trainer.training.mixed_precision
    if mixed is None:
        mixed = team.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    build = partial(DeepFM, inputs, config, mixed)
    fitted = [trainer.fit(team, build, f"network {i + 1}", i, count) for i in range(count)]
    networks = [network for network, _ in fitted]
    for shard in everything[team.rank :: team.size]:
        rows, scores = shards.read(trainer.work, shard, networks[0].reads), []
        for batch in on_device((shards.take(rows, slice(*at)) for at in spans(shard.rows, SCORING_ROWS)), team.device):
            with torch.no_grad():
                scores.append(torch.stack([network(batch) for network in networks]).mean(dim=0).cpu().numpy())
        shards.write(shard.path(f"{trainer.folder}/network"), {"score": np.concatenate(scores)})
    return [curve for _, curve in fitted]


def plan_networks(config: settings.Teacher, encoded: Encoded, forest: Forest) -> tuple["Inputs", settings.Teacher]:
    """What the networks read, and their settings with the defaults for this table filled in."""
    from tnt.networks.deepfm import Inputs

    task, rows = encoded.labels.target.task, encoded.rows("train")
    features = encoded.encoding.get().encoder.features
    inputs = Inputs(
        task=task,
        prior=links.raw_scores(task, encoded.labels.mean[None])[0],
        bins=encoded.bins,
        numbers=np.array([i for i, f in enumerate(features) if f.kind not in ("count", "mean", "missing", "special")]),
        field_starts=encoded.field_starts,
        tree_groups=forest.group,
        is_leaf=forest.is_leaf,
    )
    return inputs, dataclasses.replace(
        config,
        members=config.members or (1 if rows > 1_000_000 else 2),
        # A prior of fixed strength counts for less beside a mean over more rows.
        weight_decay=min(30 / rows, 3e-4) if config.weight_decay is None else config.weight_decay,
    )


def teach(run: Run, encoded: Encoded, forest: Forest, folder: str, update: Update) -> Taught:
    task, work = encoded.labels.target.task, run.work
    inputs, config = plan_networks(run.settings.teacher, encoded, forest)
    trainer = workers.trainer(run, encoded, folder, "teacher", steps=4000)
    curves = workers.run_job(run, partial(_train_networks, trainer, inputs, config, encoded.shards), folder, update)

    update(0.95, "boosting trees to blend in")
    train, validation = (
        boosting.as_sample(boosting.draw(run, encoded, split, [])) for split in ("train", "validation")
    )
    recipes = boosting.recipes(encoded)
    grown = in_threads(partial(boosting.grow, run, encoded, train, validation), recipes)
    recipe, boosted = min(zip(recipes, grown, strict=True), key=lambda pair: pair[1].validation_loss)

    def network_scores(shard: Shard) -> np.ndarray:
        return shards.read_file(shard.path(f"{folder}/network"))["score"][: shard.rows]

    network = np.concatenate(
        [network_scores(s) for s in shards.heads(encoded.split("validation"), len(validation.bins))]
    )
    trees = boosted.scores(validation.bins)

    def loss(share: float) -> float:
        return float(validation.weights @ links.losses(task, share * network + (1 - share) * trees, validation.labels))

    share = min(np.linspace(0, 1, 11), key=loss) if config.blend else 1.0

    def write(shard: Shard) -> None:
        blended = share * network_scores(shard) + (1 - share) * boosted.scores(
            shards.read(work, shard, ["bins"])["bins"]
        )
        shards.write(shard.path(folder), {"soft": blended.astype(np.float32)})

    run.engine.map(write, encoded.shards)
    return Taught(curves, float(share), recipe, boosted)
