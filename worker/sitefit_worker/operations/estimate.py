"""The site's own estimate, in the forms that the one-shot methods combine."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from sitefit_shared import limits
from sitefit_shared.arrays import Array, Indices
from sitefit_shared.errors import InvalidData, InvalidJob, NotConverged, Separation
from sitefit_shared.model.estimator import Debiased, Estimator
from sitefit_shared.model.families import family_of
from sitefit_shared.model.loss import Loss
from sitefit_shared.solve.fit import fit
from sitefit_shared.solve.nodewise import debias_all
from sitefit_shared.solve.problem import Fit
from sitefit_shared.solve.scaling import Scaling
from sitefit_shared.solve.statistics import meat_for
from sitefit_shared.solve.support import on_columns
from sitefit_shared.wire.estimates import TUNING, Ballot, Estimate, Estimated, Information, Informed, Votes
from sitefit_shared.wire.sums import Summary, View
from sitefit_worker.alone import Alone
from sitefit_worker.engine.frame import Chunk, Pass
from sitefit_worker.model import LocalModel
from sitefit_worker.operations import operation
from sitefit_worker.policy.kernel import narrowest_kernel

POOLED_INSTEAD = "The method 'pooled' needs no local estimate."
_MOST_HELD = 20_000_000


@operation(Estimate)
def estimate(model: LocalModel, request: Estimate) -> Estimated:
    scaling, rows = request.scaling, model.rows.count
    if request.debiased and scaling:
        found = _debiased_fit(model, request.estimator, scaling)
    else:
        found = local_fit(Alone(model), request.estimator, scaling, request.columns)
    coefficients, variances = found.coefficients, _variances(found)
    if request.ratio:
        chosen = model.lots.between(0, request.ratio)
        if not 0 < (ratio := float(chosen.mean())) < 1:
            raise InvalidData(
                "The site has too few rows for a subsample of this 'ratio'. Give one nearer 0.5."
            )
        part = local_fit(Alone(model, chosen), request.estimator, scaling, request.columns, "its subsample")
        coefficients = (coefficients - ratio * part.coefficients) / (1 - ratio)
        # To first order the subsample's rows cancel, and the others carry the estimate alone.
        variances = None if variances is None else variances / (1 - ratio)
    unsure = variances is None
    variances = np.zeros_like(coefficients) if variances is None else variances
    if scaling:
        coefficients, variances = coefficients * scaling.scale, variances * scaling.scale**2
    weight: Array | float = rows if request.weighting == "rows" else 1.0
    if request.weighting == "precision":
        if unsure or (coefficients[variances == 0] != 0).any():
            raise InvalidData("The local fit has no residual variance to weigh by. Use the weighting 'rows'.")
        weight = 1 / np.where(variances > 0, variances, np.inf)
    return Estimated(
        rows if request.weighting == "rows" else 1.0,
        unsure,
        found.df if math.isfinite(found.df) else 0.0,
        rows * np.array([found.statistics["objective"]]),
        rows * np.array([found.statistics.get(name, 0.0) for name in TUNING]),
        weight * coefficients,
        weight * weight * variances if request.variances else np.zeros(0),
    )


@operation(Information)
def information(model: LocalModel, request: Information) -> Informed:
    found = local_fit(Alone(model), request.estimator, None, request.columns)
    hessian, df = found.information, found.df if math.isfinite(found.df) else 0.0
    if hessian is None:
        raise InvalidJob("Only an unpenalised fit has an information matrix.")
    meat, clusters = None, 0.0
    if request.sandwich:
        loss = structs.replace(request.estimator.loss, shape=found.statistics.get("theta", 1.0))
        kind = meat_for(request.estimator) or "rows"
        sums = model.problem.ask(Summary(View(request.columns), loss, found.coefficients, meat=kind))
        meat, clusters = sums.meat, sums.clusters
    pearson = np.array([df and df * found.statistics.get("dispersion", 0.0)])
    return Informed(df, clusters, pearson, hessian.diagonal(), hessian @ found.coefficients, hessian, meat)


@operation(Ballot)
def ballot(model: LocalModel, request: Ballot) -> Votes:
    if request.threshold is None:
        return Votes(1.0 * (local_fit(Alone(model), request.estimator, request.scaling).coefficients != 0))
    found = _debiased_fit(model, request.estimator, request.scaling, averaged=False)
    assert found.std_errors is not None
    return Votes(1.0 * (np.abs(found.coefficients) > request.threshold * found.std_errors))


def local_fit(
    model: Alone,
    estimator: Estimator,
    scaling: Scaling | None,
    columns: Indices | None = None,
    rows: str = "its rows",
) -> Fit:
    """A fit with every coefficient estimated, and no more non-zeros than the policy lets out."""
    model.check_view(View(columns), hessian=False)
    if scaling:
        model.check_view(View(), scaling.centre, scaling.scale, scaling.spread, hessian=False)
    problem = model.problem if columns is None else on_columns(model.problem, columns)
    try:
        found = fit(problem, estimator, None, scaling)
    except (InvalidJob, InvalidData, NotConverged, Separation) as error:
        raise type(error)(f"No estimate exists on {rows}. {error.detail} {POOLED_INSTEAD}") from None
    require_estimated(problem.design.names, np.flatnonzero(np.isnan(found.coefficients)), rows)
    model.require_width(int(np.count_nonzero(found.coefficients)), "a local fit with so many non-zeros")
    return found


def require_estimated(names: tuple[str, ...], missing: Indices, rows: str = "its rows") -> None:
    if missing.size:
        listed = ", ".join(names[column] for column in missing[:5]) + ", …" * (missing.size > 5)
        raise InvalidData(
            f"No estimate of {listed} exists on {rows}: a level is absent, or the column is constant or "
            f"depends on others. Merge levels, or drop the term. {POOLED_INSTEAD}"
        )


def _variances(found: Fit) -> Array | None:
    """Zero for a coefficient that has none, such as one that a sub-model holds at zero."""
    if found.std_errors is not None:
        return np.nan_to_num(found.std_errors**2)
    return None if found.covariance is None else np.nan_to_num(found.covariance.diagonal())


def _debiased_fit(model: LocalModel, estimator: Estimator, scaling: Scaling, averaged: bool = True) -> Fit:
    """The coefficients are the debiased ones. Unless they are to be `averaged`, some may be NaN."""
    design, rows = model.design, model.rows.count
    narrow = design.width <= min(model.widest, limits.HESSIAN_COLUMNS, rows / 5)
    if not narrow and design.width * rows > _MOST_HELD:
        raise InvalidJob(
            f"Debiasing every column of a wide fit holds the site's rows in memory, and takes {_MOST_HELD:,} "
            "values at most. Use the method 'vote' or 'pooled'."
        )
    found = local_fit(
        Alone(model), structs.replace(estimator, inference=Debiased() if narrow else None), scaling
    )
    found = found if narrow else _debiased_wide(model, estimator.loss, scaling, found, averaged)
    assert found.debiased is not None
    # A column that is constant at every site stays at zero, as it does in a pooled penalised fit.
    debiased = np.where(np.isnan(found.debiased) & (scaling.spread == 0), found.coefficients, found.debiased)
    if averaged:
        require_estimated(design.names, np.flatnonzero(np.isnan(debiased)))
    return replace(found, coefficients=debiased)


def _debiased_wide(model: LocalModel, loss: Loss, scaling: Scaling, found: Fit, averaged: bool) -> Fit:
    """The intercept only keeps the fit's level at the pooled means, and has no standard error."""
    start, intercept = found.coefficients, model.design.intercept
    shape, bandwidth = found.statistics.get("theta", 1.0), found.statistics.get("bandwidth", 0.0)
    # The kernel's weights are now divided by, with no penalty to steady them, so it must be wider.
    loss = structs.replace(loss, shape=shape, bandwidth=2 * bandwidth)
    if bandwidth and model.rules:
        loss = structs.replace(loss, bandwidth=narrowest_kernel(model, View(), loss, start, None))
    blocks = model.rows.run(Pass(partial(_rows, loss, start), list.__add__, View()))
    assert blocks is not None
    both = np.concatenate(blocks, axis=1)
    blocks.clear()
    columns, slope, curvature = both[intercept:-2], both[-2], both[-1]
    if intercept:
        constant = np.ptp(columns, axis=1) == 0
        columns -= (columns @ curvature / curvature.sum())[:, None]
        columns[constant] = 0
    steps, variances = debias_all(columns, slope, curvature, np.flatnonzero(start[intercept:]), averaged)
    if intercept:
        steps = np.append(-scaling.centre[1:] @ np.nan_to_num(steps), steps)
        variances = np.append(np.nan, variances)
    return replace(found, debiased=start + steps, std_errors=np.sqrt(variances))


def _rows(loss: Loss, point: Array, chunk: Chunk) -> list[Array]:
    terms = family_of(loss).terms(loss, chunk.y, chunk.predictor(point), chunk.weights, True)
    return [np.vstack([chunk.x.array(), chunk.weigh(terms.slope), chunk.weigh(terms.curvature)])]
