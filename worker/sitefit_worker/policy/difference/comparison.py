"""Whether a job's cuts, beside those of one or two earlier jobs, would single out a few rows.

Whole sets are compared with all earlier ones together (see `span`). Levels are far more numerous, and
would soon span every row of a small site, so they are compared only in the ways that a few jobs allow.
Within a level, rows that differ only by missing values or by having arrived since are let through: no
analyst chooses them, and refusing them would stop many ordinary pairs of models on real data.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from itertools import compress
from typing import NamedTuple

import numpy as np

from sitefit_shared.arrays import Array, Flags, Indices
from sitefit_shared.errors import InvalidData
from sitefit_shared.model import functions
from sitefit_shared.model.expression import Expression, call
from sitefit_shared.model.table import Table, spelling_key
from sitefit_worker.engine.cohort import Cohort
from sitefit_worker.policy.difference.cells import Words, apart, size, values_of, words
from sitefit_worker.policy.difference.cuts import Celled, Cut, Kink, Knots, Levels, Steps, read_by
from sitefit_worker.policy.difference.memory import Sets, Within
from sitefit_worker.policy.difference.placed import Placed


class _Split(NamedTuple):
    """Each cell's rows that differ between some `sets`, and whether they are a chosen few."""

    sets: list[bytes]
    counts: Indices
    few: Flags


class Comparison:
    """Of `new` sets with the `old` ones and the `earlier` cuts. `few` is the least difference allowed."""

    def __init__(
        self, cohort: Cohort, placed: Placed, old: Sets, new: Sets, earlier: Within, few: int
    ) -> None:
        self._cohort, self._snapshot, self._placed = cohort, cohort.snapshot, placed
        self._old, self._new, self._few = old, new, few
        self._by_cut: dict[Cut, list[bytes]] = defaultdict(list)
        self._by_set: dict[bytes, list[Cut]] = defaultdict(list)
        for cut, rows in earlier:
            self._by_cut[cut].append(rows)
            self._by_set[rows].append(cut)
        self._met: dict[bytes, Words] = {}

    def offender(self, within: Within, present: set[Cut]) -> Cut | None:
        """The first cut by which the new sets, or new cuts `within` sets, would single out a few.

        `present` holds all of the job's cuts, new or not. The rule on leverage has compared those.
        """
        for cut, check in self._checks(within, present):
            # An earlier job may have read a column that has since gone, or changed its kind.
            with suppress(InvalidData):
                if check():
                    return cut
        return None

    def split(self, within: Within) -> Within:
        """The cuts of which some cell differs by a few rows from the same cell under an earlier filter."""
        return [
            (cut, rows) for cut, rows in within if any(each.few.any() for each in self._splits(cut, rows))
        ]

    def census(self, within: Within) -> dict[str, int]:
        """By how many rows each such cell differs, under a name that is the same at every site."""
        least: dict[str, Indices] = {}
        few: dict[str, Flags] = {}
        names: dict[str, list[str]] = {}
        for cut, rows in within:
            if not isinstance(cut, Levels | Kink):
                continue
            cells = cache(partial(self._placed.names, self._snapshot, cut))
            for sets, counts, flags in self._splits(cut, rows):
                conditions = sorted(spelling_key(repr(self._filter(each))) for each in sets)
                filters = spelling_key(f"{cut} {conditions}")
                # Jobs with one filter can differ in their missing values, so take the closest.
                least[filters] = np.minimum(counts, least.get(filters, counts))
                few[filters], names[filters] = flags | few.get(filters, flags), cells()
        return {
            f"{filters} {name}": count
            for filters in least
            for name, count in zip(
                names[filters], np.maximum(least[filters], few[filters]).tolist(), strict=True
            )
            if count
        }

    def _checks(self, within: Within, present: set[Cut]) -> Iterator[tuple[Cut, partial[bool]]]:
        for rows, cuts in self._by_set.items():
            inside = self._inside(self._new, rows)
            for cut in cuts:
                if inside and isinstance(cut, Levels | Kink):
                    yield cut, partial(self._near_levels, cut, rows, inside)
        subsets = {rows: self._inside(self._old, rows) for rows in {rows for _, rows in within}}
        others = {rows: [cut for cut in self._by_set.get(rows, ()) if cut not in present] for rows in subsets}
        for cut, rows in within:
            match cut:
                case Levels() | Kink():
                    if isinstance(cut, Kink):
                        yield cut, partial(self._has_a_small_side, cut, rows)
                    if subsets[rows]:
                        yield cut, partial(self._near_levels, cut, rows, subsets[rows])
                    for other in others[rows]:
                        if isinstance(other, Levels | Kink):
                            yield cut, partial(self._near_cells, cut, other, rows)
                case Steps(inner):
                    kin = [each.inner for each in self._kin(cut, rows)]
                    for expression in (inner, *(call("floor", each) for each in kin)):
                        yield cut, partial(self._near_values, call("floor", inner), expression)
                case Knots():
                    yield cut, partial(self._crowded_knots, cut, rows)

    def _are_few(self, counts: Indices | int) -> Flags:
        return np.asarray((counts > 0) & (counts < self._few))

    def _kin[T: Cut](self, cut: T, rows: bytes) -> list[T]:
        """The earlier cuts of its kind, on the same rows and columns."""
        earlier = self._by_set.get(rows, ())
        return [each for each in earlier if isinstance(each, type(cut)) and read_by(each) == read_by(cut)]

    def _stack(self, sets: Iterable[bytes]) -> Words:
        return np.array([*map(self._placed.own, sets)])

    def _filter(self, rows: bytes) -> Expression | None:
        return self._new[rows] if rows in self._new else self._old[rows]

    def _chosen_otherwise(self, sets: Iterable[bytes], rows: bytes) -> list[bytes]:
        condition = self._filter(rows)
        return [each for each in sets if condition is None or self._filter(each) != condition]

    def _chosen(self, rows: bytes) -> Words:
        """The rows that meet a set's filter now, whether or not they have the values that its job needed."""
        if rows not in self._met:
            self._met[rows] = self._placed.own(rows)
            with suppress(InvalidData):
                if (condition := self._filter(rows)) is not None:
                    met = values_of(self._snapshot, condition, self._placed.site) == 1
                    self._met[rows] = words(np.packbits(met).tobytes(), met.size)
        return self._met[rows]

    def _inside(self, sets: Sets, rows: bytes) -> list[bytes]:
        """Those of `sets` that have another filter than `rows`, and but for a few rows are a part of it."""
        if not (others := self._chosen_otherwise(sets, rows)):
            return []
        whole, own = self._placed.own(rows), self._stack(others)
        shared = size(own & whole)
        inside = (size(own) - shared < self._few) & (np.minimum(shared, size(whole) - shared) >= self._few)
        return list(compress(others, inside))

    def _near_levels(self, levels: Celled, rows: bytes, sets: list[bytes]) -> bool:
        """Whether one of `sets` is nearly a union of some cells."""
        cells = self._placed.cells(self._snapshot, levels.factors)

        def distances(sets: Words, whole: Words, sizes: Indices) -> Indices:
            counts = cells.counts(sets & whole)
            return np.minimum(counts, sizes - counts).sum(axis=1) + size(sets & ~whole)

        sizes = self._placed.sizes(self._snapshot, levels, rows)
        near = self._are_few(distances(self._stack(sets), self._placed.own(rows), sizes))
        for each in compress(sets, near):
            whole = self._chosen(rows)
            if distances(self._chosen(each)[None], whole, cells.counts(whole[None])):
                return True
        return False

    def _splits(self, levels: Cut, rows: bytes) -> Iterator[_Split]:
        """The same cells under each other filter, and under each two that nearly add up to this one."""
        earlier = self._chosen_otherwise(self._by_cut.get(levels, ()), rows)
        if not earlier or not isinstance(levels, Levels | Kink):
            return
        own, old = self._placed.own(rows), self._stack(earlier)
        groups, sizes, shared = [[rows, each] for each in earlier], size(old), size(old & own)
        # If two sets are disjoint, or one holds the other, the sums over their difference are known too.
        for first in np.flatnonzero((shared == 0) | (shared == np.minimum(sizes, size(own)))):
            known = old[first] ^ own
            near = 4 * size(old ^ known) < np.minimum(sizes, size(known))
            groups += [[rows, earlier[first], second] for second in compress(earlier, near)]
        cells = self._placed.cells(self._snapshot, levels.factors)
        differences: Words = np.array([np.bitwise_xor.reduce(self._stack(group)) for group in groups])
        for group, difference, counts in zip(groups, differences, cells.counts(differences), strict=True):
            if (few := self._are_few(counts)).any():
                chosen: Words = np.bitwise_xor.reduce([*map(self._chosen, group)])
                few &= cells.counts((difference & chosen)[None])[0] > 0
            yield _Split(group, counts, few)

    def _has_a_small_side(self, kink: Kink, rows: bytes) -> bool:
        """Beside the plain column, a kink shows the rows on either side of it."""
        return bool(self._are_few(self._placed.sizes(self._snapshot, kink, rows)).any())

    def _near_cells(self, a: Celled, b: Celled, rows: bytes) -> bool:
        first, second = sorted(
            (self._placed.sizes(self._snapshot, each, rows).tolist() for each in (a, b)), key=len
        )
        near = {count + step for count in first if count for step in range(1 - self._few, self._few)}
        if near.isdisjoint(second):
            return False
        one, other = (self._placed.cells(self._snapshot, each.factors) for each in (a, b))
        return bool(self._are_few(apart(one, other, self._placed.own(rows))).any())

    def _near_values(self, a: Expression, b: Expression) -> bool:
        return bool(self._are_few(sum(self._cohort.map(partial(_count_unequal, a, b), [a, b]))))

    def _crowded_knots(self, new: Knots, rows: bytes) -> bool:
        """A B-spline of degree d lies between d + 2 knots, whichever jobs those came from."""
        kin = [each for each in self._kin(new, rows) if each.inner == new.inner]
        knots, span = np.unique([*each.knots for each in (new, *kin)]), new.degree + 1
        if not kin or knots.size <= span:
            return False
        below, upto = reduce(np.add, self._cohort.map(partial(_count_below, new.inner, knots), [new.inner]))
        mine = np.convolve(np.isin(knots, new.knots), np.ones(span + 1), "valid") > 0
        return bool(self._are_few((below[span:] - upto[:-span])[mine]).any())


def _count_unequal(a: Expression, b: Expression, part: Table, used: Flags | None) -> int:
    unequal = np.abs(functions.numbers(a, part) - functions.numbers(b, part)) > 0
    return int(np.count_nonzero(unequal if used is None else unequal & used))


def _count_below(inner: Expression, knots: Array, part: Table, used: Flags | None) -> Indices:
    """The rows below each knot, and those up to it."""
    values = functions.numbers(inner, part)
    values = np.sort(values if used is None else values[used])
    return np.array([np.searchsorted(values, knots, "left"), np.searchsorted(values, knots, "right")])
