"""The rule on differences: what a site has released is remembered, and each job is checked beside it."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sitefit_shared.errors import PolicyRefusal
from sitefit_shared.model.expression import Expression, call
from sitefit_shared.wire.census import ENOUGH
from sitefit_worker.engine.cohort import Cohort
from sitefit_worker.engine.snapshot import Snapshot
from sitefit_worker.policy.approvals import REMOVED_ROWS
from sitefit_worker.policy.difference.comparison import Comparison
from sitefit_worker.policy.difference.cuts import Cut, Cuts, in_words, read_by
from sitefit_worker.policy.difference.memory import RowMemory, Within
from sitefit_worker.policy.difference.placed import Placed
from sitefit_worker.policy.difference.span import Span
from sitefit_worker.policy.difference.universe import Universe
from sitefit_worker.policy.rules import Breach, Inspector
from sitefit_worker.policy.state import State
from sitefit_worker.source import Source

logger = logging.getLogger(__name__)


class Passed(NamedTuple):
    """A design that may go on. `doubt` is a breach that stands unless all sites' `census` clears it."""

    doubt: Breach | None = None
    census: Callable[[], Mapping[str, int]] = dict


class Releases:
    """Under one lock, so that two jobs a row apart cannot both pass before either is remembered."""

    def __init__(self, state: State, site: str) -> None:
        self._state, self._site, self._lock = state, site, threading.Lock()
        self._memories: dict[str, RowMemory] = {}
        self._placed: WeakKeyDictionary[Snapshot, Placed] = WeakKeyDictionary()

    def admit(self, dataset: str, source: Source, offered: Sequence[str], together: int) -> Snapshot:
        with self._lock:
            if dataset not in self._memories:
                self._memories[dataset] = RowMemory(self._state, dataset)
            places, admitted = Universe(self._state, dataset).admit(source, together)
            if admitted is not None:
                logger.warning("Dataset '%s': its few new rows are held back until more arrive.", dataset)
            self._placed[snapshot := Snapshot(dataset, source, offered, admitted)] = Placed(
                source.rows, places, self._site
            )
        return snapshot

    def check(
        self, cohort: Cohort, cuts: Cuts, inspector: Inspector | None, remember: bool, masked: bool = False
    ) -> Passed:
        """Without an `inspector` anything passes. `masked` says that only totals over sites will be seen."""
        placed, own, where = self._placed[cohort.snapshot], cohort.naming.in_own_names, _filter_of(cohort)
        sets: dict[Expression | None, bytes] = {None: placed.row_set(cohort.used)}
        sets |= {each: placed.row_set(cohort.where(each)) for each in cuts.conditions}
        filters = {
            rows: own(where if condition is None else call("&", where, condition))
            for condition, rows in reversed(sets.items())
        }
        within = dict.fromkeys((cut, sets[condition]) for cut, condition in cuts.within)
        memory = self._memories[cohort.snapshot.dataset]

        def census() -> dict[str, int]:
            with self._lock:
                return Comparison(cohort, placed, memory.sets, filters, memory.within, ENOUGH).census(within)

        with self._lock:
            # A set from format 1 learns its filter here, or its missing values would pass for a choice.
            new = {rows: each for rows, each in filters.items() if memory.sets.get(rows) is None}
            unseen = [each for each in within if not memory.within.get(each)]
            split: Within = []
            if inspector and (new or unseen):
                _check_sets(memory.span, list(new), placed, inspector)
                few, checked = inspector.rules.difference, _unwaived(unseen, inspector)
                comparison = Comparison(
                    cohort, placed, memory.sets, new, _unwaived(memory.within, inspector), few
                )
                if cut := comparison.offender(checked, {cut for cut, _ in within}):
                    raise _singling_out(cut)
                if (split := comparison.split(checked)) and not (masked and few <= ENOUGH):
                    raise _singling_out(next(cut for cut, _ in split))
            changes = {
                each: each not in split for each in unseen if each not in split or each not in memory.within
            }
            if remember and (new or changes):
                memory.remember(new, changes)
        return Passed(next((_singling_out(cut) for cut, _ in split), None), census)


def _filter_of(cohort: Cohort) -> Expression:
    """How the analyst chose the rows. Weights that are either zero or one other value choose them too."""
    where, weights = cohort.selection.where, cohort.selection.weights
    if weights is not None and cohort.used is not None:
        found = cohort.profile([weights])
        if found.low[0] == found.high[0]:
            return call("!=", weights, 0.0) if where is None else call("&", where, call("!=", weights, 0.0))
    return 1.0 if where is None else where


def _singling_out(cut: Cut) -> Breach:
    return Breach(
        "difference",
        f"beside other jobs, {in_words(cut)} would single out a few rows. Use the same filters and "
        "cut-offs as before, or clearly different ones",
    )


def _check_sets(old: Span, new: list[bytes], placed: Placed, inspector: Inspector) -> None:
    if not old.singles_out(new, inspector.rules):
        return
    if old.among(placed.row_set(None)).singles_out(new, inspector.rules):
        raise Breach(
            "difference",
            "beside earlier jobs, its rows or its indicators would single out a few. Use the same "
            "rows and cut-offs as before ('complete_on' helps), or clearly different ones",
        )
    if not inspector.is_waived("difference", [REMOVED_ROWS]):
        raise PolicyRefusal(
            "The rule 'difference' refuses this model: a few of the site's rows were removed or "
            "corrected since an earlier job, and the two would show them. The steward can accept "
            "that with `sitefit worker approve --removed-rows`."
        )


def _unwaived(within: Within, inspector: Inspector) -> Within:
    """A steward who allows a column's small levels allows its small differences too."""
    if not inspector.waivers:
        return within
    return [(cut, rows) for cut, rows in within if not inspector.is_waived("small_cells", read_by(cut))]
