"""Every model that a pipeline can name, and every type of part that a saved model can hold.

A pipeline has three slots: a first stage, a teacher and a student. Code is named as "module:attribute" and loaded
when it is needed, so scoring the default model loads neither torch nor the zoo.
"""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tnt.errors import InputError

Slot = Literal["first", "teacher", "student"]


def load(name: str) -> Any:
    return pkgutil.resolve_name(name)


@dataclass(frozen=True)
class ModelSpec:
    """One model. docs/extending.md has the signatures of `train` and `network` for each slot."""

    name: str
    slot: Slot
    train: str | None = None  # A first stage's or a student's stage. All teachers share one.
    network: str | None = None  # What builds a teacher's or a student's torch module.
    check: str | None = None  # A function of the settings, which refuses what the fields below cannot say.
    aliases: str | None = None  # A regular expression for the literature's other spellings.

    # Settings by their dotted keys. A default gives way to the user, and a fixed value refuses any other.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    defaults_without_teacher: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)

    tasks: tuple[str, ...] | None = None  # None for all of them.
    needs: str | None = None  # A key of DATA_KINDS, for a model that cannot read a plain table.
    reads_images: bool = False

    stands_alone: bool = False  # No other model may share its pipeline.
    is_bagged: bool = False  # A first stage whose trees each leave rows out, and can be measured on those.
    fits_gradients: bool = False  # A first stage whose splits are chosen on gradients, not on labels.
    has_column_gates: bool = False  # A student that TNT's own distillation trains, unless its gates are set to oblique.
    has_own_teacher: bool = False  # A student that trains its teacher inside itself.
    default_teacher: str | None = None  # For a student that takes the place of its teacher's last layer.


class DataKind(NamedTuple):
    """Input that becomes rows of ordinary columns, and a signal for the networks, before the other stages see it."""

    convert: str  # Plans the featurizer, and writes the converted rows.
    describe_signal: str  # Tells a teacher's `Inputs` about the signal.
    hint: str


DATA_KINDS = {
    "sequences": DataKind(
        "tnt.zoo.sequences.stage:convert",
        "tnt.zoo.sequences.stage:describe_signal",
        "Set columns.entity and columns.time, for a table in long form.",
    ),
    "images": DataKind(
        "tnt.zoo.images.stage:convert",
        "tnt.zoo.images.stage:describe_signal",
        "Train it on a folder of them, or set columns.image.",
    ),
}
FIND_IMAGES = "tnt.zoo.images.folder:find"
OPEN_IMPORTED_FOREST = "tnt.zoo.imported.stage:open_forest"
RENDER_REPORT = "tnt.report.page:render"
SHIP_ARRAYS = "tnt.spark.shipping:shipped"
RENDER_SUMMARY = "tnt.report.page:render_summary"
NETWORK_PREDICTOR = "tnt.zoo.networks.predictor:from_teacher"

_FOREST = "tnt.pipeline.forest:train"
_OBLIQUE_STAGE = "tnt.zoo.oblique.stage:train"
_SOFT_OBLIQUE = "tnt.zoo.oblique.students:soft_trees"
_CLASSES = ("binary", "multiclass")

_PLAIN_TREES = {"forest.shrinkage": "none", "forest.ties": "fair"}
_ONE_TREE = {"forest.trees": 1, "forest.feature_share": 1}
# A teacher may see only the leaves of trees that left the row out. With no teacher, a lone tree can use every row.
_NO_BAG = {"forest.bootstrap": False}
_UNPRUNED = {"forest.shrinkage": "none", "forest.prune": 0}
_ONE_OBLIQUE_TREE = {"student.gates": "oblique", "student.trees": 1, "student.depth": 6, "student.pair_terms": 0}
# Activation maps and tree heads read the hidden layer of a single network.
_ONE_NETWORK = {"teacher.members": 1, "teacher.blend": False}
_HEAD = {**_ONE_NETWORK, "student.gates": "oblique", "student.layer": None}


def _sequential(name: str, train: str, defaults: Mapping[str, Any], **rest: Any) -> ModelSpec:
    train = f"tnt.zoo.boosting.stage:{train}"
    return ModelSpec(name, "first", train, defaults={**_PLAIN_TREES, **defaults}, fixed=_UNPRUNED, **rest)


def _head(name: str, network: str, fixed: Mapping[str, Any], tasks: tuple[str, ...], check: str) -> ModelSpec:
    return ModelSpec(
        name,
        "student",
        "tnt.zoo.neural_trees.stage:train",
        f"tnt.zoo.neural_trees.heads:{network}",
        f"tnt.zoo.neural_trees.stage:{check}",
        defaults={"student.trees": 10, "student.depth": 6},
        fixed={**_HEAD, **fixed},
        tasks=tasks,
        default_teacher="mlp",
    )


_SPECS = [
    # The default pipeline.
    ModelSpec("jsdf", "first", _FOREST, is_bagged=True),
    ModelSpec("deepfm", "teacher", network="tnt.teacher.deepfm:DeepFM", aliases="dfm"),
    ModelSpec("dgbdt", "student", _OBLIQUE_STAGE, _SOFT_OBLIQUE, has_column_gates=True),
    # Other first stages.
    ModelSpec("cart", "first", _FOREST, defaults=_PLAIN_TREES | _ONE_TREE, defaults_without_teacher=_NO_BAG),
    ModelSpec("jsdt", "first", _FOREST, defaults=_ONE_TREE, defaults_without_teacher=_NO_BAG),
    ModelSpec("bagging", "first", _FOREST, defaults={**_PLAIN_TREES, "forest.feature_share": 1}, is_bagged=True),
    ModelSpec("rf", "first", _FOREST, aliases="random[-_ ]?forest", defaults=_PLAIN_TREES, is_bagged=True),
    _sequential("gbdt", "gradient_boosting", {"forest.feature_share": 0.4}, fits_gradients=True),
    _sequential(
        "xgboost",
        "gradient_boosting",
        {"forest.feature_share": 0.4, "forest.depth": 6, "forest.criterion": "regularised"},
        fits_gradients=True,
        aliases="xgb",
    ),
    _sequential(
        "adaboost",
        "adaboost",
        # Its rows' weights become very unequal, so a leaf may weigh far less than one row.
        {"forest.feature_share": 1, "forest.depth": 3, "forest.min_leaf_rows": 1e-3},
        defaults_without_teacher=_NO_BAG,
        tasks=_CLASSES,
    ),
    _sequential(
        "cdt",
        "cascading_trees",
        {"forest.feature_share": 1, "forest.depth": 3},
        defaults_without_teacher=_NO_BAG,
        tasks=("binary",),
    ),
    ModelSpec(
        "deepforest",
        "first",
        "tnt.zoo.deep_forest.stage:train",
        check="tnt.zoo.deep_forest.stage:check",
        aliases="deep[-_ ]forest|gcforest",
        defaults={**_PLAIN_TREES, "forest.depth": 64, "forest.min_leaf_rows": 1},
        fixed=_UNPRUNED,
        reads_images=True,
        stands_alone=True,
    ),
    # Other teachers.
    ModelSpec("mlp", "teacher", network="tnt.teacher.mlp:MLP", aliases="dnns?"),
    ModelSpec(
        "widedeep", "teacher", network="tnt.teacher.mlp:WideAndDeep", aliases="wide[-_ &]*(?:and[-_ ])?deep|w ?& ?d|wd"
    ),
    ModelSpec(
        "lstm",
        "teacher",
        network="tnt.zoo.sequences.teachers:RankLSTM",
        aliases="r(?:ank)?[-_]?lstm",
        needs="sequences",
    ),
    ModelSpec("convnet", "teacher", network="tnt.zoo.sequences.teachers:ConvNet", aliases="conv", needs="sequences"),
    ModelSpec(
        "densenet",
        "teacher",
        network="tnt.zoo.images.teacher:ImageTeacher",
        check="tnt.zoo.images.stage:check",
        defaults={"student.layer": 1},
        fixed=_ONE_NETWORK,
        needs="images",
        reads_images=True,
    ),
    # Other students.
    ModelSpec("sdt", "student", _OBLIQUE_STAGE, _SOFT_OBLIQUE, has_column_gates=True, defaults=_ONE_OBLIQUE_TREE),
    ModelSpec(
        "odt",
        "student",
        _OBLIQUE_STAGE,
        "tnt.zoo.oblique.students:hard_trees",
        defaults=_ONE_OBLIQUE_TREE,
        fixed={"student.gates": "oblique"},
    ),
    # It follows one target: the teacher's scores if there are any, and otherwise the labels.
    ModelSpec(
        "sgbm",
        "student",
        _OBLIQUE_STAGE,
        _SOFT_OBLIQUE,
        has_column_gates=True,
        defaults={"student.loss": "residuals", "student.alpha": 1, "student.pair_terms": 0},
    ),
    _head("dndf", "neural_forest", {"student.alpha": 0}, _CLASSES, "check_forest"),
    _head("nbdt", "neural_backed_tree", {}, ("multiclass",), "check"),
    ModelSpec(
        "dtnt",
        "student",
        _OBLIQUE_STAGE,
        "tnt.zoo.neural_trees.end_to_end:build",
        fixed={"student.gates": "oblique"},
        stands_alone=True,
        has_own_teacher=True,
    ),
]
MODELS = {spec.name: spec for spec in _SPECS}


def is_custom(name: str | None) -> bool:
    """Whether this names a user's torch module, as `package.module:Class`."""
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name or ""))


def find(name: str, slot: Slot) -> ModelSpec | None:
    if not is_custom(name):
        return MODELS[name] if name in MODELS and MODELS[name].slot == slot else None
    check = "tnt.zoo.custom.modules:check"
    if slot == "teacher":
        return ModelSpec(name, slot, network="tnt.zoo.custom.modules:CustomTeacher", check=check)
    if slot == "student":
        fixed = {"student.gates": "oblique", "student.loss": "sum"}
        return ModelSpec(name, slot, _OBLIQUE_STAGE, "tnt.zoo.custom.modules:CustomStudent", check, fixed=fixed)
    return None


def network(name: str, slot: Slot) -> Any:
    """What builds the torch module of a model, which a saved model may name."""
    spec = find(name, slot)
    if spec is None or spec.network is None:
        raise InputError(f"The model needs the {slot} {name}, which this TNT does not know. Upgrade TNT.")
    return load(spec.network)


class Part(NamedTuple):
    """A type of part of a saved model. Its class has `stored` and `restored`, and gives its key here as `part_type`."""

    code: str
    purpose: str = ""  # For the message that asks for `extra`, if one of `modules` is not installed.
    extra: str = ""
    modules: tuple[str, ...] = ()


PARTS = {
    "forest": {
        "forest": Part("tnt.forest.forest:Forest"),
        "cascading-trees": Part("tnt.zoo.boosting.cascading:Cascading"),
        "imported-forest": Part("tnt.zoo.imported.forest:Imported"),
    },
    "predictor": {
        "soft-trees": Part("tnt.model.additive:Additive"),
        "soft-trees-and-pairs": Part("tnt.model.additive:Additive"),
        "voting": Part("tnt.model.voting:Voting"),
        "oblique-trees": Part("tnt.zoo.oblique.predictor:ObliqueTrees"),
        "hard-oblique-trees": Part("tnt.zoo.oblique.predictor:HardObliqueTrees"),
        "deep-forest": Part("tnt.zoo.deep_forest.predictor:DeepForest"),
        "network": Part("tnt.zoo.networks.predictor:Network", "A model that is a neural network", "train", ("torch",)),
    },
    # The saved format calls a featurizer the model's front.
    "front": {
        "sequences": Part("tnt.zoo.sequences.windows:Sequences"),
        "pixels": Part("tnt.zoo.images.pixels:Pixels", "A model of images", "images", ("PIL",)),
        "images": Part("tnt.zoo.images.features:Images", "A model of images", "images", ("torch", "timm", "PIL")),
    },
}

# The kinds of term in an additive model. Each class gives its key here as `kind`.
TERMS = {
    "trees": "tnt.terms.trees:TreeSum",
    "amounts": "tnt.terms.amounts:Amounts",
    "pairs": "tnt.terms.pairs:PairTerms",
    "factors": "tnt.terms.factors:Factors",
}
