"""Choose the kind of source for a dataset."""

from sitefit_worker.intake import limits, parquet
from sitefit_worker.intake.formats import load
from sitefit_worker.intake.guarded import reading_from
from sitefit_worker.intake.origin import File, Origin
from sitefit_worker.intake.reading import Reading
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
