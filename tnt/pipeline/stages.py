"""The main job, from prepared rows to a published model."""

from dataclasses import replace

from tnt.model import versions
from tnt.model.model import Model
from tnt.pipeline import configuration, conformal, evaluate, forgetting, gate, publish, recipe, reruns
from tnt.pipeline.catch_up import catch_up
from tnt.pipeline.planning.observing import plan_run
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.resuming import save_settings
from tnt.pipeline.student import BEFORE_REFIT
from tnt.pipeline.warm import kept_teacher
from tnt.runtime import storage
from tnt.runtime.run import Run


def finish(run: Run, prepared: Prepared, out: str, until: str) -> Model | None:
    """Run the pipeline's stages as far as `until`. Only the last of them publishes a model."""
    configuration.check_task(run.settings, prepared.encoded.labels.target)
    save_settings(run)
    run.key, run.seconds = prepared.key, {"prepare": prepared.seconds}
    fingerprint = prepared.statistics.fingerprint + prepared.given_validation
    training = reruns.TrainingDigest.of(fingerprint, prepared.given_test, run.settings)
    if until == "evaluate" and (kept := reruns.kept_model(run, out, training)):
        return kept
    _check_base(prepared, training, out)
    incumbent = gate.incumbent(run, prepared, out)

    plan_run(run, prepared)
    trained = recipe.learn(run, prepared, until)
    if until != "evaluate":
        return None

    prepared, predictors = trained.prepared, recipe.predictors(run, prepared, trained)
    if run.settings.student.conformal:
        predictors = conformal.corrected(prepared.encoded, predictors, run.settings)
    saved = predictors[run.settings.models.last]
    prepared = forgetting.without_needless_values(run, prepared, predictors.get(BEFORE_REFIT, saved))
    results = evaluate.evaluate(run, prepared, predictors, trained, incumbent)
    model = publish.assemble(run, prepared, trained.forest, saved)
    record = publish.record(run, prepared, trained, results, model)
    publish.judge(run, prepared, model, record, out)

    network = recipe.network_to_keep(run, prepared, trained)
    if run.plan.catches_up:
        model, prepared, network = catch_up(
            run, prepared, model, network, trained.students.pairs if trained.students else None
        )
    version = publish.release(run, prepared, model, record, out)
    reruns.remember(out, replace(training, version=version))
    kept_teacher.write(run.work.removesuffix("/work"), version, network if run.settings.keep_work else None)
    return model


def _check_base(prepared: Prepared, training: reruns.TrainingDigest, out: str) -> None:
    """An update of this very run replaces the version that it started from, or else its own earlier result."""
    if prepared.earlier and storage.identity(prepared.earlier.run) == storage.identity(out):
        last = reruns.last_training(out)
        if not (last and last.source == training.source):
            versions.require_current(out, prepared.earlier.version, "update")
