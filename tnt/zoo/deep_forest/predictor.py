"""The cascade and the multi-grained scanning of "Deep Forest", as a predictor."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tnt import tasks
from tnt.features.bins import MISSING_BIN, assign
from tnt.features.encoder import Encoder, Rows
from tnt.forest.forest import Forest
from tnt.kernels.compiled import in_threads, spans
from tnt.model.predictor import Predictor
from tnt.tasks import Task
from tnt.tasks.classification import sigmoid
from tnt.zoo.deep_forest.votes import Votes, vote

Pair = list[Votes]  # a random forest, and a completely random one
_PLACES = 5  # of a window, along each axis
_CELLS_AT_ONCE = 2**24
_PLAIN = ("task", "center", "scale", "folds", "random_share", "shift")


def coarse(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(features, n) values to (n, features) bins, by `edges` (features, bins - 1). The last bin is for missing."""
    padded = np.pad(edges, ((0, 0), (0, MISSING_BIN - edges.shape[1])), constant_values=np.inf)
    return np.asarray(np.minimum(assign(padded, np.ascontiguousarray(values, float)), edges.shape[1]))


def mixed(vectors: np.ndarray, random_share: float) -> np.ndarray:
    """(n, forests, outputs) to (n, outputs)."""
    return np.asarray((1 - random_share) * vectors[:, 0] + random_share * vectors[:, 1])


@dataclass(frozen=True)
class Scanner:
    """Cuts an image, or a sequence as an image one step wide, into windows a quarter and half of its side."""

    shape: list[int]  # height, width, channels
    dtype: str  # of the signal
    channels: np.ndarray  # those in use
    edges: np.ndarray  # (those channels, bins - 1)

    @property
    def sizes(self) -> list[tuple[int, int]]:
        height, width, _ = self.shape
        return sorted({(max(height // part, 1), max(width // part, 1)) for part in (4, 2)})

    def corners(self, size: tuple[int, int]) -> np.ndarray:
        """(places, 2)."""
        axes = (
            np.unique(np.linspace(0, side - own, _PLACES).round()) for side, own in zip(self.shape, size, strict=False)
        )
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2).astype(np.int64)

    def windows(self, signal: np.ndarray, size: tuple[int, int], places: np.ndarray) -> np.ndarray:
        """The bins in the windows at `places` (n, each), as (n * each, cells)."""
        values = signal.view(self.dtype).reshape(-1, self.shape[2])[:, self.channels]
        grid = coarse(self.edges, values.T).reshape(len(signal), *self.shape[:2], -1)
        top, left = self.corners(size)[places].transpose(2, 0, 1)
        every = np.lib.stride_tricks.sliding_window_view(grid, size, axis=(1, 2))
        return np.ascontiguousarray(every[np.arange(len(grid))[:, None], top, left].reshape(places.size, -1))

    @property
    def rows_at_once(self) -> int:
        return max(1, _CELLS_AT_ONCE // (8 * int(np.prod(self.shape))))


@dataclass(frozen=True)
class DeepForest(Predictor):
    """Each level reads the row's bins, the scanners' class vectors and those of the level before, all as bins.

    The answer is the mean over levels: the last one alone is sharper, but was measured to be wrong more often.
    """

    part_type = "deep-forest"

    task: Task
    center: float
    scale: float
    folds: int
    edges: np.ndarray  # (features, bins - 1)
    scanner: Scanner | None
    scans: list[Pair] = field(default_factory=list)  # for each size of window
    levels: list[Pair] = field(default_factory=list)
    random_share: float = 0.5  # of the completely random forests, in the answer
    shift: float = 0.0

    def describe(self) -> str:
        scanning = ", with scanning" * self.reads_signal
        return f"a deep forest of {len(self.levels)} level{'s' * (len(self.levels) != 1)}{scanning}"

    @property
    def reads_signal(self) -> bool:
        return self.scanner is not None

    def shifted(self, by: float) -> "DeepForest":
        return replace(self, shift=self.shift + by)

    def vectors(self, pair: Pair, bins: np.ndarray, own_folds: np.ndarray) -> np.ndarray:
        """(n, forests, outputs)."""
        return np.stack(in_threads(lambda votes: vote(votes, bins, own_folds, self.folds), pair), axis=1)

    def binned(self, vectors: np.ndarray, rows: int) -> np.ndarray:
        # The root keeps rare classes' small probabilities apart. Values are standardised.
        shares = np.sqrt(vectors) if self.task.has_classes else sigmoid(1.7 * vectors)
        bins = self.edges.shape[1]
        return np.asarray(np.minimum(shares * bins, bins - 1).astype(np.uint8).reshape(rows, -1))

    def base(self, bins: np.ndarray, signal: np.ndarray | None, own_folds: np.ndarray) -> np.ndarray:
        """What every level reads: the features' bins, an image's own pixels, and each window's class vectors."""
        if self.scanner is None or signal is None:
            return bins

        def scanned(size: tuple[int, int], pair: Pair, at: slice, scanner: Scanner = self.scanner) -> np.ndarray:
            places = np.tile(np.arange(len(scanner.corners(size))), (len(signal[at]), 1))
            windows = scanner.windows(signal[at], size, places)
            return self.binned(self.vectors(pair, windows, own_folds[at].repeat(places.shape[1])), len(places))

        blocks = [slice(*span) for span in spans(len(bins), self.scanner.rows_at_once)]
        scans = zip(self.scanner.sizes, self.scans, strict=True)
        if self.scanner.dtype == "uint8":  # a sequence has its summaries among the features
            whole = self.scanner.shape[0], self.scanner.shape[1]
            pixels = (self.scanner.windows(signal[at], whole, np.zeros((len(bins[at]), 1), int)) for at in blocks)
            bins = np.hstack([bins, np.vstack(list(pixels))])
        return np.hstack([bins, *(np.vstack([scanned(size, pair, at) for at in blocks]) for size, pair in scans)])

    def scores(self, encoder: Encoder, rows: Rows, signal: np.ndarray | None = None) -> np.ndarray:
        means = np.zeros((rows.numbers.shape[1], self.levels[0][0].values.shape[1]))
        for at in (slice(*span) for span in spans(len(means), 8192)):
            bins = coarse(self.edges, encoder.transform(rows.take(at)))
            unseen = np.full(len(bins), -1)
            inputs = base = self.base(bins, None if signal is None else signal[at], unseen)
            for pair in self.levels:
                vectors = self.vectors(pair, inputs, unseen)
                inputs = np.hstack([base, self.binned(vectors, len(base))])
                means[at] += mixed(vectors, self.random_share) / len(self.levels)
        return self.task.scores(means * self.scale + self.center) + self.shift

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        about: dict[str, Any] = {name: getattr(self, name) for name in _PLAIN} | {"task": str(self.task)}
        arrays = {"edges": self.edges}
        if self.scanner:
            about["scanner"] = {"shape": self.scanner.shape, "dtype": self.scanner.dtype}
            arrays |= {"scanner.channels": self.scanner.channels, "scanner.edges": self.scanner.edges}
        for kind, pairs in (("scans", self.scans), ("levels", self.levels)):
            about[kind] = len(pairs)
            for i, pair in enumerate(pairs):
                for j, votes in enumerate(pair):
                    arrays |= {f"{kind}.{i}.{j}.{name}": array for name, array in votes._asdict().items()}
        return about, arrays

    @classmethod
    def restored(cls, about: dict[str, Any], arrays: dict[str, np.ndarray], forest: Forest | None) -> "DeepForest":
        def pairs(kind: str) -> list[Pair]:
            return [
                [Votes(*(arrays[f"{kind}.{i}.{j}.{name}"] for name in Votes._fields)) for j in range(2)]
                for i in range(about[kind])
            ]

        scanner = None
        if "scanner" in about:
            scanner = Scanner(**about["scanner"], channels=arrays["scanner.channels"], edges=arrays["scanner.edges"])
        plain: dict[str, Any] = {name: about[name] for name in _PLAIN} | {"task": tasks.TASKS[about["task"]]}
        return cls(**plain, edges=arrays["edges"], scanner=scanner, scans=pairs("scans"), levels=pairs("levels"))
