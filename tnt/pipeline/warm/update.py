"""The teacher and student stages of an update.

The earlier model stands in for the rows that it was trained on: the student goes on from its trees, and follows a mix
of its scores and the new labels, in proportion to the rows behind each. Where the teacher's networks were kept, they
learn from the new rows too, and join that mix as far as validation rows bear them out.
"""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tnt import registry, settings
from tnt.model.additive import Additive
from tnt.model.fitted_trees import FittedTrees, taken_apart
from tnt.model.predictor import Predictor, Stored
from tnt.pairs.fitting import is_clearly_lower
from tnt.pipeline import blend, boosting, configuration, teacher, tuning, workers
from tnt.pipeline.embed import embed
from tnt.pipeline.folds import blend_shares
from tnt.pipeline.pairs import add_pair_terms
from tnt.pipeline.preparation.canonical import inputs
from tnt.pipeline.preparation.encode import Encoded
from tnt.pipeline.student import TrainedStudent, constraints_of
from tnt.pipeline.teacher import TrainedTeacher
from tnt.pipeline.warm import merging, pair_vectors
from tnt.pipeline.warm.earlier import Earlier
from tnt.pipeline.warm.new_values import with_new_values
from tnt.runtime import shards
from tnt.runtime.progress import Update
from tnt.runtime.run import Run, Shared
from tnt.runtime.shards import Arrays, Shard
from tnt.tasks import Task
from tnt.tasks.context import in_context

if TYPE_CHECKING:
    from tnt.student.softening import Start

_STEP_SHARE = 0.25  # Of the steps that a first training has.
_NETWORK_EPOCHS = 2
_BLENDED_ROWS = 50_000
_MOST_TREES = 5000


def teacher_to_keep(run: Run, encoded: Encoded, saved: Predictor, trained: TrainedTeacher | None) -> Stored | None:
    """The first network, for a later update, where one could use it: not beside pair terms, or with items."""
    others = run.settings.columns.data_kind or encoded.encoding.get().encoder.bags or run.settings.forest.source
    if not isinstance(saved, Additive) or taken_apart(saved)[1] or others or not (trained and trained.blueprint):
        return None
    if registry.is_custom(trained.blueprint.teacher):
        return None
    members, units = [trained.weights[0].read()], encoded.labels.score_units
    stored: Stored = registry.load(registry.NETWORK_PREDICTOR)(trained.blueprint, members, None, *units).stored()
    return stored


def as_run(run: Run, earlier: Earlier) -> settings.Settings:
    """The run's settings, with the pipeline that the update goes through."""
    name = earlier.teacher and earlier.teacher[0]["teacher"]
    if not name:
        run.reporter.say(
            "No teacher was kept with the earlier model, so the student goes on from its own scores alone."
        )
    return dataclasses.replace(run.settings, pipeline=f"{name}-dgbdt" if name else "dgbdt")


def _earlier_trees(run: Run, encoded: Encoded, earlier: Earlier) -> tuple[FittedTrees, FittedTrees]:
    """As they are, and for the merged vocabulary. Both are for the balance of classes in the training rows."""
    parts = earlier.model.parts
    trees = taken_apart(parts.predictor.shifted(-float(np.log(run.settings.negative_rate))))[0]
    maps = merging.slot_maps(parts.encoder, encoded.encoding.get().encoder)
    return trees, with_new_values(run, encoded, earlier, merging.moved_trees(trees, maps, encoded.field_starts))


def _continue_networks(run: Run, encoded: Encoded, earlier: Earlier, folder: str, update: Update) -> TrainedTeacher:
    assert earlier.teacher
    labels, forest = encoded.labels, earlier.model.parts.forest
    network = registry.load(registry.PARTS["predictor"]["network"].code).restored(*earlier.teacher, forest)
    before, maps = (
        network.blueprint.inputs,
        merging.slot_maps(earlier.model.parts.encoder, encoded.encoding.get().encoder),
    )
    now = dataclasses.replace(before, task=labels.target.task, field_starts=encoded.field_starts)
    # One network goes on, so that an update stays quick.
    blueprint = dataclasses.replace(
        network.blueprint, inputs=now, config=dataclasses.replace(network.blueprint.config, members=1)
    )
    weights = {
        name.removeprefix("teachers.0."): array
        for name, array in network.weights.items()
        if name.startswith("teachers.0.")
    }
    for name in (name for name in weights if name.endswith("categories.weight")):
        weights[name] = merging.moved_table(weights[name], before.field_starts, maps, encoded.field_starts)
    config = dataclasses.replace(
        blueprint.config,
        epochs=run.settings.teacher.epochs or _NETWORK_EPOCHS,
        batch_size=run.settings.teacher.batch_size,
    )
    trainer = workers.trainer(run, encoded, folder, "teacher", config, teacher.STEPS, time_share=0.35)
    starts = {"": Shared.write(f"{folder}/_earlier.safetensors", weights)}
    job = partial(teacher.train_networks, trainer, [blueprint], starts, encoded.shards)
    blueprint, curves, trained = workers.run_job(run, job, folder, update)
    return TrainedTeacher(curves, blueprint, trained)


def _shares(task: Task, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The shares of the earlier trees' two `scores` and of any networks' third.

    On few rows the networks can lead by chance, and each update that follows them then loses a little of the model.
    So they get a share only where the blend with them is clearly the better one.
    """
    with_all, trees_alone = blend_shares(task, scores, labels, weights), np.zeros(len(scores))
    trees_alone[:2] = blend_shares(task, scores[:2], labels, weights)
    mixed, plain = (weights * task.losses(np.tensordot(own, scores, 1), labels) for own in (with_all, trees_alone))
    return with_all if is_clearly_lower(mixed, plain) else trees_alone


def _teach(run: Run, encoded: Encoded, earlier: Earlier, folder: str, update: Update) -> TrainedTeacher:
    networks = (
        _continue_networks(run, encoded, earlier, folder, update) if earlier.teacher else TrainedTeacher([], None, [])
    )
    shared = Shared.write(
        f"{folder}/_trees.safetensors", (earlier.model.parts.encoder, *_earlier_trees(run, encoded, earlier))
    )
    labels, has_networks = encoded.labels, bool(earlier.teacher)

    def candidates(shard: Shard) -> np.ndarray:
        """(models, n, outputs): the earlier trees on their own encodings and on the merged ones, and any networks."""
        encoder, trees, moved = shared.get()
        table = shards.read_table(shard.path(encoded.encoding.get().rows_folder)).slice(0, shard.rows)
        rows = encoder.rows(inputs(table, len(encoder.columns)))
        found = [labels.standard(trees.additive().scores(encoder, rows)), blend.tree_scores(encoded, moved, shard)]
        return np.array(found + ([blend.network_scores(folder, shard)] if has_networks else []))

    sampled = shards.heads(encoded.split("validation"), _BLENDED_ROWS)
    held = boosting.as_sample(
        shards.sample(run.work, sampled, ["bins", "label", "weight", *labels.context], _BLENDED_ROWS)
    )
    scores = np.array([held.in_context(each) for each in np.hstack([candidates(shard) for shard in sampled])])
    shares = _shares(labels.target.task, scores, held.labels, held.weights)

    def write(shard: Shard) -> None:
        shards.write(shard.path(folder), {"soft": np.tensordot(shares, candidates(shard), 1).astype(np.float32)})

    run.engine.map(write, encoded.shards)
    return dataclasses.replace(networks, network_share=float(shares[2:].sum()))


def teach(run: Run, encoded: Encoded, earlier: Earlier) -> TrainedTeacher:
    forest, labels = earlier.model.parts.forest, encoded.labels
    if earlier.teacher and forest:
        standard = dataclasses.replace(forest, value=(forest.value - labels.center) / labels.scale)
        run.stage("embed", None, lambda folder, _: embed(run, encoded, standard, settings.Forest(depth=64), folder))
    depends_on = run.settings.teacher, run.settings.training.workers, run.settings.time_budget
    return run.stage("teacher", depends_on, partial(_teach, run, encoded, earlier))


def _with_more_trees(
    run: Run, encoded: Encoded, trees: FittedTrees, config: settings.Student, constraints: boosting.Constraints
) -> "Start":
    """The earlier trees, and a few greedy ones for what they leave unexplained, if validation rows gain by them."""
    from tnt.student.softening import Start, resumed, soften

    task, start = encoded.labels.target.task, resumed(trees, encoded.bins, *encoded.labels.score_units)
    room = min(max(len(trees.leaves) // 10, 10), (config.trees or _MOST_TREES) - len(trees.leaves))
    if room <= 0:
        return start

    def after_earlier_trees(split: str, rows: Arrays) -> Arrays:
        sampled = shards.heads(encoded.split(split), len(rows["weight"]))
        scores = np.concatenate([blend.tree_scores(encoded, trees, shard) for shard in sampled])
        return rows | {"offset": (scores + rows.get("offset", 0)).astype(np.float32)}

    train = after_earlier_trees(
        "train", boosting.with_teacher(task, boosting.draw(run, encoded, "train", ["soft"]), config.alpha)
    )
    validation = after_earlier_trees("validation", boosting.draw(run, encoded, "validation", ["features"]))
    recipe = dataclasses.replace(
        boosting.recipes(encoded)[0], depth=trees.depth, most_trees=room, rate=0.3, deadline=run.clock.deadline(0.2)
    )
    held = boosting.as_sample(validation)
    grown = boosting.grow(run.settings.seed, encoded, boosting.as_sample(train), held, recipe, constraints)
    before, after = (
        held.weights * task.losses(in_context(scores, held.weights, held.context), held.labels)
        for scores in (np.zeros_like(held.labels), grown.scores(held.bins))
    )
    if not is_clearly_lower(after, before):
        return start
    more = soften(task, grown, encoded.bins, validation, run.clock.deadline(0.1))
    feature, missing_right, threshold, width, leaves = map(np.concatenate, zip(start[:5], more[:5], strict=True))
    return Start(feature, missing_right, threshold, width, leaves, start.bias + more.bias, start.offsets)


def _train(run: Run, encoded: Encoded, earlier: Earlier, folder: str, update: Update) -> list[TrainedStudent]:
    explainer, faded = earlier.model.parts.exact_explainer(), earlier.fading * earlier.rows
    config = dataclasses.replace(configuration.student(run.settings), alpha=faded / (faded + encoded.rows("train")))
    pairs = tuple((each[0], each[1]) for each in explainer.interacting if len(each) == 2) if config.pairs else ()
    constraints = constraints_of(config, encoded, pairs)
    constraints = constraints._replace(max_columns=1) if config.pairs and not pairs else constraints
    trees = _earlier_trees(run, encoded, earlier)[1]
    plan = tuning.Plan(config, _with_more_trees(run, encoded, trees, config, constraints), constraints.signs)
    trainer = workers.trainer(run, encoded, folder, "student", config, int(_STEP_SHARE * plan.steps), time_share=0.7)
    ((trees, curve),) = workers.run_job(run, partial(tuning.tune, trainer, encoded, [plan]), folder, update)
    if encoded.fixed_pairs:
        update(0.9, "pair terms")
        encoded = pair_vectors.refine(run, encoded, earlier, trees, config, folder)
    if terms := encoded.earlier_pairs():
        allowed = tuple(term.columns for term in terms.each())
        paired = add_pair_terms(run, encoded, trees, config, f"{folder}/pairs", allowed)
        if paired:
            trees, new_terms = taken_apart(paired.chosen)
            assert new_terms
            terms = merging.added_pairs(terms, new_terms, config.pair_cells)
    return [TrainedStudent(trees.additive(terms), curve, "distilled")]


def train(run: Run, encoded: Encoded, earlier: Earlier) -> list[TrainedStudent]:
    return run.stage("student", configuration.student(run.settings), partial(_train, run, encoded, earlier))
