"""The words of a text in SQL, by the rule of `tnt.features.items.words`.

Databases differ in what they take for a letter and in how they fold one, and Spark cannot normalise text. So the query
spells out which characters are which, and what each folds to, as Python has them.
"""

import itertools
import string
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from tnt.export.dialects import Spark
from tnt.features import items

_LAST_LETTER = 0x3FFFF
_LONGEST_FOLD = 18  # U+FDFA becomes this many characters.


class _Characters(NamedTuple):
    """All but the last are the insides of a regular expression's brackets."""

    blank: str
    spaced: str  # A run of these is a word.
    unspaced: str  # Each of these is a word, and so is each two that stand together.
    foldable: str  # Those outside ASCII that folding changes.
    folds: str  # For each of those: the separator, the character, and what it becomes.


def _ranges(characters: Iterable[str]) -> str:
    """The characters must rise. Those of ASCII are escaped, since some have a meaning in brackets."""
    found = ""
    for _, run in itertools.groupby(enumerate(map(ord, characters)), lambda each: each[1] - each[0]):
        codes = [code for _, code in run]
        found += "-".join(f"\\x{code:02x}" if code < 128 else chr(code) for code in sorted({codes[0], codes[-1]}))
    return found


@cache
def _characters() -> _Characters:
    every = [each for each in map(chr, range(_LAST_LETTER + 1)) if unicodedata.category(each) != "Cs"]
    folded = {each: unicodedata.normalize("NFKC", each).casefold() for each in every}
    foldable = [each for each in every if folded[each] != each and not each.isascii()]
    # A character that stands twice gives no word if it is blank, one if it is spaced, and three if it is unspaced.
    counts = {each: len(items.words(2 * each)) for each in every if folded[each] == each}
    blank, spaced, unspaced = (_ranges(each for each in counts if counts[each] == count) for count in (0, 1, 3))
    folds = "".join(items.SEPARATOR + each + folded[each] for each in foldable)
    return _Characters(blank, spaced, unspaced, _ranges(foldable), folds)


def _folded(sql: Spark, text: str) -> str:
    characters, separator = _characters(), sql.text(items.SEPARATOR)
    lower = f"translate({sql.composed(text)}, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"
    pieces = sql.all_matches(lower, sql.text(f"[^{characters.foldable}]+|[{characters.foldable}]"))
    folds = sql.text(characters.folds)
    place = f"position(({separator} || tnt_piece) IN {folds})"
    fold = f"split_part(substr({folds}, {place} + 2, {_LONGEST_FOLD}), {separator}, 1)"
    is_foldable = sql.matches("tnt_piece", sql.text(f"[{characters.foldable}]"))
    piece = f"CASE WHEN {is_foldable} THEN {fold} ELSE tnt_piece END"
    return sql.joined(sql.each(pieces, "tnt_piece", piece), "''")


def runs(sql: Spark, text: str) -> str:
    """An array of the text's spaced words, its single signs, and its runs of unspaced characters."""
    characters = _characters()
    pattern = f"[{characters.unspaced}]+|[{characters.spaced}]+|[^{characters.blank}]"
    return sql.all_matches(_folded(sql, text), sql.text(pattern))


def words(sql: Spark, run: str) -> str:
    """An array of the words in one of those."""
    unspaced = _characters().unspaced
    singles, two = sql.text(f"[{unspaced}]|[^{unspaced}]+"), sql.text(f"[{unspaced}]{{2}}")
    return " || ".join(
        [sql.all_matches(run, singles), sql.all_matches(run, two), sql.all_matches(f"substr({run}, 2)", two)]
    )
