"""The parts of a saved model that differ between pipelines, as JSON and arrays."""

import dataclasses
from typing import Any

import numpy as np

from tnt.data.datasets import Front
from tnt.errors import InputError, require
from tnt.features.columns import Column
from tnt.features.spelling.reading import Reading
from tnt.forest.forest import Cascading, Forest
from tnt.model.model import Model
from tnt.model.predictors import Predictor, Voting
from tnt.model.soft_trees import GATE, SoftTrees
from tnt.zoo.deep_forest.predictor import DeepForest
from tnt.zoo.images.pixels import Pixels
from tnt.zoo.imported.forest import Imported
from tnt.zoo.oblique.predictor import HardObliqueTrees, ObliqueTrees
from tnt.zoo.sequences.windows import Sequences

Part = dict[str, Any]
Arrays = dict[str, np.ndarray]
FORESTS: dict[str, Any] = {"forest": Forest, "cascading-trees": Cascading, "imported-forest": Imported}
_ARRAYS: dict[str, Any] = {
    "soft-trees": SoftTrees,
    "oblique-trees": ObliqueTrees,
    "hard-oblique-trees": HardObliqueTrees,
}
_TYPES = {
    "encoder": ["columns"],
    "forest": [*FORESTS],
    "predictor": [*_ARRAYS, "voting", "deep-forest", "network"],
    "front": ["sequences", "pixels", "images"],
}


def _typed(part: Any, types: dict[str, Any]) -> Part:
    return {"type": next(name for name, kind in types.items() if type(part) is kind)}


def parts_of(model: Model) -> tuple[dict[str, Part], dict[str, Arrays]]:
    predictor: Any = model._predictor
    front: Any = model._front
    found: dict[str, tuple[Part, Arrays]] = {}
    if model._forest:
        found["forest"] = _typed(model._forest, FORESTS), vars(model._forest)
    if isinstance(predictor, SoftTrees):
        found["predictor"] = {"type": "soft-trees", "gate": GATE}, predictor._asdict()
    elif isinstance(predictor, ObliqueTrees):
        found["predictor"] = _typed(predictor, _ARRAYS), predictor._asdict()
    elif isinstance(predictor, Voting):
        found["predictor"] = {"type": "voting", "task": predictor.task, "shift": predictor.shift}, {}
    else:
        about, arrays = predictor.stored()
        found["predictor"] = (
            {"type": "deep-forest" if isinstance(predictor, DeepForest) else "network", **about},
            arrays,
        )
    if isinstance(front, Sequences):
        found["front"] = {"type": "sequences", **dataclasses.asdict(front)}, {}
    elif type(front) is Pixels:
        found["front"] = {"type": "pixels", **vars(front)}, {}
    elif front:
        about = {name: getattr(front, name) for name in ("column", "backbone", "size", "tune")}
        found["front"] = {"type": "images", **about}, {} if front.tune else front.weights  # else they are the teacher's
    groups = {name: arrays for name, (_, arrays) in found.items()}
    if model._exact:
        groups["background"] = {"gate_means": model._exact.gate_means, "offset_means": model._exact.offset_means}
    return {name: part for name, (part, _) in found.items()}, groups


def check_known(parts: dict[str, Part], path: str) -> None:
    if any(part["type"] not in _TYPES.get(name, ()) or part.get("gate", GATE) != GATE for name, part in parts.items()):
        raise InputError(f"The model in {path} has parts that this TNT does not know. Upgrade TNT.")
    if parts.get("front", {}).get("type") == "images":
        require("images", "A model of images", "torch", "timm", "PIL")
    if parts.get("front", {}).get("type") == "pixels":
        require("images", "A model of images", "PIL")
    if parts["predictor"]["type"] == "network":
        require("train", "A model that is a neural network", "torch")


def restore_predictor(part: Part, arrays: Arrays, forest: Forest | None) -> Predictor:
    if part["type"] == "network":
        from tnt.zoo.networks.predictor import Network

        return Network.restored(part, arrays, forest)
    if part["type"] == "voting" and forest:
        return Voting(forest, part["task"], part["shift"])
    return DeepForest.restored(part, arrays) if part["type"] == "deep-forest" else _ARRAYS[part["type"]](**arrays)


def restore_column(about: Part) -> Column:
    return Column(about["name"], about["kind"], tuple(about["special"]), Reading(**about.get("reading", {})))


def restore_front(part: Part, arrays: Arrays) -> Front:
    if part["type"] == "images":
        from tnt.zoo.images.features import Images

        return Images(part["column"], part["size"], part["backbone"], part["tune"], arrays)
    if part["type"] == "pixels":
        return Pixels(part["column"], part["size"])
    channels, others = (list(map(restore_column, part[name])) for name in ("channels", "others"))
    return Sequences(part["entity"], restore_column(part["time"]), channels, others, part["steps"], part["per"])
