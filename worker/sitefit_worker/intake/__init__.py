"""Turn files, database tables and data frames, as people keep them, into a `Table`."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from sitefit_shared.model.table import Table
from sitefit_worker.intake.origin import origin_of
lazy from sitefit_worker.intake.formats import load
lazy from sitefit_worker.intake.frames import load_frame

__all__ = ["read_table", "table_from_frame"]


def read_table(path: str | PathLike[str]) -> Table:
    """Read a file of any supported format, or a PostgreSQL URL."""
    return load(origin_of(fspath(path))).table


def table_from_frame(frame: Mapping[str, Any] | Any) -> Table:
    """Read a Polars or pandas frame, or a mapping of names to arrays or lists."""
    return load_frame(frame).table
