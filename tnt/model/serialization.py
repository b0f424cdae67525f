"""A model's parts as JSON and arrays, and back. docs/model-format.md describes the result."""

import dataclasses
from typing import Any

import numpy as np

import tnt
from tnt import registry, settings
from tnt.errors import InputError, require, shown
from tnt.features.bags import Bag
from tnt.features.columns import Column
from tnt.features.encoder import Encoder, Feature
from tnt.features.hashing import text_buffers, text_from
from tnt.features.projections import Projection
from tnt.features.spelling.reading import Reading
from tnt.features.target import Target
from tnt.features.vocabulary import Vocabulary
from tnt.kernels.gates import GATE
from tnt.model import migration
from tnt.model.parts import Parts
from tnt.model.predictor import Stored
from tnt.model.preprocessor import Preprocessor
from tnt.tasks import TASKS

FORMAT = 2
# What a reader must understand to score a model as it was trained. A new entry here needs no new format.
FEATURES = ("readings", "threshold", "offsets", "bags", "units", "vectors", "bag-pairs", "triples", "whole-numbers")
Groups = dict[str, dict[str, np.ndarray]]  # Each part's arrays, by name.


def _as_dict(value: Any) -> dict[str, Any]:
    """A reading names its unit only if it has one, so that a reader which knows no units can open all other models."""
    return dataclasses.asdict(value, dict_factory=lambda pairs: dict(each for each in pairs if each != ("unit", None)))


def stored(parts: Parts) -> tuple[dict[str, Any], Groups]:
    found: dict[str, Stored] = {}
    for name, part in (("forest", parts.forest), ("predictor", parts.predictor), ("front", parts.featurizer)):
        if part is not None:
            about, arrays = part.stored()
            found[name] = {"type": part.part_type, **about}, arrays
    found["encoder"] = _stored_encoder(parts.preprocessor)
    groups = {name: arrays for name, (_, arrays) in found.items()}
    if parts.explainer:
        groups["background"] = parts.explainer.background
    needs = {"readings": True, "offsets": parts.encoder.offset_columns, "bags": parts.encoder.bags}
    needs["units"] = parts.target.reading.unit or any(each.reading.unit for each in parts.preprocessor.columns)
    needs["vectors"] = any(column.kind == "vector" for column in parts.encoder.columns)
    description = {
        "format": FORMAT,
        "requires": [name for name, is_needed in needs.items() if is_needed]
        + [*parts.predictor.requires(parts.encoder), *parts.task.requires],
        "written_by": tnt.__version__,
        "target": _as_dict(parts.target) | {"task": parts.task.name, "parameters": parts.task.parameters},
        "link": parts.task.link,
        "parts": {name: about for name, (about, _) in found.items()},
        "reasons": dataclasses.asdict(parts.reasons),
        "summary": parts.summary,
    }
    return description, groups


def _stored_encoder(preprocessor: Preprocessor) -> Stored:
    encoder = preprocessor.encoder
    about: dict[str, Any] = {
        "type": "columns",
        "columns": [_as_dict(column) for column in encoder.columns],
        "features": [dataclasses.asdict(feature) for feature in encoder.features],
        "missing": preprocessor.missing,
    }
    offsets, text = text_buffers(encoder.vocabulary.text)
    arrays = {"starts": encoder.vocabulary.starts, "text_offsets": offsets, "text": text[: offsets[-1]]}
    for number, (own, own_arrays) in enumerate(bag.stored() for bag in encoder.bags):
        about["bags"] = [*about.get("bags", ()), own]
        arrays |= {f"bags.{number}.{name}": array for name, array in own_arrays.items()}
    return about, arrays | {"encodings": encoder.encodings}


def check_format(found: int, where: str) -> None:
    if found not in migration.FORMATS:
        raise InputError(f"The model in {where} has format {found}, newer than this TNT reads ({FORMAT}). Upgrade TNT.")


def _check_known(description: dict[str, Any], where: str) -> None:
    needed = set(description["requires"]) - {*FEATURES, *registry.TERMS}
    needed |= {description["target"]["task"]} - set(TASKS)
    for name in needed:
        raise InputError(f"The model in {where} needs {shown(name)}, which this TNT does not know. Upgrade TNT.")
    types = {"encoder": ["columns"], **registry.PARTS}
    for name, about in description["parts"].items():
        if about["type"] not in types.get(name, ()) or about.get("gate", GATE) != GATE:
            raise InputError(f"The model in {where} has parts that this TNT does not know. Upgrade TNT.")


def restored(description: dict[str, Any], groups: Groups, where: str) -> Parts:
    """`where` names the model in messages."""

    def part(name: str, *needs: Any) -> Any:
        if name not in description["parts"]:
            return None
        about = description["parts"][name]
        entry = registry.PARTS[name][about["type"]]
        require(entry.extra, entry.purpose, *entry.modules)
        return registry.load(entry.code).restored(about, groups.get(name, {}), *needs)

    check_format(description["format"], where)
    description = migration.upgraded(description)
    _check_known(description, where)
    about_encoder, summary = description["parts"]["encoder"], description["summary"]
    encoder, featurizer, forest = _restored_encoder(about_encoder, groups["encoder"]), part("front"), part("forest")
    if training := summary.get("training"):
        encoder = dataclasses.replace(encoder, rows_a_count=training["rows"] / training["count_rows"])
    predictor, target, reasons = part("predictor", forest), description["target"], description["reasons"]
    task = TASKS[target["task"]].with_parameters(target["parameters"])
    return Parts(
        Target(target["name"], task, tuple(target["classes"]), Reading(**target["reading"])),
        Preprocessor(encoder, tuple(about_encoder["missing"]), featurizer),
        predictor,
        predictor.explainer(encoder, groups.get("background", {})),
        forest,
        summary,
        settings.Reasons(**reasons | {"texts": {text: tuple(names) for text, names in reasons["texts"].items()}}),
    )


def _restored_encoder(about: dict[str, Any], arrays: dict[str, np.ndarray]) -> Encoder:
    bags = (
        (Projection if about["columns"][own["column"]]["kind"] == "vector" else Bag).restored(
            own,
            {name.rpartition(".")[2]: array for name, array in arrays.items() if name.startswith(f"bags.{number}.")},
        )
        for number, own in enumerate(about.get("bags", ()))
    )
    return Encoder(
        list(map(Column.restored, about["columns"])),
        [Feature(**each) for each in about["features"]],
        Vocabulary(arrays["starts"], text_from(arrays["text_offsets"], arrays["text"]), arrays.get("index")),
        arrays["encodings"],
        tuple(bags),
    )
