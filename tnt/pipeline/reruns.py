"""Running a training again must not undo what was done to its model since: an edit, or a rollback."""

import dataclasses
import hashlib
import json
from typing import Any

from tnt.model import store, versions
from tnt.model.model import Model
from tnt.model.record import measurements_of
from tnt.runtime import storage
from tnt.runtime.run import Run
from tnt.settings import KEYS, Settings, flatten, resolve

_FILE = "history/last-training.json"
# These settings are saved with a model, but have no part in its training.
_OF_OUTPUTS = ("decision.", "reasons.")
_OF_THE_JOB = ("gate.", "mlflow.", "training.", "log", "report", "keep_work")


@dataclasses.dataclass(frozen=True)
class TrainingDigest:
    source: str  # A digest of the rows, and of the settings that decide what is learned from them.
    outputs: dict[str, Any]  # The settings of decisions and reasons.
    version: str = ""  # The version that it published.

    @classmethod
    def of(cls, fingerprint: str, given_test: bool, settings: Settings) -> "TrainingDigest":
        values, defaults = (json.loads(json.dumps(flatten(each.as_dict()))) for each in (settings, Settings()))
        if settings.warm_start:  # An update finds its own pipeline, and its path may be spelled in several ways.
            values |= {"pipeline": None, "warm_start": True}
        learning = {
            key: value
            for key, value in values.items()
            if value != defaults[key] and not key.startswith(_OF_OUTPUTS + _OF_THE_JOB)
        }
        source = hashlib.sha256(json.dumps([fingerprint, given_test, learning], sort_keys=True).encode()).hexdigest()
        return cls(source[:16], {key: value for key, value in values.items() if key.startswith(_OF_OUTPUTS)})


def remember(out: str, training: TrainingDigest) -> None:
    storage.write_json(f"{out}/{_FILE}", dataclasses.asdict(training))


def last_training(out: str) -> TrainingDigest | None:
    if not versions.current(out):
        return None
    if storage.exists(f"{out}/{_FILE}"):
        return TrainingDigest(**storage.read_json(f"{out}/{_FILE}", "Remove it."))
    # Without that file, it is the latest version that has neither edits nor a parent.
    trained = [each.name for each in versions.listed(out) if not each.measurements.keys() & {"parent", "edits"}]
    if not trained or not (record := versions.record_of(out, trained[-1])):
        return None
    settings = resolve({key: value for key, value in flatten(record["settings"]).items() if key in KEYS})
    found = TrainingDigest.of(record["fingerprint"], record.get("given_test", False), settings)
    return dataclasses.replace(found, version=trained[-1])


def kept_model(run: Run, out: str, training: TrainingDigest) -> Model | None:
    """The current model, if this training has been published before and has since been edited or rolled back.

    Settings of decisions and reasons that have changed since then are applied to it, as a new version.
    """
    last = last_training(out)
    if last is None or last.source != training.source or last.version == versions.current(out):
        return None
    model = store.load(out)
    changed = {key.partition(".")[0] for key, value in training.outputs.items() if value != last.outputs.get(key)}
    if changed:
        model = _with_outputs(model, run.settings, changed, out)
    remember(out, dataclasses.replace(training, version=last.version))
    run.reporter.say(
        f"This training gave the version {last.version}, which has since been edited or rolled back. The current "
        f"model stays{', with the new settings' * bool(changed)}. `tnt rollback RUN {last.version}` goes to that one."
    )
    return model


def _with_outputs(model: Model, settings: Settings, sections: set[str], out: str) -> Model:
    assert model.origin
    parts, record = model.parts, versions.record_of(*model.origin)
    if "reasons" in sections:
        parts = dataclasses.replace(parts, reasons=settings.reasons)
    if "decision" in sections and parts.task.has_positive_class:
        plain = dataclasses.replace(parts.target, task=type(parts.task)())
        parts = dataclasses.replace(parts, target=plain).decided(settings.decision)
        for result in record["results"].values() if record else ():
            # The rows that it was measured on are not at hand, so what depends on the cut-off is no longer known.
            result["cutoffs"] = []
            for metrics in result["metrics"].values():
                metrics["accuracy"] = None
    if record:
        record["settings"] |= {name: dataclasses.asdict(getattr(settings, name)) for name in sections}
    changed = Model(parts, model.measurements | (measurements_of(record) if record else {}))
    versions.publish(out, changed, record, versions.learned_rows(*model.origin))
    return changed
