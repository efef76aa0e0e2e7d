"""Read the files of Stata, SPSS and SAS."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import pyreadstat

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.table import Text, spelling_key
from sitefit_worker.intake import cells, columns, limits
from sitefit_worker.intake.columns import spelled
from sitefit_worker.intake.reading import Doubt, Loaded

_READERS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        "Stata": pyreadstat.read_dta,
        "SPSS": pyreadstat.read_sav,
        "SAS": pyreadstat.read_sas7bdat,
        "SAS transport": pyreadstat.read_xport,
    }
)
_XPORT_RECORD_BYTES = 80
_NO_ANSWER = re.compile(
    r"refus|missing|unknown|n.t know|not (know|appl|ask|ans|stat|meas|record|avail)|no (ans|resp|data)|inappl"
    r"|^(n/?a|dk|iap)$",
    re.IGNORECASE,
)
_SENTINEL = re.compile(r"9+[6-9]?|8{2,}|7{2,}")


def load_labelled(path: Path, format: str, memory_limit: int | None) -> Loaded:
    read, size = _READERS[format], path.stat().st_size
    if format == "SAS transport" and size % _XPORT_RECORD_BYTES:
        raise EOFError
    try:
        _, promised = read(str(path), metadataonly=True, output_format="dict")
        limits.check_columns(promised.number_columns)
        needed = 8 * (promised.number_rows or 0) * promised.number_columns
        limits.check_unpacked(needed, size)
        limits.check_memory(2 * max(needed, size), memory_limit)
        frame, metadata = read(str(path), output_format="polars")
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
        LookupError,
        TypeError,
    ):
        raise InvalidData(
            f"It is damaged, only partly written, or not a {format} file. Export it again."
        ) from None
    reads = (
        _column(name, series, metadata.variable_value_labels.get(series.name, {}))
        for name, series in zip(columns.tidy_names(frame.columns), frame, strict=True)
    )
    return columns.assemble(format, frame.height, reads)


def _column(name: str, series: pl.Series, labels: Mapping[object, str]) -> columns.Read:
    """A column is a factor if every value in it has a label, as in R's foreign package."""
    if not labels:
        return columns.from_series(name, series)
    values = [value for value in series.drop_nulls().unique().sort() if value == value and value != ""]
    labelled = [value for value in values if value in labels]
    if not labelled:
        return columns.from_series(name, series)
    if len(labelled) < len(values):
        return _partly_labelled(name, series, values, labels)
    uses = Counter(spelling_key(labels[value]) for value in values)
    levels = [
        f"{labels[value]} ({spelled(value)})"
        if uses[spelling_key(labels[value])] > 1 or cells.tidy(labels[value]) in cells.MISSING
        else labels[value]
        for value in values
    ]
    factor = series.replace_strict(values, levels, default=None, return_dtype=pl.String)
    column, reading = columns.from_series(name, factor.cast(pl.Categorical))
    return column, replace(reading, notes=(*reading.notes, "Read by its value labels."))


def _partly_labelled(
    name: str, series: pl.Series, values: Sequence[Any], labels: Mapping[object, str]
) -> columns.Read:
    """Labels on the ends of a scale change nothing, but 99 for "refused" must not pass for an age."""
    if not series.dtype.is_numeric():
        return columns.from_series(name, series)
    plain = [value for value in values if value not in labels]
    suspects = [
        f"{spelled(value)} ({labels[value]})"
        for value in values
        if value in labels
        and (
            _NO_ANSWER.search(labels[value])
            or (value < 0 <= plain[0] and -value not in labels)
            or (value > plain[-1] + 1 and _SENTINEL.fullmatch(spelled(value)))
        )
    ]
    if not suspects:
        return columns.from_series(name, series)
    message = (
        f"Column '{name}' holds numbers, but also labelled codes that seem to mean no answer. Declare them "
        f"missing in the file, remove their labels if they are data, or write C({name}) for a factor."
    )
    written = series.replace_strict(values, list(map(spelled, values)), default=None, return_dtype=pl.String)
    column, reading = columns.from_series(name, written.cast(pl.Categorical))
    assert isinstance(column, Text)
    return replace(column, doubt=message), replace(reading, doubt=Doubt(message, ", ".join(suspects)))
