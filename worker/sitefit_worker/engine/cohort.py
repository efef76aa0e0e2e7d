"""The rows that a selection uses, with the counts of its levels."""

import hashlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sitefit_shared import limits
from sitefit_shared.arrays import Flags
from sitefit_shared.errors import InvalidData, InvalidValues
from sitefit_shared.model import functions
from sitefit_shared.model.expression import SITE, Call, Expression, Quoted, columns_in, label, parts
from sitefit_shared.model.table import Table, Text, spelling_key
from sitefit_shared.wire.messages import Selection
from sitefit_worker.engine import profile
from sitefit_worker.engine.profile import Profile
from sitefit_worker.engine.snapshot import Naming, Snapshot

type Bits = NDArray[np.uint8]


@dataclass(frozen=True)
class Tally:
    expression: Expression
    kind: Literal["number", "text", "mixed"]
    counts: Counter[str]


@dataclass(frozen=True)
class Cohort:
    """`used` has a bit for each of the snapshot's rows, or is None if all are used.

    `conditions` are the parts of `where`, and `sifted` their profile on the `complete` rows that it sifts.
    """

    snapshot: Snapshot
    selection: Selection
    naming: Naming
    used: Bits | None
    rows: int
    dropped: int
    levels: Mapping[str, Tally]
    conditions: Sequence[Expression]
    sifted: Profile
    complete: int

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(b"" if self.used is None else self.used.data).digest()

    @cached_property
    def schema(self) -> Table:
        """Under the job's names."""
        return self.naming.apply(self.snapshot.schema)

    def profile(self, expressions: Sequence[Expression]) -> Profile:
        """On the rows in use. A missing value, which only `is.na` lets through, counts as zero."""
        return self.loaded(expressions) or reduce(
            Profile.merge, self.map(partial(_profile_part, expressions), expressions)
        )

    def loaded(self, expressions: Sequence[Expression | None]) -> Profile | None:
        """The profile made when the snapshot was loaded, if that holds them all. None stands for ones."""
        own, gapless = self.naming.own, self.snapshot.gapless
        names = [
            each if each is None else own.get(each, "") if isinstance(each, str) else ""
            for each in expressions
        ]
        if self.used is not None or not all(name is None or name in gapless for name in names):
            return None
        return self.snapshot.profile(names)

    def where(self, condition: Expression) -> Bits:
        """A bit for each of the snapshot's rows: whether it is in use and meets a condition."""
        return np.packbits(np.concatenate(list(self.map(partial(_meets, condition), [condition]))))

    def map[T](
        self,
        function: Callable[[Table, Flags | None], T],
        reading: Iterable[Expression | None] | None = None,
        only: Bits | None = None,
    ) -> Iterator[T]:
        """Apply `function(part, its rows in use)` to each part of the snapshot.

        `reading` narrows the columns to those of some expressions, and `only` narrows the rows.
        """
        naming = self.naming if reading is None else self.naming.only(reading)
        return self.snapshot.map(partial(_with_flags, function, self.used if only is None else only), naming)

    def unmatched(self) -> tuple[str, ...]:
        """The quoted levels in `where` that their column does not hold."""
        table, found = self.schema, []
        for part in self.conditions:
            if isinstance(part, Call) and part.function in ("==", "!=", "%in%"):
                texts = [text for side in part.arguments if (text := functions.text_of(side, table))]
                known = {spelling_key(level) for text in texts for level in text.levels}
                quoted = [each.text for each in parts(part) if isinstance(each, Quoted)]
                found += [text for text in quoted if texts and spelling_key(text) not in known]
        return tuple(found)


def numeric_parts(expressions: Iterable[Expression | None], table: Table) -> list[Expression]:
    """Every part of some expressions that is a number and differs between rows, innermost first."""
    found = dict.fromkeys([*parts(each) for each in expressions if each is not None])
    return [
        part
        for part in found
        if columns_in(part)
        and not (isinstance(part, Call) and part.function in ("(", "I", "c", ":"))
        and not functions.text_of(part, table)
    ]


def gather(snapshot: Snapshot, selection: Selection, site: str) -> Cohort:
    for expression in (selection.where, selection.weights, *selection.factors, *selection.filling):
        if expression is not None:
            functions.check(expression)
    naming = snapshot.naming(selection.columns(), site)
    schema = naming.apply(snapshot.schema)
    kinds: dict[Expression, Literal["number", "text", "mixed"]] = {}
    for name in selection.bare:
        if isinstance(column := schema.columns[name], Text):
            if column.doubt:
                raise InvalidData(column.doubt)
            kinds[name] = "text"
    for factor in selection.factors:
        text = functions.text_of(factor, schema)
        kinds[factor] = "number" if text is None else "mixed" if text.doubt else "text"
    conditions = numeric_parts([selection.where], schema)
    gaps = [
        name for name in selection.complete() if name != SITE and naming.own[name] not in snapshot.gapless
    ]

    sift = partial(_sift_part, selection, gaps, list(kinds), conditions, snapshot.admitted)
    used, dropped, complete, counts, profiles = zip(
        *snapshot.map(
            sift, naming.only([*gaps, *kinds, *selection.filling, selection.where, selection.weights])
        ),
        strict=True,
    )
    flags = np.concatenate(used)
    rows = int(np.count_nonzero(flags))
    levels = {
        label(expression): Tally(expression, kind, reduce(operator.add, tallies))
        for (expression, kind), *tallies in zip(kinds.items(), *counts, strict=True)
    }
    bits = None if rows == flags.size else np.packbits(flags)
    sifted = reduce(Profile.merge, profiles)
    return Cohort(
        snapshot, selection, naming, bits, rows, sum(dropped), levels, conditions, sifted, sum(complete)
    )


def _sift_part(
    selection: Selection,
    gaps: Sequence[str],
    factors: Sequence[Expression],
    conditions: Sequence[Expression],
    admitted: Flags | None,
    part: Table,
    start: int,
) -> tuple[Flags, int, int, list[Counter[str]], Profile]:
    wanted = np.ones(part.rows, bool) if admitted is None else admitted[start : start + part.rows].copy()
    complete = wanted.copy()
    for name in gaps:
        complete &= ~_missing(name, part)
    for expression in selection.filling:
        # Where no input is missing, a result that is not a number is a fault, which a later check names.
        lacking = np.any([_missing(name, part) for name in columns_in(expression)], axis=0)
        complete &= ~(lacking & np.isnan(functions.numbers(expression, part)))
    if selection.weights is not None:
        complete &= functions.numbers(selection.weights, part) != 0
    used = complete
    if selection.where is not None:
        verdict = functions.numbers(selection.where, part)
        if ((verdict != 0) & (verdict != 1) & ~np.isnan(verdict)).any():
            raise InvalidValues(
                f"'where' must be true or false on each row, as in {label(selection.where)} > 0."
            )
        wanted &= verdict != 0
        used = complete & (verdict == 1)
    counts = []
    for factor in factors:
        text = functions.categories(factor, part)
        tally = np.bincount((text.codes if used.all() else text.codes.compress(used)) + 1, minlength=1)
        if tally[0]:
            raise InvalidValues(f"{label(factor)} is not a number on some rows. Check its arithmetic.")
        # Past the limit, one level more than it is enough for the refusal.
        present = np.flatnonzero(tally)[: limits.LEVELS + 1]
        counts.append(
            Counter(
                dict(
                    zip(
                        (text.levels[code - 1] for code in present.tolist()),
                        tally[present].tolist(),
                        strict=True,
                    )
                )
            )
        )
    dropped = int(np.count_nonzero(wanted) - np.count_nonzero(used))
    return used, dropped, int(np.count_nonzero(complete)), counts, _profile_part(conditions, part, complete)


def _missing(name: str, part: Table) -> Flags:
    column = part.column(name)
    return column.codes < 0 if isinstance(column, Text) else np.isnan(column.values)


def _profile_part(expressions: Sequence[Expression], part: Table, used: Flags | None) -> Profile:
    """One expression at a time, so that a long formula never holds many columns at once."""
    profiles = []
    for expression in expressions:
        values = functions.numbers(expression, part)
        values = values if used is None or used.all() else values.compress(used)
        profiles.append(profile.of_matrix(values[None]))
        if np.isnan(profiles[-1].low[0]):
            profiles[-1] = profile.of_matrix(np.where(np.isnan(values), 0, values)[None])
    return profile.joined(profiles)


def _meets(condition: Expression, part: Table, used: Flags | None) -> Flags:
    met = functions.numbers(condition, part) == 1
    return met if used is None else met & used


def _with_flags[T](
    function: Callable[[Table, Flags | None], T], used: Bits | None, part: Table, start: int
) -> T:
    if used is None:
        return function(part, None)
    bits = np.unpackbits(used[start // 8 : (start + part.rows + 7) // 8])
    return function(part, bits[start % 8 :][: part.rows].view(bool))
