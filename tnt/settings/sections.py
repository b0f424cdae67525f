"""Every setting, one frozen dataclass per stage. `None` means "chosen from the data's size and shape"."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainValidator

from tnt import tasks
from tnt.errors import InputError
from tnt.pipeline_spec import PipelineSpec
from tnt.tasks import Task

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Folder = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Open = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v)]
Codes = Annotated[tuple[float, ...], BeforeValidator(lambda v: [v] if isinstance(v, int | float) else v)]
Levels = Annotated[
    tuple[Open, ...],
    BeforeValidator(lambda v: [v] if isinstance(v, int | float) else v),
    Field(min_length=1, max_length=32),
    AfterValidator(lambda levels: tuple(sorted(set(levels)))),
]


class Held(str):
    """A setting that was given as a Python object. Only its description goes into files, and to tasks."""

    value: Any

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def __deepcopy__(self, _: Any) -> "Held":
        return self


def _path_or_held(value: Any) -> str | None:
    if value is None or isinstance(value, str | os.PathLike):
        return None if value is None else os.fspath(value)
    held = Held(f"<{type(value).__name__} object>")
    held.value = value
    return held


def _known_task(name: str) -> str:
    if name not in tasks.TASKS:
        raise ValueError(f"Choose one of {', '.join(tasks.TASKS)}")
    return name


class _Section:
    __pydantic_config__ = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Input(_Section):
    """How text files are read."""

    separator: Annotated[str, Field(pattern=r"^[\x01-\x7f]$")] | None = None
    header: bool | None = None  # None expects one, and refuses a first line that looks like a row
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None  # strptime style, for dates that are not ISO 8601
    last_year: Annotated[int, Field(ge=100, le=9999)] | None = None  # the latest that a year of two digits can mean
    missing: Names = ()  # cells to read as missing, beside the usual markers
    drop_null_labels: bool = False


@dataclass(frozen=True)
class Columns(_Section):
    """Roles. A column without one is an input."""

    id: str | None = None
    weight: str | None = None
    time: str | None = None  # the latest rows validate and test, and encodings see only the past
    group: str | None = None  # rows that share a value stay on one side of every split
    entity: str | None = None  # the table is in long form: each entity's rows, in order of time, are a sequence
    image: str | None = None  # holds the bytes of image files, which are then the only input
    teacher: str | None = None  # holds another model's scores, which the student follows
    exposure: str | None = None  # multiplies the prediction of a count or an amount
    offset: str | None = None  # is added to the score
    query: str | None = None  # rows that share a value are ranked against each other
    text: Names = ()  # inputs that are split into words
    use: Names = ()  # the only inputs; by default, every column without a role
    ignore: Names = ()
    categorical: Names = ()
    numeric: Names = ()  # columns of integers that are always read as numbers, never as ids
    special: dict[str, Codes] = field(default_factory=dict)  # codes that stand outside a column's order

    @property
    def data_kind(self) -> str | None:
        """A key of `registry.DATA_KINDS`, or None for a plain table."""
        if self.entity:
            return "sequences"
        return "images" if self.image else None


@dataclass(frozen=True)
class Sequences(_Section):
    per: Literal["entity", "row"] = "entity"  # what gets a prediction
    steps: Annotated[int, Field(ge=1, le=4096)] = 48  # an example sees this many of its entity's latest rows
    static: Names = ()  # number columns that do not change over time


@dataclass(frozen=True)
class Images(_Section):
    backbone: str = "densenet121.ra_in1k"  # timm's name for it
    weights: str = "pretrained"  # or "random", or the path of a file
    size: Annotated[int, Field(ge=8, le=1024)] | None = None
    tune: bool = False  # train the backbone too, which wants a GPU


@dataclass(frozen=True)
class Split(_Section):
    validation: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    test: Annotated[float, Field(ge=0, le=0.4)] = 0.1  # unused when test data is given
    stratify: bool = True


@dataclass(frozen=True)
class Features(_Section):
    vocabulary: Count = 2_000_000  # category values kept, over all columns
    min_count: Count = 2  # rarer values score as unseen
    folds: Annotated[int, Field(ge=2, le=64)] = 10
    prior_rows: Positive | Literal["james-stein"] = 20  # how many average rows are mixed into a category's mean

    @property
    def fewest_rows(self) -> int:
        """A value of one row is never kept, since its mean would give that row's label away."""
        return max(self.min_count, 2)


@dataclass(frozen=True)
class Forest(_Section):
    trees: Annotated[int, Field(ge=1, le=2000)] = 80
    depth: Annotated[int, Field(ge=1, le=64)] | None = None
    bins: Annotated[int, Field(ge=3, le=256)] = 64  # the bin for missing values included
    feature_share: Share | None = None  # None is the square root of their number
    draw_features: Literal["node", "tree"] = "node"
    bootstrap: bool = True
    min_leaf_rows: Positive | None = None
    criterion: Literal["gini", "entropy", "squared-error", "regularised", "random"] | None = None
    ties: Literal["lowest", "fair"] | None = None  # fair is a random feature, and the middle of a gap between values
    min_gain: NonNegative = 0  # of a split, summed over rows
    prune: NonNegative = 0  # the cost of a leaf, in mean impurity: scikit-learn's ccp_alpha
    shrinkage: Literal["james-stein", "parent", "none"] = "james-stein"
    strength: NonNegative = 25  # of James-Stein shrinkage, or the rows' worth of weight given to the parent or to zero
    learning_rate: Share | None = None  # of boosting
    per_class: bool = False  # each round of gradient boosting grows a tree for each class
    purity: Share = 0.8  # the share of positives at which a cascading tree's leaf decides
    levels: Annotated[int, Field(ge=1, le=100)] = 10  # of a deep forest, at most
    source: Annotated[str | None, PlainValidator(_path_or_held)] = None  # another library's forest, to use as it is
    columns: Names = ()  # those that it reads, in order, if it does not know their names
    group_size: Count = 8  # trees that share one leaf embedding
    memory_mb: Count = 256  # histograms that one task holds at a time
    rows_mb: Annotated[int, Field(ge=0)] = 256  # binned rows that one task may hold, to grow whole trees by itself

    @property
    def deepest(self) -> int:
        return self.depth or 9

    @property
    def fewest_rows(self) -> float:
        return self.min_leaf_rows or 5


@dataclass(frozen=True)
class Teacher(_Section):
    embedding: Count = 8
    hidden: tuple[Count, ...] = (128, 64)
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    min_count: Count | None = None  # rarer values share one embedding, and get no offset in the student
    leaves: bool = True
    leaf_input: Literal["embedding", "one-hot"] = "embedding"
    rank_weight: NonNegative = 1  # of the LSTM's ranking loss
    members: Count | None = None  # networks averaged
    blend: bool = True  # mix in soft boosted trees, in the share that does best on validation rows
    learning_rate: Positive = 2e-3
    weight_decay: NonNegative | None = None  # on embeddings
    batch_size: Count | None = None  # over all workers
    epochs: Count | None = None  # at most


@dataclass(frozen=True)
class Student(_Section):
    trees: Annotated[int, Field(ge=1, le=5000)] | None = None  # at most
    depth: Annotated[int, Field(ge=1, le=7)] | None = None
    gates: Literal["column", "oblique"] | None = None
    layer: Count | None = None  # read this hidden layer of the teacher, counted from 1, in place of the columns
    loss: Literal["sum", "residuals"] = "sum"  # fit the trees' sum, or each tree to what is left
    step: Positive | None = None  # multiplies the residuals; the paper has 1
    inference: Literal["soft", "hard"] = "soft"  # of an NBDT
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.8  # the teacher's share of the loss
    temperature: Positive = 1
    max_features_per_tree: Count | None = None  # raw columns; 1 or 2 gives a glass box
    pairs: Annotated[int, Field(ge=0)] | None = None  # a glass box with at most this many pairs of columns
    monotone: dict[str, Literal[-1, 1]] = field(default_factory=dict)
    pair_terms: Annotated[int, Field(ge=0, le=64)] = 36  # at most
    pair_cells: Count = 1_000_000  # pairs of values with an amount of their own, over all terms
    undistilled: bool = True  # also train without the teacher, and keep whichever validates better
    refit: bool = True  # on a small table, choose by folds and then learn from the validation rows too
    conformal: bool = True  # correct each quantile's level on the validation rows
    learning_rate: Positive = 0.02
    batch_size: Count | None = None
    epochs: Count | None = None
    sample_rows: Count | None = None  # at most, for the greedy start

    @property
    def kind(self) -> str:
        return "distilled" if self.alpha else "undistilled"


@dataclass(frozen=True)
class Training(_Section):
    backend: Literal["ddp", "horovod"] = "ddp"
    workers: Count = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    reader: Literal["pyarrow", "petastorm"] = "pyarrow"
    mixed_precision: bool | None = None  # bfloat16 in the teacher; None is where the hardware has it
    cuda_graphs: bool = False  # on a GPU, record a step once and replay it
    retries: Annotated[int, Field(ge=0)] = 2  # after a lost worker
    start_seconds: Positive = 120  # the longest wait for the first executor; for each further one, an eighth of it
    timeout_seconds: Positive = 600  # the longest wait later on, for other workers or for lost executors
    checkpoint_seconds: NonNegative = 60


@dataclass(frozen=True)
class Gate(_Section):
    """Bounds on the student's test metrics (validation metrics when there are no test rows)."""

    min_auc: float | None = None
    min_pr_auc: float | None = None
    min_accuracy: float | None = None
    max_logloss: float | None = None
    max_rmse: float | None = None
    max_deviance: float | None = None
    max_pinball: float | None = None
    min_ndcg: float | None = None
    max_calibration_error: float | None = None
    no_worse_than: str | None = None  # a run's folder, whose model is scored on the rows that neither has seen
    tolerance: NonNegative = 0  # by how much the task's leading metric and its loss may fall short of that model's


@dataclass(frozen=True)
class MLflow(_Section):
    """MLflow's own variables, such as MLFLOW_TRACKING_URI, say where the store is. They may hold secrets."""

    experiment: str | None = None
    register: str | None = None  # a registered model's name


@dataclass(frozen=True)
class Decision(_Section):
    """Where a binary task's `prediction` turns positive. At most one of the two may be set."""

    threshold: Open | None = None
    false_negative_cost: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None  # a false positive costs 1

    def applied_to(self, task: Task) -> Task:
        if self == Decision():
            return task
        if not task.has_positive_class:
            name = "threshold" if self.threshold else "false_negative_cost"
            raise InputError(f"Setting decision.{name} applies to binary tasks, and this one is {task}. Remove it.")
        cost = self.false_negative_cost or 1.0
        return task.with_parameters({"threshold": self.threshold or 1 / (1 + cost), "false_negative_cost": cost})


@dataclass(frozen=True)
class Reasons(_Section):
    direction: Literal["raise", "lower"] = "raise"
    texts: dict[str, Names] = field(default_factory=dict)  # reason text -> the columns it stands for
    format: Literal["text", "columns"] = "text"  # one sentence for each reason, or its column, value and amount


@dataclass(frozen=True)
class Settings(_Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    pipeline: Annotated[str, AfterValidator(lambda name: str(PipelineSpec.parse(name)))] = "jsdf-deepfm-dgbdt"
    task: Annotated[str, AfterValidator(_known_task)] | None = None
    quantiles: Levels = (0.1, 0.5, 0.9)
    tweedie_power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    positive: bool | int | float | str | None = None  # None is the class that sorts last
    negative_rate: Share = 1  # the share of negatives that the training data kept
    time_budget: Positive | None = None  # seconds, for the whole run
    model_mb: Positive | None = None  # the limit on the saved model's size; None grows with the rows
    warm_start: Folder | None = None  # a run whose model is to be updated
    half_life: Positive | None = None  # after this many updates, earlier rows count half
    keep_work: bool = True
    report: bool = True
    log: Literal["text", "json"] = "text"
    input: Input = Input()
    columns: Columns = Columns()
    sequences: Sequences = Sequences()
    images: Images = Images()
    split: Split = Split()
    features: Features = Features()
    forest: Forest = Forest()
    teacher: Teacher = Teacher()
    student: Student = Student()
    training: Training = Training()
    gate: Gate = Gate()
    decision: Decision = Decision()
    reasons: Reasons = Reasons()
    mlflow: MLflow = MLflow()
    # This is no setting. It has the keys that the user gave, which a model's own defaults must not replace.
    given: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "given"}

    def as_record(self) -> dict[str, Any]:
        """What run.json holds: every value, and under `given` the keys that were set. `resolve` takes it back."""
        return dataclasses.asdict(self)

    def as_given(self) -> dict[str, Any]:
        """The dotted keys and values that resolve to these settings."""
        return {key: value for key, value in flatten(self.as_dict()).items() if key in self.given}

    @property
    def chosen_task(self) -> Task | None:
        if self.task is None:
            return None
        task = tasks.TASKS[self.task]
        return task.with_parameters({name: getattr(self, key) for name, key in task.settings.items()})

    @property
    def models(self) -> PipelineSpec:
        return PipelineSpec.parse(self.pipeline)


STAGES = ("prepare", "forest", "embed", "teacher", "student", "evaluate")
SECTIONS = {f.name: f.default for f in dataclasses.fields(Settings) if dataclasses.is_dataclass(f.default)}


def flatten(given: Mapping[str, Any]) -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in given.items():
        nested = key in SECTIONS and isinstance(value, Mapping)
        flat |= {f"{key}.{name}": inner for name, inner in value.items()} if nested else {str(key): value}
    return flat


DEFAULTS = flatten(Settings().as_dict())
KEYS = list(DEFAULTS)
