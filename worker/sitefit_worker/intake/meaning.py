"""Decide what a column of text holds, from its distinct spellings and their counts."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sitefit_shared.model.table import Column, Numbers, Text, Unreadable
from sitefit_worker.intake import cells, codes
from sitefit_worker.intake.reading import ColumnReading, Doubt, Locate
from sitefit_worker.intake.spellings import Spellings

type Declared = Literal["text", "factor", "dates"]
"""What a file's own types say of a column. Mere text may yet turn out to be numbers."""

_SHORT_CODE = re.compile(r"[a-z]{1,2}\d?|(?:([a-z])[/|]?\1 ?)+")
_CASELESS_ANSWERS = ({"m", "f", "u"}, {"m", "w", "d"}, {"y", "n", "u"}, {"t", "f"})
_CASELESS_WORDS = frozenset({"no", "ja", "si", "ok"})
_FEW_AMOUNTS = 10  # Up to this many values such as "10 mg" are a factor's levels.


@dataclass(frozen=True, slots=True)
class Meaning:
    """`key` has an entry for each spelling, and a last one for null."""

    key: Column
    reading: ColumnReading

    def column(self, positions: NDArray[np.int32]) -> Column:
        match self.key:
            case Numbers(values):
                return replace(self.key, values=values.take(positions))
            case Text(levels):
                return replace(self.key, codes=levels.take(positions))
        return self.key


@dataclass(frozen=True, slots=True)
class Notation:
    """What the rest of a file says of its decimal mark."""

    mark: str | None = None
    separator: str | None = None


def unreadable(name: str, doubt: Doubt) -> Meaning:
    return Meaning(Unreadable(doubt.message), ColumnReading(name, "unreadable", doubt=doubt))


def interpret(
    name: str, spellings: Spellings, locate: Locate, notation: Notation, declared: Declared
) -> Meaning:
    return _Interpreter(name, spellings, locate).meaning(notation, declared)


class _Interpreter:
    def __init__(self, name: str, spellings: Spellings, locate: Locate) -> None:
        self.name, self.spellings, self.locate = name, spellings, locate
        self.cells = [cells.tidy(cell) for cell in spellings.positions]

    def meaning(self, notation: Notation, declared: Declared) -> Meaning:
        if declared == "factor":
            return self._text(None)
        if declared == "dates" and self.cells:
            return self._text(self._dates(0))
        shown = cells.marks_shown(self.cells)
        mark = next(iter(shown)) if len(shown) == 1 else notation.mark
        values = [cells.number(cell, mark or ".") for cell in self.cells]
        words = [position for position, value in enumerate(values) if value is None]
        if len(shown) == 2 and not any(cells.is_word(self.cells[position]) for position in words):
            problem = "mixes decimal points and decimal commas"
            return unreadable(self.name, self._doubt(words[0], problem, "Use one of them throughout."))
        key = np.array([*values, None], np.float64)
        if words:
            return self._text(self._suspicion(words, np.flatnonzero(~np.isnan(key))))
        if mark is None and (position := self._ambiguous(notation.separator)) is not None:
            problem = "has a mark that could set off either decimals or thousands"
            way_out = "Save it without thousands separators, comma-separated and with decimal points."
            return unreadable(self.name, self._doubt(position, problem, way_out))
        coding = codes.of_text(self.name, pl.Series(self.cells, dtype=pl.String), mark or ".", self._place)
        if coding.too_long:
            way_out = f"Write C({self.name}) to use it as a factor, or store it in larger units."
            return self._text(self._doubt(0, "holds codes that are too long to be numbers", way_out))
        reading = ColumnReading(self.name, "numbers", self._missing(~np.isnan(key)))
        return Meaning(codes.Numerals.known(key, coding), reading)

    def _ambiguous(self, separator: str | None) -> int | None:
        """The first cell like 1,234 or 1.234, in a column and a file that settle nothing."""
        # Semicolons come from places that write 1.234 for a thousand. Tabs come from everywhere, and are
        # suspect only where such cells stand beside whole numbers.
        suspect_points = separator == ";" or (
            separator not in (",", None) and any(cell.isdigit() and cell != "0" for cell in self.cells)
        )
        for position, cell in enumerate(self.cells):
            if ("," in cell or (suspect_points and "." in cell)) and cells.is_number(cell):
                return position
        return None

    def _suspicion(self, words: list[int], numbers: NDArray[np.intp]) -> Doubt | None:
        """Why a column that has words may still not be a factor."""
        counts, sample = self.spellings.counts, words[:200]
        if errors := [position for position in sample if cells.is_error(self.cells[position])]:
            return self._doubt(
                errors[0], "holds a spreadsheet's error", "Mend the formula, or empty such cells."
            )
        if len(numbers) and all(cells.has_accountants_minus(self.cells[position]) for position in sample):
            problem = "holds numbers in brackets or before a dash, which may or may not be negative"
            way_out = f"Put any minus first, or write C({self.name}) to use it as a factor."
            return self._doubt(words[0], problem, way_out)
        if counts[numbers].sum() >= counts[words].sum() or len(numbers) > max(len(words), 2):
            way_out = f"Correct or empty such cells, or write C({self.name}) to use it as a factor."
            return self._doubt(words[0], "holds numbers, but also text", way_out)
        dates = [position for position in sample if cells.is_date(self.cells[position])]
        if 2 * len(dates) > len(sample):
            return self._dates(dates[0])
        amounts = [position for position in sample if cells.is_amount(self.cells[position])]
        if 2 * len(amounts) > len(sample) and len(amounts) + len(numbers) > _FEW_AMOUNTS:
            way_out = f"Keep only the numbers, or write C({self.name}) to use it as a factor."
            return self._doubt(amounts[0], "holds numbers with units or signs attached", way_out)
        return None

    def _dates(self, position: int) -> Doubt:
        way_out = (
            f"Store a number, such as days since a start, or write C({self.name}) to use it as a factor."
        )
        return self._doubt(position, "holds dates or times", way_out)

    def _text(self, doubt: Doubt | None) -> Meaning:
        level_of = ["" if cell in cells.MISSING else cell for cell in self.cells]
        keys = list(map(str.casefold, level_of))
        uses = Counter(keys)
        del uses[""]
        groups: dict[str, list[int]] = {key: [] for key, count in uses.items() if count > 1}
        for position, key in enumerate(keys if groups else ()):
            if key in groups:
                groups[key].append(position)
        notes = []
        for key, members in groups.items():
            others = [position for position in members if level_of[position] != level_of[members[0]]]
            if not others:
                continue
            if _case_may_matter(key, uses.keys()):
                problem = "has short codes that differ only in letter case"
                way_out = "Spell them alike if they mean the same, or give them distinct names if not."
                return unreadable(self.name, self._doubt(others[0], problem, way_out))
            totals = dict.fromkeys(sorted(level_of[position] for position in members), 0)
            for position in members:
                totals[level_of[position]] += int(self.spellings.counts[position])
            level = max(totals, key=totals.__getitem__)
            notes.append(f"Read {', '.join(repr(s) for s in totals if s != level)} as {level!r}.")
            for position in members:
                level_of[position] = level
        levels = tuple(sorted(filter(None, dict.fromkeys(level_of))))
        code_of = {level: code for code, level in enumerate(levels)}
        lookup = np.array([*(code_of.get(level, -1) for level in level_of), -1], np.int32)
        reading = ColumnReading(
            self.name, "text", self._missing(lookup >= 0), len(levels), doubt, tuple(notes[:20])
        )
        return Meaning(Text(lookup, levels, doubt.message if doubt else None), reading)

    def _missing(self, present: NDArray[np.bool_]) -> int:
        return self.spellings.rows - int(self.spellings.counts[present[:-1]].sum())

    def _place(self, position: int) -> str:
        return self.locate(int(self.spellings.first_rows[position]))

    def _doubt(self, position: int, problem: str, way_out: str) -> Doubt:
        message = f"Column '{self.name}' {problem}, first at {self._place(position)}. {way_out}"
        return Doubt(message, self.cells[position])


def _case_may_matter(key: str, keys: Set[str]) -> bool:
    return (
        _SHORT_CODE.fullmatch(key) is not None
        and key not in _CASELESS_WORDS
        and not any(len(keys) > 1 and keys <= answers for answers in _CASELESS_ANSWERS)
    )
