"""What a finished job publishes, and what is kept beside it for predictions and tests."""

import base64
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, Field, computed_field, model_validator
lazy import numpy as np

from sitefit_coordinator.ledger import Communication
lazy from sitefit_shared.arrays import Array


class Coefficient(BaseModel, frozen=True):
    term: str
    estimate: float | None = Field(description="Null for a column that depends on earlier ones.")
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    conf_low: float | None = None
    conf_high: float | None = None
    debiased: float | None = Field(None, description="The centre of a debiased interval.")


class SiteRows(BaseModel, frozen=True):
    name: str
    rows_used: int
    rows_dropped: int = Field(description="Rows left out for a missing value or a weight of zero.")
    fingerprint: str = Field(description="Identifies the snapshot of the data that the job used.")
    version: str = Field(description="The release of Sitefit that the site ran.")


class Result(BaseModel, frozen=True):
    coefficients: list[Coefficient]
    n: int
    converged: bool
    fit: dict[str, int | float] = Field(description="The statistics that apply, defined as in R.")
    sites: list[SiteRows]
    masked: bool = Field(description="Whether only row counts and level names left a site unmasked.")
    communication: Communication
    notes: list[str]
    formula: str
    family: str
    link: str
    method: str
    confidence: float
    test: str = Field(description="The distribution behind p-values and intervals: 't' or 'z'.")
    version: str = Field(description="The release of Sitefit that the coordinator ran.")


class PathPoint(BaseModel, frozen=True):
    strength: float
    score: float = Field(description="The held-out loss, or BIC.")
    score_error: float | None
    coefficients: dict[str, float] = Field(description="Those that are not zero.")


class Covariance(BaseModel, frozen=True):
    """The covariance of the estimates of `terms`."""

    terms: list[str]
    packed: str = Field(exclude=True, repr=False)
    """Little-endian float64 in base64, row by row: the lower triangle, or all of a matrix that was given.

    As lists, a few hundred columns would take longer to store than to fit.
    """

    @classmethod
    def of(cls, terms: list[str], symmetric: Array) -> Self:
        return cls(terms=terms, packed=_pack(symmetric[np.tri(len(terms), dtype=bool)]))

    @model_validator(mode="before")
    @classmethod
    def _from_matrix(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "matrix" in fields:
            return fields | {"packed": _pack(fields["matrix"])}
        return fields

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def matrix(self) -> list[list[float]]:
        return self.array().tolist()

    def array(self) -> Array:
        size, numbers = len(self.terms), np.frombuffer(base64.b64decode(self.packed), "<f8")
        if numbers.size == size**2:
            return numbers.reshape(size, size).copy()
        matrix, lower = np.empty((size, size)), np.tri(size, dtype=bool)
        matrix[lower] = matrix.T[lower] = numbers
        return matrix


def _pack(numbers: Array | list[list[float]]) -> str:
    return base64.b64encode(np.asarray(numbers, "<f8").tobytes()).decode()


class Fitted(BaseModel, frozen=True):
    """All that a successful job leaves behind."""

    result: Result
    dataset: str
    design: dict[str, Any] = Field(description="The frozen design, which predictions replay.")
    covariance: Covariance | None
    path: list[PathPoint] | None
    trace: list[float] = Field(description="The objective after each step of the solver.")
