"""What one cell of text means: nothing, a number, or a word."""

import re
import unicodedata
from collections.abc import Iterable

# Not "Na", "Nan" or "None", which name things. Among numbers, though, any letter case of these is missing.
MISSING = frozenset(
    (
        "",
        "NA",
        "na",
        "N/A",
        "n/a",
        "N/a",
        "#N/A",
        "<NA>",
        "NULL",
        "null",
        "#NULL!",
        "\\N",
        "NaN",
        "nan",
        "?",
        ".",
    )
)
_MISSING_FOLDED = frozenset({word.casefold() for word in MISSING} | {"-nan", "n.a."})
_WORDS = frozendict(
    {"true": 1.0, "false": 0.0}
    | {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
    | dict.fromkeys(_MISSING_FOLDED, float("nan"))
)
_INVISIBLE = str.maketrans(dict.fromkeys("\ufeff\u200b\u200e\u200f\u2060"))
_PLAIN_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'"} | {chr(0xFEE0 + c): c for c in range(33, 127)})


def _grammar(point: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{thousands} '])(?:\d{{2,3}}(?P=gap))*\d{{3}}(?:[{point}]\d*)?"
    return re.compile(rf"[+-]?(?:(?:\d+(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?|{grouped})", re.ASCII)


_GRAMMARS = frozendict({".": _grammar(".", ","), ",": _grammar(",", ".")})
# Not the whole numbers that a float would round: they may be codes.
_PLAIN = re.compile(r"(?!-?(?:9\d{15}|\d{17,})$)[+-]?\d*+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_ERROR = re.compile(r"#[A-Z/0_]+[!?]|Err:\d{3}")
_ACCOUNTANTS_MINUS = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?(?!\d)|\d\d?:\d\d(?!\d)"
    r"|\d\d?[-. ]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-., ]*\d\d"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d\d?,? \d{4}",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-+(<>≤≥~]? ?[$€£¥]? ?-?\d[\d.,' ]*(?:[-)%$€£¥]|[^\W\d]{1,6}(?:/\w{1,4})?|°[CF]?)?")


def tidy(cell: str) -> str:
    """A cell without padding, invisible marks or runs of spaces, and with its accents composed."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    return " ".join(cell.split())


def number(cell: str, mark: str) -> float | None:
    """A tidy cell's value under a decimal mark: NaN if it is missing, None if it is a word."""
    if cell[:1].isalpha():
        return _WORDS.get(cell.casefold())
    if not cell.isascii():
        cell = cell.translate(_PLAIN_SIGNS)
    if not (match := _GRAMMARS[mark].fullmatch(cell)):
        return _WORDS.get(cell.casefold())
    return float((cell.replace(gap, "") if (gap := match["gap"]) else cell).replace(",", "."))


def value(cell: str) -> float | None:
    """A cell's value under either decimal mark, if it is a number."""
    return next(
        (found for mark in ".," if (found := number(cell, mark)) is not None and found == found), None
    )


def is_word(cell: str) -> bool:
    return number(cell, ".") is None and number(cell, ",") is None


def is_number(cell: str) -> bool:
    return value(cell) is not None


def is_plain(cell: str) -> bool:
    """Whether a tidy cell is missing, or looks like a number that needs no cleaning."""
    return cell in MISSING or _PLAIN.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    return _DATE.match(cell) is not None


def is_error(cell: str) -> bool:
    """Whether a cell is what a spreadsheet shows for a formula that failed, such as #REF!."""
    return _ERROR.fullmatch(cell) is not None


def has_accountants_minus(cell: str) -> bool:
    return _ACCOUNTANTS_MINUS.fullmatch(cell) is not None


def is_amount(cell: str) -> bool:
    """Whether a cell is a number, perhaps with a unit, a currency, a bound or an accountant's minus."""
    return len(cell) < 40 and _AMOUNT.fullmatch(cell) is not None


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that tidy cells prove: 0.5 and 1,234,567 a point, but 1,234 nothing."""
    marks: set[str] = set()
    for cell in cells:
        if "," in cell or ("." in cell and ("." not in marks or cell.count(".") > 1)):
            valid = [mark for mark in ".," if number(cell, mark) is not None]
            if len(valid) == 1:
                marks.add(valid[0])
    return marks


def mark_of(columns: Iterable[Iterable[str]]) -> set[str]:
    """The decimal marks that are proved by those columns that hold mostly numbers."""
    marks: set[str] = set()
    for column in columns:
        cells = [cell for cell in column if cell not in MISSING]
        # Once a point is proved, only a comma can add anything. That spares most of a wide file.
        if "." in marks and not any("," in cell for cell in cells):
            continue
        cells = [tidy(cell) for cell in cells]
        if 2 * sum(map(is_word, cells[:50])) < len(cells[:50]):
            marks |= marks_shown(cells)
    return marks
