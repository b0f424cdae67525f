"""The stages that learn, in order. Every run takes this path, and so does catching up. Only their plans differ."""

from typing import NamedTuple

import numpy as np

from tnt import registry, settings
from tnt.forest.forest import Forest
from tnt.model.predictor import Predictor, Stored
from tnt.model.voting import Voting
from tnt.pipeline import configuration, student, teacher
from tnt.pipeline.embed import embed, in_training_units
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.student import TrainedStudents
from tnt.pipeline.teacher import TrainedTeacher
from tnt.pipeline.vectors.stage import fit_terms
from tnt.runtime.run import Run
from tnt.settings import STAGES


class Trained(NamedTuple):
    prepared: Prepared  # With any terms that the teacher and the students start from.
    # Each of the others is None if the pipeline lacks its stage.
    first_stage: Predictor | None
    forest: Forest | None  # In the user's units. An update has the earlier model's.
    teacher: TrainedTeacher | None
    students: TrainedStudents | None


def learn(run: Run, prepared: Prepared, until: str = "evaluate") -> Trained:
    wanted = STAGES[: STAGES.index(until) + 1]
    first_stage, forest = _first_stage(run, prepared, until) if "forest" in wanted else (None, None)
    prepared = fit_terms(run, prepared) if "teacher" in wanted else prepared
    trained_teacher = teacher.train(run, prepared, forest) if "teacher" in wanted else None
    students = student.train(run, prepared, forest, trained_teacher) if "student" in wanted else None
    run.limits = [*run.plan.limits, *prepared.encoded.limits, *(students.limits if students else ())]
    return Trained(prepared, first_stage, forest, trained_teacher, students)


def _first_stage(run: Run, prepared: Prepared, until: str) -> tuple[Predictor | None, Forest | None]:
    """The forest stage and then, if anything will read the rows' leaves, the embed stage."""
    given, encoded, spec = run.settings, prepared.encoded, run.settings.models.first
    has_readers = bool(given.models.teacher) or configuration.has_out_of_bag(given)
    embeds = until == "embed" or (has_readers and until != "forest")
    if spec is None:
        forest = prepared.earlier.model.parts.forest if prepared.earlier else None
        if forest and embeds:
            standard, any_depth = in_training_units(forest, encoded), settings.Forest(depth=64)
            run.stage("embed", None, lambda folder, _: embed(run, encoded, standard, any_depth, folder))
        return None, forest
    if given.forest.source:
        train = registry.load(registry.OPEN_IMPORTED_FOREST)(given.forest, run.work).train
    else:
        train = registry.load(str(spec.train))
    predictor: Predictor = train(run, prepared, run.plan.first_stage, embeds)
    return predictor, predictor.forest if isinstance(predictor, Voting) else None


def _network(prepared: Prepared, trained: Trained, members: int | None = None) -> Predictor:
    """The teacher's networks, or the first few, as a model of their own."""
    assert trained.teacher and trained.teacher.networks
    networks, labels = trained.teacher.networks, prepared.encoded.labels
    weights = [each.read() for each in networks.weights[:members]]
    predictor: Predictor = registry.load(registry.NETWORK_PREDICTOR)(
        networks.blueprint, weights, trained.forest, *labels.score_units
    )
    return predictor


def predictors(run: Run, prepared: Prepared, trained: Trained) -> dict[str, Predictor]:
    """The models to measure, by their names in metrics.json. The one that is saved has the last stage's name."""
    if trained.students:
        return trained.students.predictors
    last = _network(prepared, trained) if trained.teacher else trained.first_stage
    assert last is not None
    # Keeping a share of the negatives multiplied the odds by its inverse.
    return {run.settings.models.last: last.shifted(float(np.log(run.settings.negative_rate)))}


def network_to_keep(run: Run, prepared: Prepared, trained: Trained) -> Stored | None:
    """The teacher's first network, where a later update could go on from it: not beside pair terms, or with items."""
    given, spec = run.settings, run.settings.models.teacher
    if not (spec and trained.students) or registry.is_custom(spec.name):
        return None
    if configuration.column_trees_obstacle(given, "an update") or prepared.encoded.encoding.get().bags:
        return None
    if given.columns.data_kind or "without_pairs" in trained.students.predictors:
        return None
    return _network(prepared, trained, 1).stored()
