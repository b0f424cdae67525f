"""Opening the table and the settings that a command on a saved model was given."""

import dataclasses
import warnings
from typing import Any

from tnt import settings
from tnt.errors import InputError, InputWarning
from tnt.features.values import bind
from tnt.model.model import Model
from tnt.sources import images
from tnt.sources.files import Files


def scoring_settings(model: Model, given: dict[str, Any]) -> settings.Settings:
    """Settings for reading the file and wording reasons; the latter start from those saved with the model."""
    config = settings.resolve({"reasons": dataclasses.asdict(model._reasons)}, given)
    for key in settings.flatten(given):
        if not key.startswith(("input.", "reasons.")):
            raise InputError(f"Setting {key} is for training. A saved model takes only input.* and reasons.* settings.")
    return config


def open_files(model: Model, data: str, format: str | None, config: settings.Settings) -> tuple[Files, list[str]]:
    """The files, and the model's columns as they spell them."""
    files = images.find(data, format, config.input, model._image_column)
    names = [bind(name, files.schema.names) for name in model.columns]
    for note in files.notes:
        warnings.warn(note, InputWarning, stacklevel=1)
    return files, names
