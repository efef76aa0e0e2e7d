"""Covariances and fit statistics, defined as in R and its sandwich package."""

import math
from typing import Literal

from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidData
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential, is_least_squares
from sitefit_shared.solve import algebra
from sitefit_shared.solve.conditioning import Basis
from sitefit_shared.solve.problem import Fit, Problem
from sitefit_shared.wire.sums import Summarised


def meat_for(estimator: Estimator) -> Literal["rows", "clusters"] | None:
    if estimator.covariance == "classical":
        return None
    return "clusters" if estimator.covariance == "cluster" else "rows"


def sandwich(estimator: Estimator, bread: Array, sums: Summarised, rows: int) -> Array:
    """`vcovHC`, or `vcovCL` at its defaults, which adjust for the columns only in a linear model."""
    assert sums.meat is not None
    df, factor = max(rows - len(bread), 1), 1.0
    if estimator.covariance == "HC1":
        factor = rows / df
    elif estimator.covariance == "cluster":
        if (clusters := round(sums.clusters)) < 2:
            raise InvalidData(
                "A cluster covariance needs at least two clusters. Choose another column, or HC1."
            )
        factor = clusters / (clusters - 1) * ((rows - 1) / df if is_least_squares(estimator.loss) else 1)
    return factor * bread @ sums.meat @ bread


def glm_fit(
    problem: Problem,
    estimator: Estimator,
    family: Exponential,
    basis: Basis,
    point: Array,
    information: Array,
    factor: Array,
    sums: Summarised,
) -> Fit:
    """`information` is the expected one, summed over rows, in the basis's coordinates, with its `factor`."""
    rows, weight, intercept = problem.rows, basis.first.weight, problem.design.intercept
    df = rows - basis.size
    deviance, null_deviance = (2 * max(float(loss), 0.0) for loss in sums.losses)
    dispersion = (sums.pearson / df if df else math.nan) if family.free_dispersion else 1.0
    statistics: dict[str, float] = {
        "objective": deviance / (2 * weight),
        "deviance": deviance,
        "null_deviance": math.nan if sums.no_null else null_deviance,
        "df_residual": df,
        "df_null": rows - intercept,
        "dispersion": dispersion,
    }
    if family.likelihood:
        parameters = basis.size + (family.free_dispersion or family.shape_slopes is not None)
        log_likelihood = family.likelihood.total(deviance, sums.constant, rows, weight)
        statistics["log_likelihood"] = log_likelihood
        statistics["aic"] = 2 * parameters - 2 * log_likelihood
        statistics["bic"] = math.log(rows) * parameters - 2 * log_likelihood
    if family.shape_slopes:
        statistics["theta"] = estimator.loss.shape
    if is_least_squares(estimator.loss) and null_deviance:
        statistics["r_squared"] = explained = max(1 - deviance / null_deviance, 0.0)
        statistics["adjusted_r_squared"] = 1 - (1 - explained) * (rows - intercept) / df if df else math.nan
    bread = algebra.inverse_factored(factor)
    covariance = dispersion * bread if sums.meat is None else sandwich(estimator, bread, sums, rows)
    return Fit(
        basis.coefficients(point),
        statistics,
        basis.covariance(covariance) if df or not family.free_dispersion else None,
        df=df if family.free_dispersion else math.inf,
        information=basis.information(information),
        trace=(statistics["objective"],),
    )
