"""A finished job, as every later analysis reads it."""

import math
from functools import cached_property
from typing import Any

import msgspec
from pydantic import BaseModel, Field
lazy import numpy as np

from sitefit_coordinator.ledger import Round
from sitefit_coordinator.result import Fitted
lazy from sitefit_coordinator.job import Job
lazy from sitefit_shared.arrays import Array, Indices
lazy from sitefit_shared.model.design import Design


class StoredFit(BaseModel, frozen=True):
    """All that predictions, tests and reports need, so a client can keep its new rows to itself."""

    id: str
    request: dict[str, Any]
    fitted: Fitted
    ledger: list[Round] = Field(description="Each round, with every site's part in it.")

    @cached_property
    def job(self) -> Job:
        return Job.model_validate(self.request)

    @cached_property
    def design(self) -> Design:
        return msgspec.convert(self.fitted.design, Design)

    @cached_property
    def point(self) -> Array:
        """The coefficients. As in R, one that was not estimated counts as zero."""
        return np.array([row.estimate or 0.0 for row in self.fitted.result.coefficients])

    @cached_property
    def covariance(self) -> tuple[Indices, Array] | None:
        """The design's columns that have a covariance, and its matrix."""
        if (covariance := self.fitted.covariance) is None or not covariance.terms:
            return None
        # Both lists are in the design's order. Walking them together copes with a name that occurs twice.
        rows = iter(enumerate(self.fitted.result.coefficients))
        columns = [
            next(j for j, row in rows if row.term == term and row.estimate is not None)
            for term in covariance.terms
        ]
        return np.array(columns), covariance.array()

    @property
    def freedom(self) -> float:
        """The degrees of freedom of its tests, which are infinite for normal ones."""
        result = self.fitted.result
        if result.test == "z":
            return math.inf
        estimated = sum(row.estimate is not None for row in result.coefficients)
        return result.fit.get("df_residual", result.n - estimated)
