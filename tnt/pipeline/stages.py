"""The stages after the first, in order, from prepared rows to a published model."""

from dataclasses import replace

import numpy as np

from tnt import registry
from tnt.model import versions
from tnt.model.model import Model
from tnt.model.predictor import Predictor
from tnt.model.voting import Voting
from tnt.pipeline import budget, catch_up, configuration, evaluate, forgetting, gate, publish, reruns, student, teacher
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.resuming import save_settings
from tnt.pipeline.student import TrainedStudent
from tnt.pipeline.teacher import TrainedTeacher
from tnt.pipeline.warm import kept_teacher, update
from tnt.runtime import storage
from tnt.runtime.run import Run
from tnt.settings import STAGES


def finish(run: Run, prepared: Prepared, out: str, until: str) -> Model | None:
    """Run the pipeline's stages as far as `until`. Only the last of them publishes a model."""
    wanted, encoded, earlier = STAGES[: STAGES.index(until) + 1], prepared.encoded, prepared.earlier
    configuration.check_task(run.settings, encoded.labels.target)
    save_settings(run)
    run.key, run.seconds = prepared.key, {"prepare": prepared.seconds}
    training = reruns.TrainingDigest.of(prepared.statistics.fingerprint, prepared.given_test, run.settings)
    if "evaluate" in wanted and (kept := reruns.kept_model(run, out, training)):
        return kept
    _check_base(prepared, training, out)
    incumbent = gate.incumbent(run, prepared, out)
    newest = catch_up.held_out(run, prepared) if catch_up.is_possible(run) else []
    set_aside = catch_up.TIME_SHARE * run.clock.left if newest and run.clock.budget else 0.0
    budget.plan(run, encoded, set_aside)

    if earlier:
        run.settings, first_stage, forest = update.as_run(run, earlier), None, earlier.model.parts.forest
        trained_teacher = update.teach(run, encoded, earlier) if "teacher" in wanted else None
        students = update.train(run, encoded, earlier) if "student" in wanted else []
    else:
        first_stage = _first_stage(run, prepared, until) if run.settings.models.first and "forest" in wanted else None
        forest = first_stage.forest if isinstance(first_stage, Voting) else None
        trained_teacher = teacher.train(run, prepared, forest) if "teacher" in wanted else None
        students = student.train(run, encoded, forest, trained_teacher) if "student" in wanted else []
    if "evaluate" not in wanted:
        return None

    shipped, candidates = _candidates(run, prepared, first_stage, trained_teacher, students)
    unrefitted = candidates.get(evaluate.BEFORE_REFIT, candidates[run.settings.models.last])
    prepared = forgetting.without_needless_values(run, prepared, unrefitted)
    results = evaluate.evaluate(run, prepared, candidates, first_stage, incumbent)
    model = publish.assemble(run, prepared, forest, candidates[run.settings.models.last])
    publish.verify(model, prepared.encoded)
    record = publish.record(run, prepared, trained_teacher, students, results, model) | {"shipped": shipped}
    publish.judge(run, model, record, out)
    network = update.teacher_to_keep(run, encoded, model.parts.predictor, trained_teacher)
    if newest:
        run.clock.reserved -= set_aside
        model, prepared, network = catch_up.catch_up(run, prepared, model, network, newest)
    elif catch_up.held_out(run, prepared) and not run.settings.columns.data_kind:
        run.reporter.warn("This kind of model cannot be updated, so it has not learned from the newest, held-out rows.")
    budget.announce(run)
    publish.release(run, prepared, model, record, newest, out)
    version = str(versions.current(out))
    reruns.remember(out, replace(training, version=version))
    kept_teacher.write(run.work.removesuffix("/work"), version, network if run.settings.keep_work else None)
    return model


def _check_base(prepared: Prepared, training: reruns.TrainingDigest, out: str) -> None:
    """An update of this very run replaces the version that it started from, or else its own earlier result."""
    if prepared.earlier and storage.identity(prepared.earlier.run) == storage.identity(out):
        last = reruns.last_training(out)
        if not (last and last.source == training.source):
            versions.require_current(out, prepared.earlier.version, "update")


def _first_stage(run: Run, prepared: Prepared, until: str) -> Predictor:
    """The forest stage and then, if anything will read the rows' leaves, the embed stage."""
    settings = run.settings
    has_readers = bool(settings.models.teacher) or configuration.has_out_of_bag(settings)
    embeds = until == "embed" or (has_readers and until != "forest")
    if settings.forest.source:
        train = registry.load(registry.OPEN_IMPORTED_FOREST)(settings.forest, run.work).train
    else:
        assert settings.models.first and settings.models.first.train
        train = registry.load(settings.models.first.train)
    predictor: Predictor = train(run, prepared, configuration.first_stage(settings), embeds)
    return predictor


def _candidates(
    run: Run,
    prepared: Prepared,
    first_stage: Predictor | None,
    trained_teacher: TrainedTeacher | None,
    students: list[TrainedStudent],
) -> tuple[str, dict[str, Predictor]]:
    """The name of the model that will be saved, and the predictors to measure."""
    models, labels = run.settings.models, prepared.encoded.labels
    # Keeping a share of the negatives multiplied the odds by its inverse.
    shift = float(np.log(run.settings.negative_rate))
    if students:
        by_name = {each.name: each.predictor.shifted(shift) for each in students}
        winner = min(students, key=lambda each: each.validation_loss)
        earlier = {"without_pairs": winner.without_pairs, evaluate.BEFORE_REFIT: winner.before_refit}
        best, trees = winner.name, {name: each.shifted(shift) for name, each in earlier.items() if each}
        if winner.before_refit:  # It has learned from more rows since, so it no longer goes by the winner's name.
            return models.last, {models.last: by_name[best], **by_name, best: trees[evaluate.BEFORE_REFIT], **trees}
        if models.teacher or len(students) > 1:
            return best, {models.last: by_name[best], **by_name, **trees}
        return models.last, {models.last: by_name[best], **trees}
    if trained_teacher:
        forest = first_stage.forest if isinstance(first_stage, Voting) else None
        members = [each.read() for each in trained_teacher.weights]
        as_predictor = registry.load(registry.NETWORK_PREDICTOR)
        network = as_predictor(trained_teacher.blueprint, members, forest, labels.center, labels.scale)
        return models.last, {models.last: network.shifted(shift)}
    assert first_stage is not None
    return models.last, {models.last: first_stage.shifted(shift)}
