"""Numbers with decimal commas, thousands marks, currency symbols, units, or an accountant's minus."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tnt.errors import InputError, shown
from tnt.features.spelling.reading import AmbiguousError, Reading, keep_first
from tnt.features.values import NUMBER

CURRENCIES = "$€£¥₹"
GAPS = " \u00a0\u202f'"
MINUS = "\u2212"
OTHER_MARK = {".": ",", ",": "."}
# A plain number whose point could also stand between thousands.
THREE_DECIMALS = r"^\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$"
_WITH_UNIT = r"^(?P<number>.*[0-9])[ \x{a0}\x{202f}]?(?P<unit>[%‰]|[°\pL][\pL/²³]{0,7})$"
# Beside a bare number, these are more likely a factor than a unit: 5k is not 5, and 50% may be 0.5.
_FACTORS = ("%", "‰", "k", "m", "mm", "mn", "mio", "million", "b", "bn", "billion")
_FEWEST_WITH_UNIT = 4  # Fewer different cells that end in letters are typing slips.


def _apart_from_units(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell without its unit, and that unit in lower case. The unit is null unless a number comes before it."""
    number, unit = pc.extract_regex(cells, _WITH_UNIT).flatten()
    fits = pc.or_(*(pc.match_substring_regex(number, pattern(mark)) for mark in OTHER_MARK)).fill_null(False)
    return pc.if_else(fits, number.cast(cells.type), cells), pc.if_else(fits, pc.utf8_lower(unit), None)


def pattern(decimal: str) -> str:
    """A regular expression for a whole cell, which RE2, Python and Java all read alike."""
    point, group = f"[{decimal}]", f"[{OTHER_MARK[decimal]}{GAPS}]"
    digits = f"(([1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[0-9]+)({point}[0-9]*)?|{point}[0-9]+)([eE][+-]?[0-9]+)?"
    symbol, gap = f"[{CURRENCIES}]", "[ \u00a0\u202f]?"
    amount = f"({symbol}{gap}{digits}|{digits}({gap}{symbol})?)"
    return f"^([+{MINUS}-]?{amount}|{amount}-|[(]{amount}[)]|{symbol}{gap}[{MINUS}-]{digits})$"


def _plainly(cells: pa.Array, decimal: str) -> pa.Array:
    digits = pc.replace_substring_regex(cells, f"[{OTHER_MARK[decimal]}{GAPS}{CURRENCIES}]", "")
    digits = pc.replace_substring(digits, ",", ".")
    return pc.replace_substring_regex(digits, rf"^(?:{MINUS}(.*)|(.*)-|\((.*)\))$", r"-\1\2\3")


def rewrite(text: pa.Array, decimal: str, unit: str | None = None) -> pa.Array:
    """Spell numbers plainly, and leave other cells alone. `decimal` settles those that can be read in two ways."""
    coded = text.dictionary_encode()
    cells = pc.utf8_trim_whitespace(coded.dictionary)
    if unit:
        bare, units = _apart_from_units(cells)
        cells = pc.if_else(pc.equal(units, unit).fill_null(False), bare, cells)
    waiting = pa.repeat(True, len(cells))
    for mark in (decimal, OTHER_MARK[decimal]):
        fits = pc.replace_with_mask(waiting, waiting, pc.match_substring_regex(cells.filter(waiting), pattern(mark)))
        cells = pc.replace_with_mask(cells, fits, _plainly(cells.filter(fits), mark))
        waiting = pc.and_not(waiting, fits)
    return cells.take(coded.indices)


@dataclass
class NumberClues:
    """What a column's cells show of its spelling, with one cell as the example of each. Clues of pieces add up."""

    proofs: dict[str, str] = field(default_factory=dict)  # By the only decimal mark that the cell allows.
    ambiguous: dict[str, str] = field(default_factory=dict)  # By the mark that the cell holds.
    marks: dict[str, str] = field(default_factory=dict)  # By each point or comma that a number holds.
    currencies: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # The key "" is for numbers other than zero that have none.
    with_unit: set[str] = field(default_factory=set)  # The first few such cells.
    is_plain: bool = True

    @property
    def has_units(self) -> bool:
        return len(self.with_unit) >= _FEWEST_WITH_UNIT

    @property
    def unit(self) -> str | None:
        """The column's one unit, if it has one."""
        named = sorted(self.units.keys() - {""})
        is_clear = self.has_units and len(named) == 1 and not ("" in self.units and named[0] in _FACTORS)
        return named[0] if is_clear else None

    def add(self, cells: pa.Array) -> pa.Array:
        """Take in cells that are trimmed and not missing. Returns those that are no numbers."""
        ends_in_digit = pc.match_substring_regex(cells, "[0-9]$")
        bare, others = cells.filter(ends_in_digit), cells.filter(pc.invert(ends_in_digit))
        self._note(self.units, "", bare.filter(pc.match_substring_regex(bare, "[1-9]")))
        numbers, units = _apart_from_units(others)
        for unit in sorted(units.drop_null().unique().to_pylist())[:2]:
            self._note(self.units, unit, others.filter(pc.equal(units, unit)))
        marked = others.filter(units.is_valid())
        self.merge(NumberClues(with_unit=set(marked[:_FEWEST_WITH_UNIT].to_pylist()), is_plain=not len(marked)))
        return self._add_bare(pa.concat_arrays([bare, numbers]))

    def _add_bare(self, cells: pa.Array) -> pa.Array:
        is_plain = pc.match_substring_regex(cells, NUMBER, ignore_case=True)
        plain, rest = cells.filter(is_plain), cells.filter(pc.invert(is_plain))
        pointed = plain.filter(pc.match_substring(plain, "."))
        is_doubtful = pc.match_substring_regex(pointed, THREE_DECIMALS)
        self._note(self.marks, ".", pointed)
        self._note(self.ambiguous, ".", pointed.filter(is_doubtful))
        self._note(self.proofs, ".", pointed.filter(pc.invert(is_doubtful)))
        if not len(rest):
            return rest

        fits = {mark: pc.match_substring_regex(rest, pattern(mark)) for mark in OTHER_MARK}
        # Where the symbol comes first, nobody writes three decimals after a comma: $1,200 is twelve hundred.
        fits[","] = pc.and_not(fits[","], pc.match_substring_regex(rest, f"[{CURRENCIES}].?[1-9][0-9]*,[0-9]{{3}}\\b"))
        is_number = pc.or_(fits["."], fits[","])
        spelled, either_way = rest.filter(is_number), rest.filter(pc.and_(fits["."], fits[","]))
        self.is_plain &= not len(spelled)
        for mark, other in OTHER_MARK.items():
            self._note(self.proofs, mark, rest.filter(pc.and_not(fits[mark], fits[other])))
            self._note(self.ambiguous, mark, either_way.filter(pc.match_substring(either_way, mark)))
            self._note(self.marks, mark, spelled.filter(pc.match_substring(spelled, mark)))
        amounts = spelled.filter(pc.match_substring_regex(spelled, f"[{CURRENCIES}]"))
        for symbol in CURRENCIES if len(amounts) else ():
            self._note(self.currencies, symbol, amounts.filter(pc.match_substring(amounts, symbol)))
        return rest.filter(pc.invert(is_number))

    @staticmethod
    def _note(examples: dict[str, str], key: str, cells: pa.Array) -> None:
        if len(cells):
            keep_first(examples, {key: pc.min(cells).as_py()})

    def merge(self, other: "NumberClues") -> None:
        for name in ("proofs", "ambiguous", "marks", "currencies", "units"):
            keep_first(getattr(self, name), getattr(other, name))
        self.with_unit = set(sorted(self.with_unit | other.with_unit)[:_FEWEST_WITH_UNIT])
        self.is_plain &= other.is_plain

    def decimal(self, name: str, saved: Reading, neighbours: dict[str, str], semicolons: bool) -> str | None:
        """The decimal mark for this column's ambiguous cells. It is None if nothing shows it, and nothing needs it.

        `neighbours` has the proofs of the table's other columns, which count if this one has none. A proof never
        overrules what the cell would mean without it, since the cell would then change with the rows around it.
        """
        proofs = self.proofs or (neighbours if len(neighbours) == 1 else {})
        proven = next(iter(proofs)) if len(proofs) == 1 else None
        if not self.ambiguous:
            return proven
        doubt = (
            f"Column {shown(name)} has numbers such as {shown(min(self.ambiguous.values()))}, where the mark may "
            "stand before decimals or between thousands."
        )
        if len(proofs) > 1:
            raise InputError(
                f"{doubt} Its spelling changes: it has both {shown(proofs['.'])} and {shown(proofs[','])}. "
                "Spell them alike, or set input.decimal to '.' or ','."
            )
        expected = self._expected(saved, semicolons, proven)
        if expected and proven and expected != proven:
            raise InputError(
                f"{doubt} The model takes {shown(expected)} for the decimal mark, but this table has "
                f"{shown(proofs[proven])}. Set input.decimal to '.' or ','."
            )
        if not (expected or proven):
            raise AmbiguousError(f"{doubt} Set input.decimal to '.' or ','.")
        return expected or proven

    def _expected(self, saved: Reading, semicolons: bool, proven: str | None) -> str | None:
        """What the ambiguous cells mean by themselves, if they mean anything."""
        if saved.decimal in self.ambiguous or saved.grouped or (saved.decimal == "," and semicolons):
            return saved.decimal
        if saved.inferred and proven:  # The table's own word is all there is to go by.
            return None
        # 1.234 is taken at its word, but between semicolons or beside a currency symbol it may well be a thousand.
        return "." if "." in self.ambiguous and not semicolons and not self.currencies else None
