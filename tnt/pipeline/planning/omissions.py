"""Which parts of the recipe a run leaves out, and why. A part that is not named here is trained."""

import math

from tnt.pipeline import configuration
from tnt.pipeline.planning import costs
from tnt.pipeline.planning.facts import VALUES_OF_AN_ID, EarlierShape, Machine, TableShape
from tnt.plan import Omission
from tnt.settings import Settings

FOREST = "the forest"
TEACHER = "the teacher"
FOLDS = "the refit on folds"
TUNING = "the tuning of the trees"
VECTORS = "vectors for ids"
PAIRS = "the search for pair terms"
CATCHING_UP = "catching up on the held-out rows"
REPORT = "the report, which `tnt report` can still write"
Omissions = dict[str, Omission]

# A table is small within all of these limits. Past them, folds cost more time than they gain accuracy.
SMALL_ROWS, _SMALL_LABEL_CELLS, _SMALL_OUTPUTS, _SMALL_FEATURES = 20_000, 200_000, 40, 1000
_FEWEST_ROWS_FOR_PAIRS, _FEWEST_ROWS_TO_CATCH_UP = 1000, 10
_MOST_IDS_FOR_PAIRS = 12
CATCH_UP_SHARE = 0.2  # Of a budget.


def has_soft_trees(given: Settings) -> bool:
    """Whether the student is the default kind, with gates on one column each."""
    spec = given.models.student
    return bool(spec and spec.has_column_gates and configuration.student(given).gates == "column")


def pair_time_share(table: TableShape) -> float:
    """The share of the student's time that is kept for its pair terms. They help most where there are a few ids."""
    return 0.55 if 2 <= table.id_columns <= _MOST_IDS_FOR_PAIRS else 0.12


def _why_not_labelled(given: Settings, table: TableShape, earlier: EarlierShape | None) -> str | None:
    """Why the teacher cannot label rows that are not in the table."""
    if earlier:
        return "an update goes on from the earlier model"
    if not (given.models.teacher and configuration.student(given).alpha):
        return "the student has no network to learn from"
    if given.columns.data_kind:
        return "a synthetic row has no sequence or image for the teacher to read"
    if table.task.has_queries:
        return "a synthetic row belongs to no query"
    if given.models.first and not configuration.is_bagged(given):
        return "only a bagged forest gives leaves that do not hold a training row's own label"
    return None


def why_validation_is_not_learned(given: Settings, table: TableShape) -> str | None:
    """Otherwise the saved model learns from the validation rows too, once they have made their choices."""
    if not given.student.refit:
        return "student.refit is false"
    if table.has_given_validation:
        return "validation rows that were given are never learned"
    if table.task.promises_coverage and given.student.conformal and "student.refit" not in given.given:
        return "the quantiles' coverage is corrected on validation rows, which must stay new to the model"
    return None


def _why_no_folds(given: Settings, table: TableShape) -> str | None:
    config = configuration.student(given)
    if why := why_validation_is_not_learned(given, table):
        return why
    if config.loss != "sum":
        return f"student.loss is {config.loss}"
    if given.columns.time:
        return "folds of rows in order of time would learn from the future"
    if table.learned_rows > SMALL_ROWS:
        return f"one validation split is enough for over {SMALL_ROWS:,} rows"
    if table.outputs > _SMALL_OUTPUTS or table.learned_rows * table.outputs > _SMALL_LABEL_CELLS:
        return f"every fold would take too long with {table.outputs} classes or quantiles"
    if table.features > _SMALL_FEATURES:
        return f"every fold would take too long with over {_SMALL_FEATURES:,} features"
    return None


def _why_no_pairs(given: Settings, table: TableShape, earlier: EarlierShape | None) -> str | None:
    if not configuration.student(given).pair_terms:
        return "student.pair_terms is 0"
    if earlier and earlier.has_recounted_pairs:
        return "the tables have counted these rows already"
    if earlier:
        return None if earlier.has_pair_terms else "an update tries no new pair of columns"
    if table.train_rows < _FEWEST_ROWS_FOR_PAIRS:
        return f"under {_FEWEST_ROWS_FOR_PAIRS:,} training rows cannot tell a pair's effect from noise"
    return None


def _why_no_vectors(given: Settings, table: TableShape, earlier: EarlierShape | None) -> str | None:
    if earlier:
        return None if earlier.has_vectors else "an update tries no new pair of columns"
    no_ids = f"no category column has {VALUES_OF_AN_ID} frequent values"
    return _why_no_pairs(given, table, None) or (None if table.id_columns else no_ids)


def _why_no_catching_up(given: Settings, table: TableShape, earlier: EarlierShape | None) -> str | None:
    if earlier and earlier.is_of_this_run:
        return "this is the catching up itself"
    if not (given.columns.time or earlier):
        return "they are a random sample, and no newer than the others"
    if configuration.column_trees_obstacle(given, "an update"):
        return "this kind of model cannot be updated"
    if table.held_out_rows < _FEWEST_ROWS_TO_CATCH_UP:
        return f"there are under {_FEWEST_ROWS_TO_CATCH_UP} of them"
    return None


def _for_the_table(given: Settings, table: TableShape, earlier: EarlierShape | None) -> Omissions:
    reasons: dict[str, str | None] = {}
    if has_soft_trees(given):
        reasons[FOLDS] = _why_not_labelled(given, table, earlier) or _why_no_folds(given, table)
        reasons[VECTORS] = _why_no_vectors(given, table, earlier)
        reasons[PAIRS] = _why_no_pairs(given, table, earlier)
    reasons[CATCHING_UP] = _why_no_catching_up(given, table, earlier)
    return {what: Omission(what, why) for what, why in reasons.items() if why}


def training_seconds(given: Settings, table: TableShape, machine: Machine, left_out: Omissions) -> float:
    """The time that is left, less that for catching up, publishing and the report."""
    seconds = machine.seconds_left * (1 if CATCHING_UP in left_out else 1 - CATCH_UP_SHARE)
    seconds -= costs.publishing(table, machine)
    if given.report and REPORT not in left_out:
        seconds -= costs.report(machine)
    return max(seconds, 0.0)


def _least_seconds(given: Settings, table: TableShape, machine: Machine, left_out: Omissions) -> dict[str, float]:
    """The training time below which each part goes. What buys least asks for most."""
    teacher, least = costs.teacher(table, machine), dict[str, float]()
    pair_share = 0.0 if PAIRS in left_out else pair_time_share(table)
    if given.models.first:
        least[FOREST] = 2 * teacher + 6 * costs.forest(table, machine, given.forest.trees)
    if given.models.teacher:
        least |= {FOLDS: 4 * teacher, TEACHER: teacher}
    # Tuning must repay the start of the workers a few times. A teacher has already allowed for that.
    least[TUNING] = min(4 * costs.starting_workers(machine) / (1 - pair_share), least.get(TEACHER, math.inf))
    least[VECTORS] = least[PAIRS] = 12.0 if machine.is_distributed else 1.0
    return least


def omissions(given: Settings, table: TableShape, machine: Machine, earlier: EarlierShape | None) -> Omissions:
    left_out = _for_the_table(given, table, earlier)
    if machine.seconds_left == math.inf:
        return left_out

    def drop(what: str, least: float) -> None:
        why = f"it needs a run with about {least:.0f} seconds left, and time_budget is {given.time_budget:g}"
        left_out.setdefault(what, Omission(what, why, is_for_time=True))

    least = 4 * costs.report(machine)
    if given.report and "report" not in given.given and machine.seconds_left < least:
        drop(REPORT, least)
    seconds = training_seconds(given, table, machine, left_out)
    # An update has only steps that stop at a deadline.
    for what, least in {} if earlier else _least_seconds(given, table, machine, left_out).items():
        if seconds < least:
            drop(what, least)
    return left_out
