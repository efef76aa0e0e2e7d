"""A site's datasets by name: those that it was given, and the files in its folders."""

import logging
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from sitefit_shared.errors import DataChanged, InvalidData, InvalidSetting, suggestion
from sitefit_shared.model.table import Table
from sitefit_worker.intake.origin import File, Origin, origin_of
from sitefit_worker.intake.reading import Reading
from sitefit_worker.source import Source
from sitefit_worker.sources.datasets import Given, Placement, Stored
lazy from sitefit_worker.sources.cluster import Cluster

logger = logging.getLogger(__name__)

_NAMED = re.compile(r"([\w][\w .-]*)=(.+)", re.DOTALL)
_NOT_DATA = (".", "~$", "readme.")


class Catalogue:
    """Safe to share between threads. A slow read of one dataset holds up no other."""

    def __init__(
        self, datasets: Mapping[str, Given | Stored], folders: Sequence[Path], placement: Placement
    ) -> None:
        self._named, self._folders, self._placement = datasets, folders, placement
        self._found: dict[str, Stored] = {}
        self._lock = threading.Lock()

    @classmethod
    def from_tables(cls, tables: Mapping[str, Table]) -> Self:
        return cls({name: Given(table) for name, table in tables.items()}, (), Placement())

    @classmethod
    def from_specs(
        cls, specs: Sequence[str], *, memory_limit: int | None = None, dask: str | None = None
    ) -> Self:
        """Each spec is a file (the dataset `data`), a folder (a dataset per file) or `NAME=PATH`."""
        placement = Placement(memory_limit, _cluster(dask) if dask else None)
        datasets: dict[str, Stored] = {}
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
            datasets[name] = Stored(name, origin, placement)
        return cls(datasets, folders, placement)

    def names(self) -> list[str]:
        return sorted(self._named.keys() | self._files().keys())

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

    def _dataset(self, name: str) -> Given | Stored:
        if name in self._named:
            return self._named[name]
        match self._files().get(name, []):
            case []:
                raise InvalidData(f"There is no dataset '{name}'. {suggestion(name, self.names())}")
            case [file]:
                with self._lock:
                    if name not in self._found or self._found[name].origin != file:
                        self._found[name] = Stored(name, file, self._placement)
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
