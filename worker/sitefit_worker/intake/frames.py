"""Read data frames and mappings that are already in memory."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from sitefit_shared.errors import InvalidData
from sitefit_worker.intake import codes, columns
from sitefit_worker.intake.reading import Loaded


def load_frame(frame: Any) -> Loaded:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        frame = frame.to_dict()
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise InvalidData(
            f"A {type(frame).__name__} is not a table. Give a Polars or pandas frame, or a dict of columns."
        )
    items = list(frame.items())
    names = columns.tidy_names([str(name) for name, _ in items])
    series = [_series(name, values) for name, (_, values) in zip(names, items, strict=True)]
    for name, values in zip(names, series, strict=True):
        if len(values) != len(series[0]):
            raise InvalidData(f"Columns '{names[0]}' and '{name}' differ in length.")
    return columns.assemble(
        "data frame", len(series[0]) if series else 0, map(columns.from_series, names, series, strict=True)
    )


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "isna"):
        if str(values.dtype) == "category":
            return _from_objects(values.astype(object).to_numpy(na_value=None), factor=True)
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind != "O"
        values = values.to_numpy() if plain else values.to_numpy(dtype=object, na_value=None)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if (
        isinstance(values, (str, bytes, Mapping))
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise InvalidData(f"Column '{name}' must be a list or an array with one value for each row.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        # A copy, since a snapshot must not change when the caller's array does.
        return pl.Series(values.astype(values.dtype.name if values.dtype.kind in "iu" else np.float64))
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    return _from_objects(list(values), factor=False)


def _from_objects(values: Any, factor: bool) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if not factor and all(issubclass(kind, (Real, np.bool_)) for kind in kinds):
        numbers = np.array(values, np.float64)
        if not all(issubclass(kind, Integral) for kind in kinds) or not (np.abs(numbers) >= codes.LONG).any():
            return pl.Series(numbers)
    if any(issubclass(kind, (list, tuple, dict, set, bytes, np.ndarray)) for kind in kinds):
        return pl.Series([None] * len(values), dtype=pl.Object)
    text = pl.Series([None if value is None else columns.spelled(value) for value in values], dtype=pl.String)
    return text.cast(pl.Categorical) if factor else text
