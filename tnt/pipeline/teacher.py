"""The teacher stage: training its members, blending them, and writing its scores for every row as soft labels."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tnt.forest.forest import Forest
from tnt.pipeline import configuration, folds, networks, workers
from tnt.pipeline.blend import Blend, HeldOut, Members, StoredScores, best_shares, cautious_shares
from tnt.pipeline.boosting import Constraints
from tnt.pipeline.networks import Networks, Untrained
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.tuning import Fit, Tuner, greedy_start
from tnt.pipeline.warm import carried_over
from tnt.runtime import shards
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Shard

if TYPE_CHECKING:
    from tnt.runtime.process_group import ProcessGroup

_STEPS = "blend start", "networks", "blend tuning"  # Of the timetable.


class Fold(NamedTuple):
    """What has learned from one set of training rows."""

    networks: Networks | None
    trees: Fit | None  # A student without a teacher or, in an update, the earlier model's trees.


@dataclass(frozen=True)
class TrainedTeacher:
    blend: Blend
    # The first fold's, which have not learned from the validation rows.
    networks: Networks | None
    trees: Fit | None


def train(run: Run, prepared: Prepared, forest: Forest | None) -> TrainedTeacher | None:
    """None if the pipeline has nothing to teach its student. `forest` is in the user's units."""
    given, spec = run.settings, run.settings.models.teacher
    if not (spec or given.columns.teacher or prepared.earlier):
        return None
    depends_on = (
        (run.plan.teacher, run.plan.network),
        networks.pools_items(given, prepared),
        given.student.sample_rows,
        spec and workers.what_matters(given, spec),
    )
    return run.stage("teacher", depends_on, partial(_teach, run, prepared, forest))


def _train_fold(
    run: Run, encoded: Encoded, untrained: Untrained, scored: list[Shard], folder: str, update: Update
) -> Fold:
    """The networks and the trees share one job, since starting the workers can take as long as training either."""
    plan, tuner = run.plan.teacher, None
    assert plan
    if plan.trees:
        update(0, "boosting trees to blend in")
        free = Constraints.none(encoded)
        start = greedy_start(run, encoded, plan.trees, free, run.plan.timetable.deadline("blend start"))
        start = start if plan.folds > 1 else start._replace(greedy=())
        tuner = Tuner.of(run, encoded, plan.trees, start, free.signs, folder, "blend tuning")
    trainer = workers.trainer(run, encoded, folder, "teacher", plan.descent, "networks")

    def job(process_group: "ProcessGroup") -> Fold | None:
        trained = networks.train(trainer, untrained, scored, process_group)
        count = len(trained.curves)
        trees = tuner.tune(process_group, count, count + 1) if tuner else None
        return Fold(trained, trees) if process_group.rank == 0 else None

    fold = workers.run_job(run, job, folder, update, local_steps=plan.descent.local_steps)
    assert fold
    return fold


def _members(fold: Fold, others: Members) -> Members:
    members: Members = {"network": fold.networks} if fold.networks else {}
    if fold.trees:
        members["soft trees"] = fold.trees.trees
        members |= {f"trees of depth {each.feature.shape[1].bit_length()}": each for each in fold.trees.greedy}
    return members | others


def _further_folds(
    run: Run, encoded: Encoded, untrained: Untrained, others: Members, folder: str
) -> list[tuple[Members, HeldOut]]:
    """A task trains each, by the same steps that the workers took for the first."""
    given, plan, work, blueprint = run.settings, run.plan, run.work, untrained.blueprint
    assert plan.teacher
    # The forest was grown on the rows that these folds hold out, so their networks must not read its leaves.
    untrained = replace(untrained, blueprint=replace(blueprint, config=replace(blueprint.config, leaves=False)))
    columns = {name for member in others.values() for name in member.reads}
    columns |= {"items"} if blueprint.inputs.bags else set()

    def train_fold(number: int) -> tuple[Members, HeldOut] | None:
        own, own_folder = folds.run_in_a_task(given, plan, work, number, _STEPS), f"{folder}/fold-{number}"
        rows = folds.rows_of(own, encoded, number, columns, own_folder)
        if rows is None:
            return None
        members = _members(_train_fold(own, rows, untrained, [], own_folder, lambda *_: None), others)
        return members, HeldOut.scored(work, rows.split("validation"), encoded.labels.context, members)

    return [each for each in run.engine.map(train_fold, range(1, plan.teacher.folds)) if each]


def _write_given(run: Run, encoded: Encoded, folder: str) -> None:
    """The scores of a model that the user has, which came with the data."""
    labels, work = encoded.labels, run.work

    def write(shard: Shard) -> None:
        given = shards.read_file(shard.path(f"{work}/split"), ["teacher"])["teacher"][:, None]
        scores = labels.standard(labels.target.task.scores(given))
        scores = scores - encoded.fixed_scores(work, shard)  # The trees are to give only the rest.
        shards.write(shard.path(f"{folder}/given"), {"given": scores.astype(np.float32)})

    run.engine.map(write, encoded.shards)


def _other_members(run: Run, prepared: Prepared, forest: Forest | None, folder: str) -> Members:
    """Those that this stage does not train."""
    encoded, plan, task = prepared.encoded, run.plan.teacher, prepared.encoded.labels.target.task
    if prepared.earlier:
        carried_over.write_scores(run, encoded, prepared.earlier, f"{folder}/given")
        return {"earlier model": StoredScores("given")}
    if run.settings.columns.teacher:
        _write_given(run, encoded, folder)
        return {"given": StoredScores("given")}
    # The further folds' networks read no leaves, so there the forest joins the blend by its out-of-bag predictions.
    forest_can_join = forest and task.predicts_mean and not encoded.labels.context
    if forest_can_join and plan and plan.trees and plan.folds > 1 and configuration.is_bagged(run.settings):
        return {"forest": StoredScores("forest", task)}
    return {}


def _teach(run: Run, prepared: Prepared, forest: Forest | None, folder: str, update: Update) -> TrainedTeacher:
    encoded, earlier, plan = prepared.encoded, prepared.earlier, run.plan.teacher
    first, further, others = Fold(None, None), [], _other_members(run, prepared, forest, folder)
    if plan:
        untrained = (
            carried_over.network(encoded, earlier, folder) if earlier else networks.new(run, prepared, forest, folder)
        )
        first = _train_fold(run, encoded, untrained, encoded.shards, folder, update)
        further = _further_folds(run, encoded, untrained, others, folder) if plan.folds > 1 else []
    if earlier:
        first = first._replace(trees=Fit(carried_over.trees(run, encoded, earlier), []))

    members = _members(first, others)
    # The workers have written the networks' scores for the table's own rows.
    stored = members | ({"network": StoredScores("network")} if first.networks else {})
    validation = shards.heads(encoded.split("validation"), run.plan.boosted_rows.validation)
    held = [HeldOut.scored(run.work, validation, encoded.labels.context, stored), *(each for _, each in further)]
    choose = cautious_shares if earlier and first.networks else best_shares
    shares = dict(zip(members, choose(encoded.labels.target.task, HeldOut.joined(held)).tolist(), strict=True))
    other_folds = [each for each, _ in further]
    _write_soft(run, encoded, Blend([stored], shares), Blend([stored, *other_folds], shares), folder)
    return TrainedTeacher(Blend([members, *other_folds], shares), first.networks, first.trees)


def _write_soft(run: Run, encoded: Encoded, first_fold: Blend, whole: Blend, folder: str) -> None:
    """The further folds have learned from the validation rows, so only test rows get their scores."""
    shared, work = Shared.write(f"{folder}/_blends.safetensors", (first_fold, whole)), run.work

    def write(shard: Shard) -> None:
        blend = shared.get()[1] if shard.split == "test" else shared.get()[0]
        shards.write(shard.path(folder), {"soft": blend.scores(shards.read(work, shard, blend.reads))})

    run.engine.map(write, encoded.shards)
