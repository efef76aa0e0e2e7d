"""One dataset, as its current snapshot and those that running jobs still hold."""

import logging
import threading
from contextlib import suppress
from weakref import WeakValueDictionary

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.table import Table
from sitefit_worker.intake.origin import File, Origin
from sitefit_worker.intake.reading import Reading
from sitefit_worker.source import Source
from sitefit_worker.sources.memory import MemorySource
lazy from sitefit_worker.sources.cluster import Cluster
lazy from sitefit_worker.sources.opening import open_source

logger = logging.getLogger(__name__)


class Placement:
    """Where rows may be kept. The memory limit is shared by all datasets."""

    def __init__(self, memory_limit: int | None = None, cluster: Cluster | None = None) -> None:
        self.memory_limit, self.cluster = memory_limit, cluster
        self.resident_bytes: dict[str, int] = {}

    def open(self, name: str, origin: Origin) -> tuple[Source, Reading]:
        taken = sum(self.resident_bytes.copy().values())
        source, reading = open_source(origin, self.memory_limit, taken, self.cluster)
        self.resident_bytes[name] = 8 * source.rows * len(reading.columns) if source.resident else 0
        return source, reading


class Given:
    """A dataset that was handed over as a table."""

    def __init__(self, table: Table) -> None:
        self._source = MemorySource(table)
        self._companions: list[object] = []

    def current(self) -> Source:
        return self._source

    def held(self, fingerprint: str) -> Source | None:
        return None

    def keep_with(self, source: Source, companion: object) -> None:
        self._companions.append(companion)

    def reading(self) -> Reading:
        return Reading("table in memory", self._source.rows, ())


class Stored:
    """A dataset that is read from its origin, and again whenever that changes."""

    def __init__(self, name: str, origin: Origin, placement: Placement) -> None:
        self._name, self.origin, self._placement = name, origin, placement
        self._lock = threading.Lock()
        self._stamp: object = None
        self._outcome: tuple[Source, Reading] | str = ""
        self._companions: list[object] = []
        self._held: WeakValueDictionary[str, Source] = WeakValueDictionary()

    def current(self) -> Source:
        return self._refresh()[0]

    def held(self, fingerprint: str) -> Source | None:
        self.let_go_if_changed()
        return self._held.get(fingerprint)

    def keep_with(self, source: Source, companion: object) -> None:
        # Without the lock, so as not to wait for a read. One that starts meanwhile drops this very list.
        companions, outcome = self._companions, self._outcome
        if not isinstance(outcome, str) and outcome[0] is source:
            companions.append(companion)

    def let_go_if_changed(self) -> None:
        """Leave an outdated snapshot to the jobs that hold it. A read in progress has done so already."""
        if self._lock.acquire(blocking=False):
            try:
                with suppress(InvalidData):
                    if self.origin.stamp() == self._stamp:
                        return
                self._forget()
            finally:
                self._lock.release()

    def _forget(self) -> None:
        self._stamp, self._outcome, self._companions = None, "", []
        self._placement.resident_bytes.pop(self._name, None)

    def reading(self) -> Reading:
        return self._refresh()[1]

    def _refresh(self) -> tuple[Source, Reading]:
        with self._lock:
            stamp = self.origin.stamp()
            if stamp != self._stamp:
                # Let go of the old rows first: unless a job holds them, both need not fit in memory.
                self._forget()
                self._read(stamp)
            if isinstance(self._outcome, str):
                raise InvalidData(self._outcome)
            return self._outcome

    def _read(self, stamp: object) -> None:
        try:
            source, reading = self._placement.open(self._name, self.origin)
        except InvalidData as error:
            self._outcome = error.detail
            # A file stays bad until it changes, but a database may be back at any moment.
            if isinstance(self.origin, File):
                self._stamp = stamp
            return
        self._held[source.fingerprint] = source
        logger.info("Read the dataset '%s'.", self._name)
        self._stamp, self._outcome = stamp, (source, reading)
