"""Settings that nothing would read in a run, so that none is ignored in silence.

One that belongs to another model or another kind of data is a mistake, and is refused. One for a stage that the
pipeline lacks, or that another setting has switched off, gets a warning: a preset or a search over settings gives the
same keys to many pipelines. A value that equals the default changes nothing, and so is neither.
"""

from tnt import settings
from tnt.settings import Settings

# The settings that only some of TNT's models read.
_READERS = {
    "forest.learning_rate": ("gbdt", "xgboost", "adaboost"),
    "forest.per_class": ("gbdt", "xgboost"),
    "forest.purity": ("cdt",),
    "forest.levels": ("deepforest",),
    "teacher.rank_weight": ("lstm",),
    "student.inference": ("nbdt",),
    "images.backbone": ("densenet",),
    "images.weights": ("densenet",),
    "images.tune": ("densenet",),
}
# The settings that mean something only beside another.
_COMPANIONS = {
    "sequences.per": "columns.entity",
    "sequences.steps": "columns.entity",
    "sequences.static": "columns.entity",
    "images.size": "columns.image",
    "forest.columns": "forest.source",
}
_OF_IMPORTED_FORESTS = ("forest.source", "forest.columns", "forest.group_size")


def _changed(given: Settings) -> list[str]:
    return [key for key, value in given.as_given().items() if value != settings.DEFAULTS[key]]


def misplaced(given: Settings) -> dict[str, str]:
    """The keys to refuse, each with what it is for."""
    models, values = given.models.present, settings.flatten(given.as_dict())
    # A model that a user has added to the registry may read any setting.
    are_own = all((spec.train or spec.network or "").startswith("tnt.") for spec in models)
    found = {}
    for key in _changed(given):
        if key in _READERS and are_own and not any(spec.name in _READERS[key] for spec in models):
            found[key] = f"a pipeline with {' or '.join(_READERS[key])}, and this one is {given.models}"
        elif key in _COMPANIONS and not values[_COMPANIONS[key]]:
            found[key] = f"a run with {_COMPANIONS[key]}, which is not set"
    return found


def idle(given: Settings, forest: settings.Forest, student: settings.Student) -> list[str]:
    """The keys to warn of. `forest` and `student` have the pipeline's own defaults filled in."""
    models, is_imported = given.models, given.forest.source is not None
    has_network = bool(models.teacher or (models.student and models.student.has_own_teacher))
    has_leaves = bool(models.first and models.teacher)
    teacher_name, student_name = (spec.name if spec else None for spec in (models.teacher, models.student))
    # The entry for a key comes before that for its section.
    is_read = {
        "forest": bool(models.first) and not is_imported,
        "teacher": has_network,
        "student": bool(models.student),
        "teacher.min_count": has_network or bool(models.student),
        "teacher.leaves": has_leaves,
        "teacher.leaf_input": has_leaves and given.teacher.leaves,
        "teacher.blend": bool(models.teacher and models.student),
        "gate.tolerance": bool(given.gate.no_worse_than),
    }
    if is_imported:
        is_read |= dict.fromkeys(_OF_IMPORTED_FORESTS, True)
    elif models.first:
        is_read["forest.strength"] = forest.shrinkage != "none" or models.first.fits_gradients
    if teacher_name == "densenet":
        is_read |= dict.fromkeys(("teacher.embedding", "teacher.hidden"), False)
    if student_name == "nbdt":
        is_read |= dict.fromkeys(("student.trees", "student.depth"), False)
    if models.student:
        is_read["student.step"] = student.loss == "residuals"
        is_read["student.temperature"] = student.alpha > 0
        is_read["student.pair_cells"] = student.pair_terms > 0 and student.gates == "column"
    return [key for key in _changed(given) if not is_read.get(key, is_read.get(key.partition(".")[0], True))]
