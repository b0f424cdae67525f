"""Opening the table and the settings that a command on a saved model was given."""

import dataclasses
import warnings
from typing import Any

from tnt import api, settings
from tnt.data.files import Files
from tnt.errors import InputError, InputWarning, shown
from tnt.features.values import bind_all, loose_name
from tnt.model.file_rows import FileRows
from tnt.model.model import Model


def scoring_settings(model: Model, given: dict[str, Any]) -> settings.Settings:
    """Settings for reading the file and wording reasons; the latter start from those saved with the model."""
    config = settings.resolve({"reasons": dataclasses.asdict(model.parts.reasons)}, given)
    for key in settings.flatten(given):
        if not key.startswith(("input.", "reasons.", "decision.")):
            raise InputError(
                f"Setting {key} is for training. A saved model takes only input.*, reasons.* and decision.* settings."
            )
    return config


def load_for_scoring(run: str, given: dict[str, Any]) -> tuple[Model, settings.Settings]:
    """A run's model, with any cut-off that `given` sets, and the settings to score with."""
    model = api.load(run)
    config = scoring_settings(model, given)
    return Model(model.parts.decided(config.decision)), config


def open_files(model: Model, data: str, format: str | None, config: settings.Settings) -> Files:
    files = api.open_files(data, format, config.input, model.parts.preprocessor.image_column)
    for note in files.notes:
        warnings.warn(note, InputWarning, stacklevel=1)
    return files


def file_rows(model: Model, files: Files) -> FileRows:
    """The model's columns, from the files."""
    names = [*files.schema.names, *_absent_keys(model, files)]
    return FileRows(
        files, model.parts.preprocessor.columns, bind_all(model.columns, names), model.parts.preprocessor.missing
    )


def _absent_keys(model: Model, files: Files) -> list[str]:
    """JSON writers leave out the keys of missing values, so a few rows may lack a column that training often lacked."""
    if files.format != "json" or model.parts.featurizer:
        return []
    present, absent = {loose_name(name) for name in files.schema.names}, []
    for column, about in zip(model.parts.encoder.columns, model.parts.summary["columns"], strict=True):
        was_missing = about["shares"][0 if column.kind == "category" else -1] > 0 or column.is_bag
        if was_missing and present and loose_name(column.name) not in present:
            absent.append(column.name)
            text = f"No object in {files.paths[0]} has the key {shown(column.name)}, which is read as missing."
            warnings.warn(text, InputWarning, stacklevel=1)
    return absent
