"""Choose the reader for a dataset."""

from sitefit_shared.errors import InvalidData
from sitefit_worker.intake.guarded import reading_from
from sitefit_worker.intake.origin import FORMATS, Database, Origin
from sitefit_worker.intake.reading import Loaded
lazy from sitefit_worker.intake.delimited import load_delimited
lazy from sitefit_worker.intake.excel import load_excel
lazy from sitefit_worker.intake.labelled import load_labelled
lazy from sitefit_worker.intake.parquet import load_parquet
lazy from sitefit_worker.intake.postgres import load_postgres


def load(origin: Origin, memory_limit: int | None = None) -> Loaded:
    if isinstance(origin, Database):
        return _load_database(origin, memory_limit)
    with reading_from(origin):
        if origin.path.is_dir():
            raise InvalidData("It is a folder. Name a file in it.")
        if origin.format is None:
            raise InvalidData(f"Its name must end in one of {', '.join(FORMATS)}.")
        if not origin.stamp().size:
            raise InvalidData("It is empty.")
        if origin.format == "delimited text":
            return load_delimited(origin, memory_limit)
        if origin.path.suffix.lower() == ".gz":
            raise InvalidData("Only text files can be read gzipped. Unpack it first.")
        if origin.format == "Parquet":
            return load_parquet(origin.path)
        if origin.format == "Excel":
            return load_excel(origin.path, origin.sheet, memory_limit)
        return load_labelled(origin.path, origin.format, memory_limit)


def _load_database(database: Database, memory_limit: int | None) -> Loaded:
    try:
        return load_postgres(database, memory_limit)
    except ImportError:
        problem = "Install the driver with: pip install 'sitefit[postgres]'."
    except InvalidData as error:
        problem = error.detail
    raise InvalidData(f"Cannot read {database.label}. {problem}")
