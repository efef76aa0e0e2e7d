"""Wald tests that all the coefficients of a term, or of several, are zero."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from scipy import special

from sitefit_coordinator.analysis.finding import Finding, columns_of
from sitefit_coordinator.analysis.sheets import Sheet, number, p_value, stars
from sitefit_coordinator.analysis.stored import StoredFit
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob
from sitefit_shared.solve import debias


class Hypothesis(BaseModel, frozen=True):
    term: str
    df: int
    statistic: float | None = Field(description="Null where the covariance is too poor to carry the test.")
    p_value: float | None


class Tests(Finding, frozen=True):
    kind: Literal["wald", "likelihood_ratio"]
    test: Literal["chi2", "F"] = Field(description="F where the dispersion is estimated, as in R.")
    df_residual: int | None = Field(description="The F test's second degrees of freedom.")
    tests: list[Hypothesis]

    def by_column(self) -> dict[str, list[Any]]:
        return columns_of(Hypothesis, self.tests)

    def sheets(self) -> list[Sheet]:
        name = "Chisq" if self.test == "chi2" else "F"
        rows = [
            (row.term, str(row.df), number(row.statistic, 4), p_value(row.p_value), stars(row.p_value))
            for row in self.tests
        ]
        title = "Wald tests of whole terms" if self.kind == "wald" else "Likelihood-ratio test"
        return [Sheet(title, ("", "Df", name, f"Pr(>{name})", ""), rows)]

    @classmethod
    def of(
        cls,
        kind: Literal["wald", "likelihood_ratio"],
        found: Sequence[tuple[str, int, float]],
        freedom: float,
    ) -> Tests:
        """From each term's degrees of freedom and chi-square. A finite `freedom` makes them F tests."""
        exact, tests = math.isfinite(freedom), []
        for term, df, chi_square in found:
            if not (df and math.isfinite(chi_square)):
                tests.append(Hypothesis(term=term, df=df, statistic=None, p_value=None))
                continue
            statistic = chi_square / df if exact else chi_square
            tail = special.fdtrc(df, freedom, statistic) if exact else special.chdtrc(df, statistic)
            tests.append(Hypothesis(term=term, df=df, statistic=statistic, p_value=tail))
        return cls(
            kind=kind,
            test="F" if exact else "chi2",
            df_residual=round(freedom) if exact else None,
            tests=tests,
        )


def wald_tests(stored: StoredFit, terms: Sequence[str] = ()) -> Tests:
    """Each term given all the others; or else one joint test of `terms`, which may be single coefficients."""
    if stored.covariance is None:
        raise InvalidJob("This fit has no covariance to test with. Fit it pooled and without a penalty.")
    design, (covered, covariance) = stored.design, stored.covariance
    rows = stored.fitted.result.coefficients
    centres = np.array([row.estimate or 0.0 if row.debiased is None else row.debiased for row in rows])
    estimated = np.array([row.estimate is not None for row in rows])
    if terms:
        groups = [(", ".join(terms), debias.columns_of(design, terms))]
    else:
        pairs = zip(design.term_labels, design.layout, strict=True)
        groups = [(name, np.arange(term.start, term.stop)) for name, term in pairs if term.variables]
    places = np.full(design.width, -1)
    places[covered] = np.arange(covered.size)
    found = []
    for name, columns in groups:
        kept = columns[estimated[columns]]
        at = places[kept]
        if terms or (at >= 0).all():
            usable = at.size and (at >= 0).all()
            found.append(
                (name, at.size, _distance(centres[kept], covariance[np.ix_(at, at)]) if usable else math.nan)
            )
    return Tests.of("wald", found, stored.freedom)


def _distance(estimates: Array, covariance: Array) -> float:
    """b'V⁻¹b, or NaN if V is singular, as it is with fewer clusters than coefficients."""
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    if not errors.all():
        return math.nan
    sizes, axes = np.linalg.eigh(covariance / errors / errors[:, None])
    return (
        float(((estimates / errors @ axes) ** 2 / sizes).sum()) if sizes[0] > 1e-12 * sizes[-1] else math.nan
    )
