"""The training plan: what a run will train, on how many rows, by when, and what it leaves out.

`tnt.pipeline.planning` makes it from the settings, the table's shape, the machine and the time that is left. The stages
only follow it, so a test can send a small table down the path of a large one by changing its plan.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from tnt import settings


@dataclass(frozen=True)
class Descent:
    """How long a network or soft trees are trained by gradient descent. Early stopping usually ends it sooner."""

    rows: int
    batch_size: int  # Over all workers.
    steps: int
    set_epochs: int | None  # The user's own limit, which replaces `steps`.
    patience: int  # Training stops after this many checks without a gain.
    validation_rows: int  # At most this many decide when to stop. The final metrics use them all.
    least_epochs: int = 2
    rate_factor: float = 1.0  # A batch that has grown with the workers takes longer steps.
    local_steps: int = 1  # With more than one, workers average their weights this often, and exchange no gradients.
    suits_bfloat16: bool = False  # Whether a batch's matrix products are large enough to repay rounding on a CPU.

    def epochs(self, share: float = 1.0) -> int:
        """Enough for about this share of the steps."""
        wanted = int(share * self.steps) * self.batch_size // self.rows
        return self.set_epochs or min(max(wanted, self.least_epochs), 200)


@dataclass(frozen=True)
class BoostingParams:
    depth: int
    rate: float
    most_trees: int
    feature_share: float
    l2: float
    min_hessian: float
    # On a larger table the trees take turns at windows of this many rows on each worker, so a tree costs no more.
    window_rows: int = 500_000


@dataclass(frozen=True)
class BoostedRows:
    """The rows that greedy boosting holds in memory. Any others are left to tuning."""

    train: int
    validation: int
    are_on_workers: bool  # Otherwise the driver holds them.
    merges_bins: bool


@dataclass(frozen=True)
class Distillation:
    """One sum of soft trees to train: a greedy start, and then joint tuning."""

    config: settings.Student  # With `alpha` at zero, the trees learn from the labels alone.
    # Validation rows choose among these, unless the teacher's own trees have already chosen one by its place.
    shapes: tuple[BoostingParams, ...]
    tuning: Descent | None
    # If there are any, the validation rows are learned too, and further synthetic rows stop the training.
    synthetic_rows: int = 0
    # A refit goes on from the first student if that has this many trees, and otherwise grows new ones.
    trees_to_go_on_from: float = math.inf


@dataclass(frozen=True)
class Teaching:
    descent: Descent  # Of each network.
    trees: Distillation | None  # The trees that are blended in.
    # The first fold holds out the validation rows. Fold k holds out the training blocks that are k - 1 modulo this.
    folds: int = 1
    fold_modulus: int = 1


@dataclass(frozen=True)
class VectorSearch:
    """James-Stein vectors, which learn from all training rows."""

    trees: BoostingParams  # Of the quick trees whose errors they are fitted to.
    boosted_rows: BoostedRows
    screened_rows: int  # Of each id column's sample.
    checked_rows: int  # At most this many validation rows stop the sweeps, and judge the result.
    most_stars: int
    rank: int  # At most.
    most_numbers: int  # Over all vectors. A lower rank keeps them within this.
    bucket_rows: int
    is_on_driver: bool  # Otherwise each step of a sweep is a job.
    recounts: bool  # Whether the saved vectors learn from the validation rows too.


@dataclass(frozen=True)
class PairSearch:
    counted_rows: int  # Tables count this many rows. Only a budget makes them fewer than all.
    bucket_rows: int  # Of one table, a task counts about this many.
    screened_rows: int
    factored_rows: int  # An SVD holds this many in one task.
    joint_rows: int  # And so does the joint fit of weak pairs.
    fitted_rows: int  # At most this many validation rows choose and weigh the terms.
    least_z: float  # The standard errors by which all terms together must lower those rows' loss.
    most_columns: int  # Of one term.
    reads_whole_numbers: bool  # Whether a number may also have a table of its single values.
    fewest_rows_of_a_value: int  # In such a table.
    most_cells: int  # Over all tables.
    most_numbers: int  # Over the vectors of all SVDs, with those of the terms stage.
    tries_weak_pairs: bool
    recounts: bool  # Whether the chosen terms are made again with the validation rows too.
    recounts_test_rows: bool  # Whether they are made a third time with the test rows, for catching up.


@dataclass(frozen=True)
class Timetable:
    """The steps share the time from `start` to `end`, in order and by their weights. One that ends early leaves its
    time to the next. Times are in seconds since 1970, so that they mean the same on every host."""

    start: float = 0.0
    end: float = math.inf
    weights: dict[str, float] = field(default_factory=dict)

    def deadline(self, step: str) -> float:
        if self.end == math.inf:
            return math.inf
        done = list(self.weights.values())[: list(self.weights).index(step) + 1]
        return self.start + (self.end - self.start) * sum(done) / sum(self.weights.values())

    def part(self, steps: Iterable[str], start: float, end: float) -> Self:
        """The timetable of these steps alone, between other times."""
        return type(self)(start, end, {step: self.weights[step] for step in steps if step in self.weights})


@dataclass(frozen=True)
class Step:
    name: str
    rows: int
    what: str


@dataclass(frozen=True)
class Omission:
    what: str
    why: str
    is_for_time: bool = False


@dataclass(frozen=True)
class Limit:
    """A limit that bound."""

    what: str
    setting: str  # The one that moves it, if any does.
    share_of_rows: float  # Of the training rows, those that it touched.


@dataclass(frozen=True)
class TrainingPlan:
    pipeline: str  # A budget may have taken stages from the one that was asked for, and an update has no forest.
    first_stage: settings.Forest
    network: settings.Teacher  # With the defaults for this table filled in, for any model that holds a network.
    vectors: VectorSearch | None
    teacher: Teaching | None  # Its networks, and any trees. A column of scores or an earlier model may teach without.
    boosted_rows: BoostedRows
    students: tuple[Distillation, ...]  # They learn from the training rows, and the validation rows choose one.
    refit: Distillation | None  # The student that is saved in that one's place, and learns from both kinds of rows.
    pairs: PairSearch | None
    catches_up: bool
    report: bool
    timetable: Timetable
    steps: tuple[Step, ...]  # All of the above in words.
    left_out: tuple[Omission, ...]
    limits: tuple[Limit, ...]  # Those that are known to bind before anything is trained.

    def as_json(self) -> dict[str, Any]:
        """For run.json."""
        return {
            "pipeline": self.pipeline,
            "steps": [asdict(step) for step in self.steps],
            "left_out": [{"what": each.what, "why": each.why} for each in self.left_out],
        }
