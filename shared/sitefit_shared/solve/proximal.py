"""Proximal Newton on a working set, for every penalty, at the coordinator and at a site.

A full gradient finds the columns that want to enter, and only the working set's Hessian travels.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.optimize import minimize

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.errors import NotConverged
from sitefit_shared.model.penalties import Charge
from sitefit_shared.solve.lasso import EDGE, weighted_lasso
from sitefit_shared.solve.newton import MOST_STEPS
from sitefit_shared.solve.objective import Evaluation, Objective, Quadratic, Wanted
from sitefit_shared.solve.search import Solution, advance, require_usable

# Up to this many columns, the whole Hessian costs less than the rounds that screening would add.
_NARROW = 40
_MOST_REWEIGHTINGS = 300


class Crowded(Exception):
    """The answer needs more non-zeros than a Hessian may have columns."""


def proximal_newton(
    objective: Objective,
    charge: Charge,
    start: Array | Solution,
    widest: int,
    tolerance: float = 1e-11,
    thrifty: bool = False,
) -> Solution:
    """Minimise loss + penalty until a step would gain less than `tolerance` of the objective.

    A solution of the same objective as `start` saves the first round. `widest` bounds the working set.
    If `thrifty`, the first step keeps the Hessian that it has, which suits the short steps of a path.
    """
    point = start.point if isinstance(start, Solution) else start
    if isinstance(objective, Quadratic):
        target = _model_minimum(objective.at(point, Wanted()), charge, _MOST_REWEIGHTINGS, 100 * tolerance)[0]
        last = objective.at(target, Wanted())
        return Solution(target, value := last.loss + charge.value(target), last, (value,))
    if not charge.l1_share and point.size > widest:
        return _by_gradient_alone(objective, charge, point)

    screens = point.size > min(widest, _NARROW)
    if isinstance(start, Solution):
        here = start.last
    else:
        columns = _working_set(charge, point, point, None, widest) if screens else None
        here = require_usable(objective.at(point, Wanted(columns, scores=screens)))
    trace, scores, reweightings = [], here.scores, _MOST_REWEIGHTINGS
    for taken in range(1, MOST_STEPS + 1):
        trace.append(value := here.loss + charge.value(here.point))
        target, gain = _model_minimum(_damped(here, value), charge, reweightings)
        enough = tolerance * abs(value)
        settled = gain <= enough
        if settled and (not screens or (here.scores is not None and not _outside(charge, here, target).size)):
            return Solution(target, value - gain, here, (*trace, value - gain))
        columns = (
            _working_set(charge, target if settled else here.point, target, scores, widest)
            if screens
            else None
        )
        grown = screens and not np.isin(columns, here.columns).all()  # type: ignore[arg-type]
        if settled and here.scores is not None and not grown:
            raise Crowded
        # The full gradient is the bulk of a wide fit's bytes, so fetch it only when the end seems near.
        near = 10 * gain * gain <= enough * abs(value)
        kept = here.hessian if thrifty and taken == 1 and np.array_equal(columns, here.columns) else None  # type: ignore[arg-type]
        wanted = Wanted(
            columns, 2 if kept is None else 1, screens and ((near and not grown) or taken % 8 == 0)
        )
        if settled:
            here = require_usable(objective.at(target, wanted))
        else:
            try:
                here = advance(objective, here, target - here.point, gain, wanted, charge.value)
            except NotConverged:
                # One reweighting bounds the penalty from above, so its step must go downhill.
                if reweightings == 1 or not charge.kind.opening:
                    raise
                reweightings = 1
        here = here if kept is None else here._replace(hessian=kept)
        scores = scores if here.scores is None else here.scores
    raise NotConverged(
        f"The penalised fit did not converge in {MOST_STEPS} steps. Raise the strength, or use a ridge."
    )


def _damped(here: Evaluation, value: float) -> Evaluation:
    """Where the loss has no curvature, as far from a narrow kernel, bound the step by how far it can fall."""
    assert here.hessian is not None
    least = 1e-6 * float(here.gradient @ here.gradient) / (abs(value) or 1.0)
    return here._replace(hessian=here.hessian + least * np.eye(here.gradient.size))


def _model_minimum(
    here: Evaluation, charge: Charge, reweightings: int, still: float = 1e-9
) -> tuple[Array, float]:
    """The minimum of the penalty plus the loss's quadratic model, and what it is predicted to gain.

    Reweighting ends once it moves the coefficients by less than the share `still` of the largest.
    """
    assert here.hessian is not None
    on = slice(None) if here.columns is None else here.columns
    local, origin = replace(charge, factors=charge.factors[on]), here.point[on]
    cross = here.hessian @ origin - here.gradient
    x = origin
    for _ in range(reweightings if charge.kind.opening else 1):
        x, before = weighted_lasso(here.hessian, cross, *local.bound(x), x), x
        if np.abs(x - before).max(initial=0) <= still * np.abs(x[local.factors > 0]).max(initial=0):
            break
    step = x - origin
    gain = local.value(origin) - local.value(x) - step @ (here.gradient + here.hessian @ step / 2)
    target = np.zeros_like(here.point)
    target[on] = x
    return target, float(gain)


def _outside(charge: Charge, here: Evaluation, point: Array) -> Indices:
    """The columns off the working set whose gradient outweighs their penalty."""
    assert here.scores is not None
    wants = np.abs(here.scores) > charge.bound(point)[0] * (1 + EDGE)
    wants[here.columns] = False
    return np.flatnonzero(wants)


def _working_set(charge: Charge, point: Array, target: Array, scores: Array | None, widest: int) -> Indices:
    """The free and non-zero columns, and the strongest of those at or near the edge of entering."""
    held = (point != 0) | (target != 0) | (charge.factors == 0)
    count = np.count_nonzero(held)
    if count > widest:
        raise Crowded
    if scores is not None:
        pull = np.where(held, 0, np.abs(scores) / np.maximum(charge.bound(target)[0], 1e-300))
        candidates = np.flatnonzero(pull > 0.85)
        held[candidates[np.argsort(-pull[candidates])[: min(widest - count, max(12, count))]]] = True
    held[0] |= not held.any()
    return np.flatnonzero(held)


def _by_gradient_alone(objective: Objective, charge: Charge, start: Array) -> Solution:
    """A smooth penalty on wide data has no zeros to spare columns, so use L-BFGS, which needs no Hessian."""
    best = require_usable(objective.at(start, Wanted(order=1)))
    trace = [unit := best.loss + charge.value(start)]
    # L-BFGS opens with a step of length one, so measure the point in a unit that the problem sets.
    length = unit / (float(np.linalg.norm(best.gradient)) or 1.0) / 10

    def evaluate(shift: Array) -> tuple[float, Array]:
        nonlocal best
        point = start + length * shift
        here = objective.at(point, Wanted(order=1)) if shift.any() else best
        if not np.isfinite(here.loss):
            return 2.0, np.zeros_like(shift)
        if (value := here.loss + charge.value(point)) < trace[-1]:
            best = here
            trace.append(value)
        return value / unit, (here.gradient + charge.bound(point)[1] * point) * length / unit

    options = {"maxcor": 40, "ftol": 1e-15, "gtol": 0, "maxiter": 10 * MOST_STEPS}
    if minimize(evaluate, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options).status == 1:
        raise NotConverged("The wide fit did not converge. Raise the penalty's strength.")
    return Solution(best.point, trace[-1], best, tuple(trace))
