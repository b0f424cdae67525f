"""Finding the rows of an update that its model has learned already, as after a scheduler's retry."""

import numpy as np

from tnt.data.files import Files, Piece
from tnt.errors import InputError
from tnt.pipeline.preparation.canonical import canonical_tables
from tnt.pipeline.preparation.learned import RowSet, events_of
from tnt.pipeline.preparation.statistics import MIN_ROWS, TableStatistics
from tnt.pipeline.warm.earlier import Earlier
from tnt.runtime.engine import Engine

# Where new rows equal old ones more often than this by chance, a match says nothing of a single row.
_MOST_CHANCE = 0.1
_LEAST_OVERLAP = 0.01


class NothingNew(Exception):
    """The model has learned from all of these rows."""


def to_skip(engine: Engine, files: Files, table: TableStatistics, earlier: Earlier) -> tuple[RowSet | None, int]:
    """The events to leave out of this table, if there are any, and how many of its rows those are."""
    known = earlier.learned and earlier.learned.events

    def sums(piece: Piece) -> np.ndarray:
        """The sum of the rows' hashes, the rows that the record covers, and those that it holds."""
        found = np.zeros(3, np.uint64)
        for events in map(events_of, canonical_tables(files, table, 0, None, piece)):
            counts = (known.covers(events).sum(), (known.count(events) > 0).sum()) if known else (0, 0)
            found += np.array([int(events.sum()), *map(int, counts)], np.uint64)
        return found

    fingerprint, covered, held = np.sum(engine.map(sums, files.pieces()), axis=0).tolist()
    if {f"{fingerprint:016x}", table.fingerprint} & set(earlier.tables):
        raise NothingNew
    chance = known.chance_of_a_match if known else 1
    if not known or chance > _MOST_CHANCE or held <= (_LEAST_OVERLAP + 2 * chance) * covered + 2:
        return None, 0
    if known.is_sample:
        raise InputError(
            f"Setting warm_start: the model has already learned from about {held / covered:.0%} of these rows, and "
            "knows too many to say which. Give only new rows, or train without warm_start."
        )
    if table.rows - held < MIN_ROWS:
        raise NothingNew
    return known, held
