"""The publish stage: putting a run's results together, and writing them with the model last."""

import contextlib
import dataclasses
import platform
from importlib import metadata
from typing import Any

import numpy as np
import pyarrow as pa

import tnt
from tnt import tasks
from tnt.errors import GateError, InputError, shown
from tnt.explain import perturbation, summary
from tnt.features.encoder import Rows
from tnt.features.target import Scores
from tnt.forest.forest import Forest
from tnt.model import evaluation, folders, saved, store, versions
from tnt.model.additive import Additive
from tnt.model.model import Model
from tnt.model.parts import Parts
from tnt.model.predictor import Predictor
from tnt.model.preprocessor import Preprocessor
from tnt.model.record import measurements_of
from tnt.model.year_ranges import with_year_ranges
from tnt.pipeline import gate
from tnt.pipeline.forest import recorded_pull
from tnt.pipeline.illustrations import illustrate
from tnt.pipeline.planning.omissions import CATCHING_UP
from tnt.pipeline.preparation.checks import IMPORTED_FOREST_WARNING
from tnt.pipeline.preparation.encode import Encoded, signal_of
from tnt.pipeline.preparation.learned import Learned
from tnt.pipeline.prepare import Prepared
from tnt.pipeline.recipe import Trained
from tnt.pipeline.workers import Curve
from tnt.plan import Limit
from tnt.runtime import ownership, shards, storage
from tnt.runtime.run import Run
from tnt.settings import Gate

RECORD_FORMAT = 1
_BACKGROUND_ROWS = 5000
_SUMMARY_ROWS = 50_000
_IMPORTANCE_ROWS = 1000
_VERIFIED_ROWS = 32
_SHUFFLED_CELLS = 20_000
_LIBRARIES = ("numpy", "numba", "pandas", "pyarrow", "torch", "pyspark", "horovod")


def _sample(encoded: Encoded, split: str, rows: int) -> tuple[pa.Table, Rows]:
    return encoded.encoding.get().read(shards.heads(encoded.split(split), rows)[0])


def assemble(run: Run, prepared: Prepared, forest: Forest | None, predictor: Predictor) -> Model:
    encoded = prepared.encoded
    encoder, labels, settings = encoded.encoding.get().encoder, encoded.labels, run.settings
    _, train = _sample(encoded, "train", _SUMMARY_ROWS)
    held_table, held_out = _sample(encoded, "validation", _SUMMARY_ROWS)
    classes = labels.target.task.output_classes(labels.target.classes)
    name, explainer = labels.target.name, None
    scores = encoder.with_offsets(predictor.scores(encoder, held_out, signal_of(held_table)), held_out)
    about = summary.summarise(encoder, train, held_out, summary.score_of(labels.target.task, scores))
    about |= {"unlabelled": True} if isinstance(labels.target, Scores) else {}
    earlier, rows = prepared.earlier, encoded.rows("train")
    about["training"] = {  # What an update needs to know of it.
        "rows": rows + (earlier.fading * earlier.rows if earlier else 0),
        "count_rows": earlier.count_rows if earlier else rows,
        "units": [labels.center, labels.scale],
        "tables": [*(earlier.tables if earlier else ()), prepared.fingerprint],
    }
    rates = classes and "unlabelled" not in about
    mean = (
        f"mean {name}" + " less its offset" * bool(settings.columns.offset) + " rate" * bool(settings.columns.exposure)
    )
    if not labels.target.task.predicts_mean:
        mean = "mean standardised gain" if labels.target.task.has_queries else f"damped {mean}"
    about["means"] = [f"{name} '{classes[k]}' rate" if rates else mean for k in labels.encoded]
    if isinstance(predictor, Additive):
        # Every value of a training row is known to the model, so those rows are not typical of new ones.
        weights, truth = labels.observed(held_table.slice(0, _BACKGROUND_ROWS))
        weights = (weights + 1e-12) / np.where(truth[:, 0], 1, settings.negative_rate)
        explainer = predictor.explainer_against(encoder, held_out.take(slice(_BACKGROUND_ROWS)), weights)
        about |= summary.of_background(explainer, held_out, weights, "validation")
    preprocessor = Preprocessor(with_year_ranges(encoder, about), settings.input.missing, prepared.featurizer)
    target = dataclasses.replace(labels.target, task=settings.decision.applied_to(labels.target.task))
    model = Model(Parts(target, preprocessor, predictor, explainer, forest, about, settings.reasons))
    if not (explainer or predictor.reads_signal):
        some = train.take(slice(min(max(_SHUFFLED_CELLS // len(encoder.columns), 10), _IMPORTANCE_ROWS)))
        about["importance"] = perturbation.importance(model.parts.scores, encoder, some).tolist()
    _verify(model, encoded)
    return model


def _verify(model: Model, encoded: Encoded) -> None:
    """Load the model from its saved form, and score some rows with it, before it can replace a good one."""
    table, rows = _sample(encoded, "validation", _VERIFIED_ROWS)
    try:
        loaded = store.from_files(saved.to_files(model), "this run")
        before, after = (
            each.parts.predictor.scores(each.parts.encoder, rows, signal_of(table)) for each in (model, loaded)
        )
        if not np.isfinite(after).all() or not np.allclose(before, after, rtol=1e-4, atol=1e-6):
            raise ValueError("its scores are not finite, or change when it is saved")
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(
            f"The new model cannot be used, so it was not published: {error}. "
            "Look for extreme values in the label and the weights."
        ) from error


def _library_versions() -> dict[str, str]:
    found = {"tnt": tnt.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _negative_predictions(encoded: Encoded, model: Model) -> list[str]:
    if model.parts.task != tasks.REGRESSION or encoded.labels.least < 0:
        return []
    samples = [_sample(encoded, split, _BACKGROUND_ROWS) for split in ("train", "validation")]
    share = np.mean(np.concatenate([model.parts.scores(rows, signal_of(table)) for table, rows in samples]) < 0)
    warning = (
        f"Label {shown(model.parts.target.name)} is never negative, but {share:.2%} of the predictions are. "
        "To keep them above zero, set task=poisson for counts, or task=tweedie or task=gamma for amounts."
    )
    return [warning] if share else []


def _limit_warning(limit: Limit) -> str:
    share = f" That touches {limit.share_of_rows:.1%} of the rows." * (limit.share_of_rows < 1)
    return f"A limit was reached. {limit.what}{share}" + f" The setting {limit.setting} moves it." * bool(limit.setting)


def _cost_of_points(encoded: Encoded, model: Model) -> dict[str, Any] | None:
    split = "test" if encoded.rows("test") else "validation"
    table, rows = _sample(encoded, split, _SUMMARY_ROWS)
    weights, truth = encoded.labels.observed(table)
    aucs = evaluation.cost_of_points(model.parts, rows, truth, weights)
    return aucs and aucs | {"split": split}


def _curves(trained: Trained) -> dict[str, Curve]:
    networks = trained.teacher and trained.teacher.networks
    curves = {f"teacher {i + 1}": curve for i, curve in enumerate(networks.curves if networks else ())}
    for kind, curve in trained.students.curves.items() if trained.students else ():
        curves[kind if trained.teacher else "student"] = curve
    return curves


def _read_both_ways(model: Model) -> list[str]:
    names = [shown(model.columns[term.columns[0]]) for term in model.parts.pair_terms if len(term.columns) == 1]
    note = (
        "These columns of whole numbers are read both as numbers and as categories, since held-out rows show that "
        f"single values have effects of their own: {', '.join(names)}. To keep one a number alone, list it in "
        "columns.numeric."
    )
    return [note] if names else []


def record(run: Run, prepared: Prepared, trained: Trained, results: dict[str, Any], model: Model) -> dict[str, Any]:
    """All that the report needs besides the model, as JSON. `_complete` adds what can change until it is written."""
    encoded, statistics = prepared.encoded, prepared.statistics
    shares = trained.teacher.blend.shares if trained.teacher and not run.settings.columns.teacher else None
    late_warnings = _negative_predictions(encoded, model)
    for warning in [*late_warnings, *map(_limit_warning, run.limits)]:
        run.reporter.warn(warning)
    for note in (notes := _read_both_ways(model) if trained.students and trained.students.pairs else []):
        run.reporter.say(note)
    return {
        "format": RECORD_FORMAT,
        "rows": {split: encoded.rows(split) for split in shards.SPLITS},
        "fingerprint": statistics.fingerprint,
        "warnings": statistics.warnings
        + late_warnings
        + notes
        + [IMPORTED_FOREST_WARNING] * bool(run.settings.forest.source),
        "limits": [dataclasses.asdict(each) for each in run.limits],
        "results": results,
        "seconds": run.seconds,
        "shipped": trained.students.shipped if trained.students else run.settings.models.last,
        "curves": _curves(trained),
        "network_share": shares and shares.get("network", 0.0),
        "fold_shares": shares if run.plan.refit else None,
        "shrinkage": {"forest": recorded_pull(run), "categories": encoded.encoding.get().shrinkage},
        "settings": run.settings.as_dict(),
        "versions": _library_versions(),
        "points": _cost_of_points(encoded, model),
        "updated_from": prepared.earlier and prepared.earlier.version,
        "given_test": prepared.given_test,
    }


def _learned(run: Run, prepared: Prepared) -> Learned:
    """Validation rows count too, since they stop the training and a refit learns from them."""
    caught_up = prepared.held_out if run.plan.catches_up else []
    rows = [shard for shard in prepared.encoded.shards if shard.split != "test" or shard in caught_up]
    learned = Learned.of(run.engine, f"{run.work}/split", rows, prepared.statistics.roles.time)
    return learned.after(prepared.earlier.learned) if prepared.earlier else learned


def judge(run: Run, prepared: Prepared, model: Model, record: dict[str, Any], out: str) -> None:
    """Show the metrics. A model that misses a gate goes to the folder of rejected ones, and ends the run."""
    settings, results = run.settings, record["results"]
    judged = "test" if "test" in results else "validation"
    metrics, last, missed = results[judged]["metrics"], settings.models.last, None
    try:
        gate.check(settings.gate, model.parts.task, judged, results[judged], last)
    except GateError as error:
        missed = error
    # The saved student is one of the two that were trained, which is named in its row and not repeated.
    kind = record["shipped"] if record["shipped"] != last else None
    mark = ", ".join(filter(None, ("rejected" if missed else "saved", kind)))
    run.reporter.closing_table(judged, metrics, {last: mark}, repeated=kind)
    if "comparison" in results[judged]:
        run.reporter.say(gate.describe(results[judged]["comparison"], judged))
    if "out_of_bag" in results:
        run.reporter.closing_table("out-of-bag", results["out_of_bag"]["metrics"], {})
    if settings.columns.teacher:
        run.reporter.fidelity(settings.columns.teacher, results[judged]["fidelity"])
    if missed:
        _complete(run, prepared, model, record, out)
        versions.publish(f"{out}/rejected", model, record, keeps_history=False)
        raise GateError(f"{missed} It was not published; its report is in {out}/rejected.")


def _complete(run: Run, prepared: Prepared, model: Model, record: dict[str, Any], out: str) -> None:
    """Fill in the rest of the record, for the model that is about to be written."""
    plan = dataclasses.replace(run.plan, left_out=(*run.plan.left_out, *run.left_out))
    record |= {"plan": plan.as_json(), "left_out": [each.what for each in plan.left_out if each.is_for_time]}
    record |= illustrate(model, *_sample(prepared.encoded, "validation", _IMPORTANCE_ROWS), run.settings.models.last)
    if run.settings.gate.no_worse_than:
        rival = storage.absolute(run.settings.gate.no_worse_than)
        record["compared_with"] = "." if rival == out else rival
    run.confirm_lock()
    model.measurements = measurements_of(record)
    ownership.check_run(out, is_gated=run.settings.gate != Gate())  # Again, since training may have taken hours.


def release(run: Run, prepared: Prepared, model: Model, record: dict[str, Any], out: str) -> str:
    """Gives the name of the new version."""
    given, learned = run.settings, _learned(run, prepared).stored()
    if run.plan.catches_up:
        record["caught_up"] = rows = sum(shard.rows for shard in prepared.held_out)
        run.reporter.say(f"The model has since learned from {rows:,} held-out rows too.", caught_up=rows)
    elif given.columns.time and not given.columns.data_kind:
        why = next(each.why for each in run.plan.left_out if each.what == CATCHING_UP)
        run.reporter.warn(f"The model has not learned from the newest, held-out rows, since {why}.")
    _complete(run, prepared, model, record, out)
    if given.time_budget:
        left_out = "; ".join(record["left_out"]) or "nothing"
        run.reporter.say(
            f"To keep within time_budget={given.time_budget:g}, TNT left out: {left_out}.", left_out=record["left_out"]
        )
    if (replaced := versions.current(out)) and folders.read_measurements(f"{out}/model", replaced).get("edits"):
        run.reporter.warn(f"The new model replaces {replaced}, and has none of its edits. Make them again if need be.")
    versions.publish(out, model, record, learned)
    ownership.remove_rejected(out)
    run.reporter.say(f"Model: {out}/model" + f"   Report: {out}/report.html" * run.settings.report)
    return str(versions.current(out))
