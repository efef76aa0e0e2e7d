"""Choose the kind of source for a dataset."""

from sitefit_shared.model.table import Numbers, Table, Text
from sitefit_worker.intake import limits, parquet
from sitefit_worker.intake.columns import from_numbers
from sitefit_worker.intake.formats import load
from sitefit_worker.intake.guarded import reading_from
from sitefit_worker.intake.origin import File, Origin
from sitefit_worker.intake.reading import ColumnReading, Doubt, Reading
from sitefit_worker.source import Source
from sitefit_worker.sources.memory import MemorySource
from sitefit_worker.sources.streamed import Runner, StreamedSource, run_here


def open_source(
    origin: Origin, memory_limit: int | None, taken: int, cluster: Runner | None
) -> tuple[Source, Reading]:
    """Parquet goes to the cluster if there is one, and is streamed if it does not fit. The rest is loaded.

    `taken` counts the bytes of the columns that other datasets already hold.
    """
    room = None if memory_limit is None else memory_limit - int(limits.ROOM_PER_BYTE * taken)
    if isinstance(origin, File) and origin.format == "Parquet" and (cluster or _is_too_large(origin, room)):
        source = StreamedSource(origin, memory_limit, cluster or run_here)
        return source, source.reading
    loaded = load(origin, room)
    return MemorySource(loaded.table), loaded.reading


def _is_too_large(file: File, memory_limit: int | None) -> bool:
    if memory_limit is None:
        return False
    with reading_from(file):
        rows, schema = parquet.shape(file.path)
    return not limits.fits(8 * rows * (len(schema) + 1), memory_limit)


def describe(table: Table) -> Reading:
    """The record of a table that came from no file."""
    readings = []
    for name, column in table.columns.items():
        match column:
            case Numbers():
                readings.append(from_numbers(name, column)[1])
            case Text(codes, levels, message):
                doubt = Doubt(name, message) if message else None
                readings.append(ColumnReading(name, "text", int((codes < 0).sum()), len(levels), doubt))
            case _:
                readings.append(ColumnReading(name, "unreadable", doubt=Doubt(name, column.reason)))
    return Reading("table in memory", table.rows, tuple(readings))
