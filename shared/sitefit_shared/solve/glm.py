"""The maximum-likelihood fit of a generalised linear model."""

from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from sitefit_shared.arrays import Array
from sitefit_shared.errors import NotConverged, PolicyRefusal
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential, is_least_squares
from sitefit_shared.model.loss import Loss
from sitefit_shared.solve import algebra
from sitefit_shared.solve.conditioning import Basis
from sitefit_shared.solve.least_squares import least_squares_fit
from sitefit_shared.solve.newton import newton
from sitefit_shared.solve.objective import Evaluation, Summed, Wanted
from sitefit_shared.solve.opening import null_predictor, open_basis
from sitefit_shared.solve.problem import Fit, Problem
from sitefit_shared.solve.search import Solution, require_usable
from sitefit_shared.solve.separation import Drift
from sitefit_shared.solve.shape import LARGEST_SHAPE, NO_OVERDISPERSION, with_shape
from sitefit_shared.solve.starting import starting
from sitefit_shared.solve.statistics import glm_fit, meat_for
from sitefit_shared.wire.sums import Summary, View


def fit_glm(problem: Problem, estimator: Estimator, family: Exponential, start: Array | None = None) -> Fit:
    loss, meat = estimator.loss, meat_for(estimator)
    basis = open_basis(problem, loss)
    if is_least_squares(loss):
        return least_squares_fit(problem, estimator, family, basis)
    null = _null_intercept(problem, loss, basis)

    def summary(point: Array) -> Summary:
        level = null if problem.design.intercept else 0.0
        if meat or family.free_dispersion:
            return Summary(basis.view, loss, point, level, meat)
        # Nothing that is still wanted needs the design, which spares a pass over it.
        return Summary(View(), loss, None, level)

    def solve(objective: Summed, start: Array | Evaluation, guess: Array | None = None) -> Solution:
        tolerance, drift = partial(_tolerance, problem, family, basis), Drift(problem.design, basis)
        try:
            return newton(objective, start, tolerance, guess=guess, watch=drift.watch)
        except PolicyRefusal, NotConverged:
            # A policy stops a separated fit early, as its weight gathers on a few rows.
            if drift.flatness < 1e-2 and loss.link in ("logit", "probit", "cloglog"):
                raise drift.separation() from None
            raise

    # A large fit's last step is too long for a sandwich to be taken from before it.
    closing = (lambda point: None) if meat and problem.costly else summary
    objective = Summed(problem, loss, basis.view, weight=basis.first.weight, closing=closing)
    point = null * basis.constant() if start is None else basis.point(start)
    if family.shape_slopes:
        turn = replace(objective, extras=True, closing=None)
        loss, solution = with_shape(lambda loss, at: solve(replace(turn, loss=loss), at), loss, point)
        null, objective = _null_intercept(problem, loss, basis), replace(objective, loss=loss)
    elif start is None:
        solution = solve(objective, *starting(objective, family, basis, null))
    else:
        solution = solve(objective, point)

    last = solution.last
    if not last.expected and loss.link != family.canonical:
        last = require_usable(replace(objective, closing=summary).at(solution.point, Wanted(last=True)))
    sums = last.summary or problem.ask(summary(solution.point))
    sums.losses[0] = solution.value * last.weight
    assert last.hessian is not None
    information, estimator = last.hessian * last.weight, structs.replace(estimator, loss=loss)
    factor = algebra.shifted_cholesky(information)
    fit = glm_fit(problem, estimator, family, basis, solution.point, information, factor, sums)
    notes = (NO_OVERDISPERSION,) if loss.shape >= LARGEST_SHAPE else ()
    return replace(fit, trace=solution.trace, notes=notes)


def _tolerance(problem: Problem, family: Exponential, basis: Basis, loss: float) -> float:
    """The gain of a step of 1e-6 standard errors; where passes are dear, of 1e-4.

    That last step is still taken, so the estimate is far closer. Only the Hessian is from before it.
    """
    weight = basis.first.weight
    floor = 1e-14 * basis.first.squares[-1] / weight
    dispersion = (
        max(2 * loss, floor) if family.free_dispersion else max(1.0, 2 * loss * weight / problem.rows)
    )
    count = problem.rows if family.free_dispersion else min(weight, 1e6 * problem.rows)
    return (1e-8 if problem.costly else 1e-12) * dispersion / (2 * count)


def _null_intercept(problem: Problem, loss: Loss, basis: Basis) -> float:
    """The null model's intercept. An offset inside a link leaves no closed form, so it is then fitted."""
    null = null_predictor(problem, loss, basis.first)
    if problem.design.offset is None or not problem.design.intercept:
        return null
    null -= (loss.link != "identity") * basis.first.offset / basis.first.weight
    objective = Summed(problem, loss, View(np.arange(1)), weight=basis.first.weight)
    return float(newton(objective, np.array([null]), lambda value: 1e-10 * value + 1e-300).point[0])
