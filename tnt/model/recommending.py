"""Each row's best candidates. They are found on the grid, and then scored and explained as any other rows are."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tnt import settings
from tnt.data import frames
from tnt.errors import InputError, shown
from tnt.explain.summary import score_of
from tnt.features.encoder import Rows
from tnt.features.hashing import hash_rows
from tnt.features.target import Target
from tnt.features.values import bind_all, canonical, loose_name, plain
from tnt.kernels.compiled import in_threads, kernel, spans
from tnt.model import outputs
from tnt.model.file_rows import as_stored
from tnt.model.grid import Cells, Grid
from tnt.model.parts import Parts

_RESULTS_AT_ONCE = 2**17
_NONE_YET = -1e308
_ROUNDING = 1e-14


@kernel
def _keep_best(merits: np.ndarray, first: int, best: np.ndarray, chosen: np.ndarray) -> None:
    """Offer the candidates from `first` on to each row's heap (n, k), whose root is its worst. NaN is never taken.

    Of equal candidates the earlier one stays, even if rounding has set them a little apart.
    """
    k = best.shape[1]
    for row in range(len(merits)):
        own, places, offered = best[row], chosen[row], merits[row]
        bar = own[0] + _ROUNDING * abs(own[0])
        for i in range(len(offered)):
            if offered[i] > bar:
                at, child = 0, 1
                while child < k:
                    if child + 1 < k and (own[child + 1], -places[child + 1]) < (own[child], -places[child]):
                        child += 1
                    if own[child] >= offered[i]:
                        break
                    own[at], places[at] = own[child], places[child]
                    at, child = child, 2 * child + 1
                own[at], places[at] = offered[i], first + i
                bar = own[0] + _ROUNDING * abs(own[0])


def _merits(target: Target, scores: np.ndarray) -> np.ndarray:
    """What candidates are ranked by (n,): the score, the quantile nearest to the median, or the expected class."""
    if target.outputs == 1:
        return scores[:, 0]
    if target.task.has_output_per_class:
        return np.asarray(target.task.predictions(scores) @ np.array(target.classes, float))
    return score_of(target.task, target.task.ordered(scores))


def _keys(table: Any, names: list[str]) -> np.ndarray:
    """A hash of each row's cells, read as categories are, so that 7, 7.0 and "7" are one value."""
    columns = [plain(as_stored(table, name)) for name in names]
    kinds: list[Any] = ["date" if pa.types.is_temporal(each.type) else "category" for each in columns]
    return hash_rows([*map(canonical, names, columns, kinds)], [*range(len(names))])


class Side(NamedTuple):
    """What the rows, or the candidates, bring to a pair."""

    names: list[str]  # All of their columns.
    inputs: dict[str, str]  # Those that the model reads, by the model's names.
    keys: dict[str, str]  # Those by which pairs are left out, by their names in the table of such pairs.


class Chosen(NamedTuple):
    """One entry for each recommendation. Those of a row follow each other, the best first."""

    batch: Any
    rows: np.ndarray  # Positions in the batch.
    candidates: np.ndarray
    outputs: pa.Table  # `rank`, and what `tnt score` writes.


@dataclass(frozen=True)
class Recommender:
    """It holds no model, so that it can be sent to tasks beside one."""

    rows: Side
    candidates: Side
    k: int
    reasons: int
    config: settings.Settings  # Only input.* and reasons.* apply.
    prefix: str

    @classmethod
    def of(
        cls,
        parts: Parts,
        names: tuple[list[str], list[str], list[str] | None],
        k: int,
        reasons: int = 0,
        config: settings.Settings | None = None,
        prefix: str = "",
    ) -> "Recommender":
        """`names` has the columns of the rows, of the candidates, and of the pairs to leave out if there are any."""
        _check(parts, k)
        of_rows, of_candidates, of_excluded = names
        bound = _bound(parts.encoder.names, of_rows, of_candidates)
        sides = []
        for what, own in (("rows", of_rows), ("candidates", of_candidates)):
            spelled = {loose_name(name): name for name in own}
            keys = {name: spelled[loose_name(name)] for name in of_excluded or () if loose_name(name) in spelled}
            if of_excluded is not None and not keys:
                raise InputError(
                    f"The pairs to exclude have no column of the {what}, such as {shown(own[0])}. Add one."
                )
            sides.append(Side(own, {name: found for name, found in bound.items() if found in own}, keys))
        if not sides[1].inputs:
            raise InputError("The model reads no column of the candidates, so it cannot tell them apart.")
        found = cls(sides[0], sides[1], int(k), reasons, config or settings.Settings(reasons=parts.reasons), prefix)
        added = {name.lower() for name in found.added(parts).names}
        if clashing := [name for name in (*of_rows, *of_candidates) if name.lower() in added]:
            raise InputError(
                f"Column {shown(clashing[0])} clashes with an output column of that name. "
                "Rename it, leave it out, or give the outputs a prefix."
            )
        return found

    def added(self, parts: Parts) -> pa.Schema:
        scored = outputs.scored(parts, parts.preprocessor.blank(), self.reasons, self.config.reasons)
        return self._ranked(np.ones(1, np.int32), scored).schema

    def _ranked(self, ranks: np.ndarray, scored: pa.Table) -> pa.Table:
        return outputs.prefixed(scored.add_column(0, "rank", [ranks.astype(np.int32)]), self.prefix)

    def __call__(
        self, parts: Parts, batches: Iterable[Any], candidates: pa.Table, excluded: pa.Table | None
    ) -> Iterator[Chosen]:
        """All are Arrow tables. A row gets fewer than k candidates only if no more are left for it."""
        if not len(candidates):
            return
        theirs, encoded = parts.preprocessor.partial(candidates, [*self.candidates.inputs], self.config.input)
        grid = Grid(parts, {parts.encoder.names.index(name) for name in self.rows.inputs}, encoded)
        k, left_out = min(self.k, len(candidates)), None
        if excluded is not None and len(excluded):
            pairs = [_keys(excluded, [*side.keys]) for side in (self.rows, self.candidates)]
            nothing = np.broadcast_to(np.nan, (len(excluded), parts.target.outputs))
            left_out = Cells(pairs[0], pairs[1], nothing, _keys(candidates, [*self.candidates.keys.values()]))
        step = max(_RESULTS_AT_ONCE // k, 1)
        for batch in (whole[start:stop] for whole in batches for start, stop in spans(len(whole), step)):
            own, rows = parts.preprocessor.partial(batch, [*self.rows.inputs], self.config.input)
            exclusion = (left_out, _keys(batch, [*self.rows.keys.values()])) if left_out else None
            chosen = _best(parts.target, grid, rows, k, exclusion)
            which_rows, which_candidates = (chosen >= 0).nonzero()[0], chosen[chosen >= 0]
            pairs_found = grid.pairs(rows, which_rows, which_candidates)
            scores = parts.scores(pairs_found)
            order = np.lexsort((which_candidates, -_merits(parts.target, scores), which_rows))
            which_candidates = which_candidates[order]
            cells = {name: own[name].take(which_rows) for name in self.rows.inputs}
            cells |= {name: theirs[name].take(which_candidates) for name in self.candidates.inputs}
            found = pa.table(cells), pairs_found.take(order), scores[order]
            scored = outputs.of_scores(parts, *found, self.reasons, self.config.reasons)
            ranks = 1 + np.arange(len(order)) - np.searchsorted(which_rows, which_rows)
            yield Chosen(batch, which_rows, which_candidates, self._ranked(ranks, scored))


def _best(target: Target, grid: Grid, rows: Rows, k: int, exclusion: tuple[Cells, np.ndarray] | None) -> np.ndarray:
    """The positions (n, k) of each row's best candidates, in no order, and -1 where there are too few."""
    size = rows.numbers.shape[1]
    best, chosen = np.full((size, k), _NONE_YET), np.full((size, k), -1)

    def choose(at: slice) -> None:
        for span, scores in grid.scores(rows.take(at)):
            if exclusion:
                exclusion[0].add(exclusion[1][at], span, scores)
            merits = _merits(target, scores.reshape(len(scores), -1).T).reshape(scores.shape[1:])
            _keep_best(np.ascontiguousarray(merits), span.start, best[at], chosen[at])

    in_threads(choose, [slice(*span) for span in spans(size, grid.rows_at_once)])
    return chosen


def _check(parts: Parts, k: int) -> None:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number from 1 up, not {shown(k)}.")
    if parts.featurizer:
        raise InputError("Only a model of a plain table can recommend, and this one reads sequences or images.")
    if parts.task.has_output_per_class and any(isinstance(each, str) for each in parts.target.classes):
        raise InputError(
            f"The classes of {shown(parts.target.name)} have no order, so no candidate is better than another. "
            "Train on two classes, or on classes that are numbers."
        )


def _bound(wanted: list[str], of_rows: list[str], of_candidates: list[str]) -> dict[str, str]:
    own = set(map(loose_name, of_rows))
    if shared := [name for name in of_candidates if loose_name(name) in own]:
        raise InputError(f"Column {shown(shared[0])} is in both the rows and the candidates. Drop it from one of them.")
    return dict(zip(wanted, bind_all(wanted, [*of_rows, *of_candidates]), strict=True))


def in_memory(
    parts: Parts, rows: Any, candidates: Any, k: int, exclude: Any, reasons: int, prefix: str
) -> pd.DataFrame:
    """What `Model.recommend` gives."""
    names = frames.column_names(rows), frames.column_names(candidates)
    all_names = *names, None if exclude is None else frames.column_names(exclude)
    recommender = Recommender.of(parts, all_names, k, reasons, prefix=prefix)
    lists = {name for name in (*names[0], *names[1]) if loose_name(name) in map(loose_name, parts.preprocessor.lists)}
    tables = [frames.to_table(frame, own, lists) for frame, own in zip((rows, candidates), names, strict=True)]
    keys = [*recommender.rows.keys, *recommender.candidates.keys]
    excluded = None if exclude is None else frames.to_table(exclude, keys)

    none = np.empty(0, np.int64)
    which_rows, which_candidates, added, first = [none], [none], [recommender.added(parts).empty_table()], 0
    for chosen in recommender(parts, tables[:1], tables[1], excluded):
        which_rows.append(first + chosen.rows)
        which_candidates.append(chosen.candidates)
        added.append(chosen.outputs)
        first += len(chosen.batch)
    sides = zip((rows, candidates), tables, map(np.concatenate, (which_rows, which_candidates)), strict=True)
    # A pandas frame keeps its own types, which a trip through Arrow would not.
    taken = [
        (frame if isinstance(frame, pd.DataFrame) else table.to_pandas()).take(at).reset_index(drop=True)
        for frame, table, at in sides
    ]
    return pd.concat([*taken, pa.concat_tables(added).to_pandas()], axis=1)
