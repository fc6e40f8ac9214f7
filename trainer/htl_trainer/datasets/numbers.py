"""Numbers as spreadsheets write them: either decimal mark, grouped digits, words for "missing"."""

import math
import re
from collections.abc import Iterable, Sequence

from htl_trainer.datasets.table import DecimalMark
from htl_trainer.datasets.units import PLAIN, Unit, parse_unit

MISSING = {"", "-", "--", "\u2013", "\u2014", "?", ".", "na", "n/a", "n.a.", "null", "none", "nil"}
MISSING |= {"\\n", "<na>", "undefined", "#n/a", "#div/0!", "#value!", "#num!"}
_SPACED_GROUPS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_UNIT_SUFFIX = re.compile(r"(?<=\d)\s?([^\W\d_][^\d]{0,11}|\u00b0C)$")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMS: dict[DecimalMark, re.Pattern[str]] = {
    "point": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?"),
    "comma": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?"),
}


class AmbiguousNumber(Exception):
    def __init__(self, line: int, cell: str) -> None:
        super().__init__(
            f"{cell} could hold a decimal mark or a thousands separator; "
            "name the decimal mark with --decimal point or --decimal comma"
        )
        self.line = line


def parse_number(cell: str, mark: DecimalMark) -> float | None:
    """The value, NaN for a missing one, or None for text. `mark` settles 1.234 and 1,234.

    >>> parse_number("1.234,5", "point"), parse_number("1.234", "comma"), parse_number("x", "point")
    (1234.5, 1234.0, None)
    """
    text = _tidy(cell)
    if text.casefold() in MISSING:
        return math.nan
    if (_own_mark(text) or mark) == "comma":
        if _FORMS["comma"].fullmatch(text):
            text = text.replace(".", "").replace(",", ".")
    elif _FORMS["point"].fullmatch(text):
        text = text.replace(",", "")
    try:
        return float(text)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    value = parse_number(cell, "point")
    return value is not None and not math.isnan(value)


def is_quantity(cell: str) -> bool:
    """A number, with or without a unit."""
    return is_number(_split_unit(cell)[0])


def find_decimal_mark(rows: Iterable[tuple[int, Sequence[str]]], separator: str) -> DecimalMark:
    """The mark of the first number that can be read one way only."""
    unsure: dict[int, tuple[int, str]] = {}
    whole: set[int] = set()
    for line, cells in rows:
        for column, cell in enumerate(cells):
            if "." in cell or "," in cell:
                text = _tidy(_split_unit(cell)[0])
                if mark := _own_mark(text):
                    return mark
                if _EITHER.fullmatch(text):
                    unsure.setdefault(column, (line, text))
            elif column not in whole and cell.strip(" 0").isdecimal():
                whole.add(column)
    marks = {"comma" if "," in text else "point" for _, text in unsure.values()}
    for column, (line, text) in unsure.items():
        # Three decimals throughout is a common format. Beside 987, though, 1.234 may be 1234.
        likely_decimal = separator == ";" if "," in text else True
        in_doubt = column in whole and (separator != "," or "," in text)
        if len(marks) > 1 or in_doubt or not likely_decimal:
            raise AmbiguousNumber(line, text)
    return "comma" if "comma" in marks else "point"


class NumberReader:
    """Reads one file's cells. Refuses 1.234 in a file that has used both decimal marks."""

    def __init__(self, mark: DecimalMark, *, certain: bool) -> None:
        self._mark = mark
        self._certain = certain
        self._saw_other_mark = False
        self._taken_as_grouped: tuple[int, str] | None = None

    def cell(self, line: int, cell: str) -> tuple[float, str] | None:
        """The value and its base unit, or None for text."""
        cell, unit = _split_unit(cell)
        if not self._certain and ("." if self._mark == "comma" else ",") in cell:
            text = _tidy(cell)
            if _EITHER.fullmatch(text):
                self._taken_as_grouped = self._taken_as_grouped or (line, text)
            elif _own_mark(text) not in (None, self._mark):
                self._saw_other_mark = True
            if self._saw_other_mark and self._taken_as_grouped:
                raise AmbiguousNumber(*self._taken_as_grouped)
        value = parse_number(cell, self._mark)
        return None if value is None else (value * unit.factor, unit.base)


def unit_of(cell: str) -> str:
    return _split_unit(cell)[1].base


def _split_unit(cell: str) -> tuple[str, Unit]:
    cell = cell.strip()
    found = _UNIT_SUFFIX.search(cell)
    unit = found and parse_unit(" ".join(found[1].split()))
    return (cell[: found.start()], unit) if found and unit else (cell, PLAIN)


def _tidy(cell: str) -> str:
    text = cell.strip().removeprefix("'").removesuffix("%").rstrip().replace("\u2212", "-")
    return _SPACED_GROUPS.sub("", text)


def _own_mark(text: str) -> DecimalMark | None:
    if "." not in text and "," not in text:
        return None
    fitting = [mark for mark, form in _FORMS.items() if form.fullmatch(text)]
    return fitting[0] if len(fitting) == 1 else None
