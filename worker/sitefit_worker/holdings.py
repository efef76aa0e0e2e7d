"""The datasets that a site offers, and its answers about them before any model is fitted."""

import logging
import threading
from contextlib import suppress
from weakref import WeakValueDictionary

from sitefit_shared import limits
from sitefit_shared.errors import DataChanged, InvalidSetting, SitefitError
from sitefit_shared.model.expression import number_text
from sitefit_shared.model.levels import too_many_levels
from sitefit_shared.model.table import Text, Unreadable
from sitefit_shared.wire.messages import Describe, Described, Levels, Offer, Surveyed, release
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.coded import quoted_sides, require_distinct
from sitefit_worker.engine.snapshot import Snapshot
from sitefit_worker.policy.guard import Clearance, Guard

logger = logging.getLogger(__name__)


class Holdings:
    def __init__(self, catalogue: Catalogue, guard: Guard) -> None:
        self._catalogue, self._guard = catalogue, guard
        self._lock = threading.Lock()
        self._held: WeakValueDictionary[tuple[str, int], Snapshot] = WeakValueDictionary()

    def names(self) -> tuple[str, ...]:
        return tuple(filter(self._guard.policy.offers_dataset, self._catalogue.names()))

    def choose(self, dataset: str | None, offered: tuple[str, ...]) -> str | None:
        """The named dataset, or without a name the only one."""
        if dataset is None:
            return offered[0] if len(offered) == 1 else None
        return dataset if dataset in offered else None

    def snapshot(self, dataset: str, fingerprint: str | None = None) -> Snapshot:
        if fingerprint and dataset not in self.names():
            raise DataChanged(f"Dataset '{dataset}' is no longer on offer. Submit the job again.")
        source = self._catalogue.open(dataset, fingerprint)
        with self._lock:
            snapshot = self._held.get(key := (dataset, id(source)))
            if snapshot is None:
                self._held[key] = snapshot = self._guard.snapshot(dataset, source)
                self._catalogue.keep_with(dataset, source, snapshot)
            return snapshot

    def load(self) -> None:
        """Do now what the first job would wait for. A dataset that cannot be read is only logged."""
        for remark in self._guard.policy.oversights(columns_by_dataset(self._catalogue)):
            logger.warning(remark)
        if self._catalogue.names() and not self.names():
            raise InvalidSetting(
                "The policy's [columns] offers none of this site's datasets. Its keys are their names: "
                f"{', '.join(self._catalogue.names())}."
            )
        for name in self.names():
            try:
                _ = self.snapshot(name).gapless
            except SitefitError as error:
                logger.warning("Dataset '%s': %s", name, error.detail)

    def describe(self, request: Describe) -> Described:
        names = self.names()
        wanted = [name for name in names if request.dataset in (None, name)]
        if request.only_one and len(wanted) > 1:
            wanted = []
        return Described({name: self._offer(name) if name in wanted else Offer() for name in names})

    def _offer(self, dataset: str) -> Offer:
        try:
            snapshot = self.snapshot(dataset)
        except SitefitError as error:
            return Offer(error=error.detail)
        columns = snapshot.schema.columns
        return Offer(
            snapshot.source.rows if snapshot.admitted is None else int(snapshot.admitted.sum()),
            tuple(columns),
            tuple(name for name, column in columns.items() if isinstance(column, Text)),
            tuple(name for name, column in columns.items() if isinstance(column, Unreadable)),
        )


def columns_by_dataset(catalogue: Catalogue) -> dict[str, list[str]]:
    """Of the datasets that can be read."""
    found = {}
    for name in catalogue.names():
        with suppress(SitefitError):
            found[name] = list(catalogue.open(name).schema.columns)
    return found


def surveyed(clearance: Clearance, offered: tuple[str, ...], public_key: bytes) -> Surveyed:
    cohort, rules = clearance.cohort, clearance.rules
    for name, tally in cohort.levels.items():
        if len(tally.counts) > limits.LEVELS:
            raise too_many_levels(name)
    selection, levels = cohort.selection, {}
    codings = require_distinct(
        cohort, [*selection.factors, selection.cluster, *quoted_sides([selection.where])]
    )
    for name, tally in cohort.levels.items():
        written = codings[name].written if name in codings else ()
        in_use = sorted(code for code in written if number_text(float(code)) in tally.counts)
        levels[name] = Levels(tally.kind, tuple(sorted(tally.counts)), tuple(in_use))
    return Surveyed(
        release(),
        offered,
        cohort.snapshot.dataset,
        cohort.snapshot.source.fingerprint,
        cohort.rows,
        cohort.dropped,
        levels,
        rules.widest(cohort.rows) if rules else limits.DESIGN_COLUMNS,
        public_key,
        cohort.unmatched(),
        clearance.model,
        cohort.snapshot.admitted is not None,
    )
