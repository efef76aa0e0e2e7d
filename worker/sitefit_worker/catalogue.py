"""A site's datasets by name, each as its current snapshot and those that running jobs still hold."""

import logging
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

from sitefit_shared.errors import DataChanged, InvalidData, InvalidSetting, SitefitError, suggestion
from sitefit_shared.model.table import Table
from sitefit_worker.intake.origin import File, Origin, origin_of
from sitefit_worker.intake.reading import Reading
from sitefit_worker.source import Source
from sitefit_worker.sources.memory import MemorySource
lazy from sitefit_worker.sources.cluster import Cluster
lazy from sitefit_worker.sources.opening import describe, open_source

logger = logging.getLogger(__name__)

_NAMED = re.compile(r"([\w][\w .-]*)=(.+)", re.DOTALL)
_NOT_DATA = (".", "~$", "readme.")


class _Placement:
    """Where rows may be kept. The memory limit is shared by all datasets."""

    def __init__(self, memory_limit: int | None = None, cluster: Cluster | None = None) -> None:
        self.memory_limit, self.cluster = memory_limit, cluster
        self.resident_bytes: dict[str, int] = {}

    def open(self, name: str, origin: Origin) -> tuple[Source, Reading]:
        taken = sum(self.resident_bytes.copy().values())
        source, reading = open_source(origin, self.memory_limit, taken, self.cluster)
        self.resident_bytes[name] = 8 * source.rows * len(reading.columns) if source.resident else 0
        return source, reading


class _Given:
    """A dataset that was handed over as a table."""

    def __init__(self, table: Table) -> None:
        self._source = MemorySource(table)

    def current(self) -> Source:
        return self._source

    def held(self, fingerprint: str) -> Source | None:
        return None

    def keep_with(self, source: Source, companion: object) -> None:
        self._companion = companion

    def reading(self) -> Reading:
        return describe(self._source.resident)


class _Stored:
    """A dataset that is read from its origin, and again whenever that changes."""

    def __init__(self, name: str, origin: Origin, placement: _Placement) -> None:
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


class Catalogue:
    """Safe to share between threads. A slow read of one dataset holds up no other."""

    def __init__(
        self, datasets: Mapping[str, _Given | _Stored], folders: Sequence[Path], placement: _Placement
    ) -> None:
        self._named, self._folders, self._placement = datasets, folders, placement
        self._found: dict[str, _Stored] = {}
        self._lock = threading.Lock()

    @classmethod
    def from_tables(cls, tables: Mapping[str, Table]) -> Self:
        return cls({name: _Given(table) for name, table in tables.items()}, (), _Placement())

    @classmethod
    def from_specs(
        cls, specs: Sequence[str], *, memory_limit: int | None = None, dask: str | None = None
    ) -> Self:
        """Each spec is a file (the dataset `data`), a folder (a dataset per file) or `NAME=PATH`."""
        placement = _Placement(memory_limit, _cluster(dask) if dask else None)
        datasets: dict[str, _Stored] = {}
        folders = []
        for spec in specs:
            name, origin = _parse(spec)
            if isinstance(origin, File) and origin.path.is_dir():
                if name:
                    raise InvalidSetting(
                        f"'{origin.path}' is a folder. Give it without '{name}=', or name a file."
                    )
                folders.append(origin.path)
                continue
            name = name or "data"
            if name in datasets:
                raise InvalidSetting(f"Two datasets are called '{name}'. Give each as NAME=PATH.")
            datasets[name] = _Stored(name, origin, placement)
        return cls(datasets, folders, placement)

    def names(self) -> list[str]:
        return sorted(self._named.keys() | self._files().keys())

    def load(self) -> None:
        """Read every dataset now. One that cannot be read is logged, and fails only the jobs that need it."""
        for name in self.names():
            try:
                self.open(name)
            except SitefitError as error:
                logger.warning("Dataset '%s': %s", name, error.detail)

    def open(self, name: str, fingerprint: str | None = None) -> Source:
        """The current snapshot; or the one with a fingerprint, if it is current or a job still holds it."""
        if fingerprint is None:
            return self._dataset(name).current()
        known = self._named.get(name) or self._found.get(name)
        if known and (held := known.held(fingerprint)):
            return held
        with suppress(InvalidData):
            if (source := self._dataset(name).current()).fingerprint == fingerprint:
                return source
        raise DataChanged(f"Dataset '{name}' has changed since the job began. Submit the job again.")

    def keep_with(self, name: str, source: Source, companion: object) -> None:
        """Keep something alive for as long as a source is a dataset's current one, and no longer."""
        if known := self._named.get(name) or self._found.get(name):
            known.keep_with(source, companion)

    def reading(self, name: str) -> Reading:
        """How the current snapshot was read. It quotes rows' values, so it is for the steward alone."""
        return self._dataset(name).reading()

    def close(self) -> None:
        """Disconnect from the Dask cluster, if there is one."""
        if self._placement.cluster:
            self._placement.cluster.close()

    def _dataset(self, name: str) -> _Given | _Stored:
        if name in self._named:
            return self._named[name]
        match self._files().get(name, []):
            case []:
                raise InvalidData(f"There is no dataset '{name}'. {suggestion(name, self.names())}")
            case [file]:
                with self._lock:
                    if name not in self._found or self._found[name].origin != file:
                        self._found[name] = _Stored(name, file, self._placement)
                    return self._found[name]
            case files:
                labels = " and ".join(sorted(file.label for file in files))
                raise InvalidData(f"Dataset '{name}' could be {labels}. Rename or remove all but one.")

    def _files(self) -> dict[str, list[File]]:
        files: dict[str, list[File]] = {}
        for folder in self._folders:
            try:
                paths = list(folder.iterdir())
            except OSError as error:
                logger.warning("Cannot list the folder '%s'. %s.", folder, error.strerror)
                continue
            for file in map(File, paths):
                if file.format and not file.path.name.lower().startswith(_NOT_DATA) and file.path.is_file():
                    files.setdefault(file.stem, []).append(file)
        for name, dataset in self._found.copy().items():
            if name not in files:
                dataset.let_go_if_changed()
        return files


def _cluster(address: str) -> Cluster:
    try:
        return Cluster(address)
    except ImportError:
        raise InvalidSetting("A Dask cluster needs its client: pip install 'sitefit[dask]'.") from None


def _parse(spec: str) -> tuple[str | None, Origin]:
    if not spec:
        raise InvalidSetting("A data path is empty. Give a file, a folder or NAME=PATH.")
    named = _NAMED.fullmatch(spec)
    name, origin = (
        (named[1], origin_of(named[2])) if named and not _exists(Path(spec)) else (None, origin_of(spec))
    )
    if isinstance(origin, File) and not _exists(origin.path):
        if re.search(r":.*@|password", spec, re.IGNORECASE):
            raise InvalidSetting("A data path names no file. A database is given as NAME=postgresql://….")
        raise InvalidSetting(f"There is no file or folder '{origin.path}'.")
    return name, origin


def _exists(path: Path) -> bool:
    return path.is_file() or path.is_dir()
