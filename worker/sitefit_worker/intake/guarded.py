"""Turn whatever goes wrong in reading a file into a message that names it, and holds no row's value."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import polars as pl

from sitefit_shared.errors import DataChanged, InvalidData
from sitefit_worker.intake.origin import File, Stamp

_DAMAGE = (
    OSError,
    EOFError,
    NotImplementedError,  # From a zip archive with a method of its own.
    zlib.error,
    zipfile.BadZipFile,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


@contextmanager
def reading_from(file: File) -> Iterator[None]:
    """What was read is refused if the file changed meanwhile."""
    before = file.stamp()
    problem = None
    try:
        yield
    except InvalidData as error:
        problem = error.detail
    except MemoryError:
        problem = "It does not fit in memory. Convert it to Parquet and set --memory-limit."
    except _DAMAGE as error:
        # A library's own words may quote a cell.
        strerror = getattr(error, "strerror", None)
        problem = f"{strerror}." if strerror else "It is damaged or only partly written. Export it again."
    if file.stamp() != before:
        problem = "It changed while it was being read. Try again once it is complete."
    if problem:
        raise InvalidData(f"Cannot read {file.label}. {problem}")


@contextmanager
def rereading(file: File, stamp: Stamp) -> Iterator[None]:
    """For a job that needs more of a file, as it was when it had this stamp."""
    require_unchanged(file, stamp)
    try:
        with reading_from(file):
            yield
    finally:
        require_unchanged(file, stamp)


def require_unchanged(file: File, stamp: Stamp) -> None:
    with suppress(InvalidData):
        if file.stamp().matches(stamp):
            return
    raise DataChanged(f"{file.label} was changed or removed during the job. Submit the job again.")
