"""Least squares: from the Gram matrix alone where that keeps enough digits, else with a step more."""

import numpy as np

from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential
from sitefit_shared.solve import algebra
from sitefit_shared.solve.conditioning import Basis
from sitefit_shared.solve.problem import Fit, Problem
from sitefit_shared.solve.search import require_released
from sitefit_shared.solve.statistics import glm_fit, meat_for
from sitefit_shared.wire.sums import Derivatives, Summarised, Summary


def least_squares_fit(problem: Problem, estimator: Estimator, family: Exponential, basis: Basis) -> Fit:
    first, point = basis.first, basis.least_squares()
    total = basis.gram[-1, -1]
    residual = total - point @ basis.gram[:-1, -1]
    null = first.sums[-1] / first.weight * problem.design.intercept
    meat = meat_for(estimator)
    # The residual is a difference of sums as large as this, and keeps only the digits that they spare.
    bulk = total + point**2 @ basis.gram.diagonal()[:-1]
    if basis.condition <= (1e7 if problem.costly else 1e4) and residual >= 1e-4 * bulk and not meat:
        losses = np.array([residual, total - null * first.sums[-1]]) / 2
        sums = Summarised(losses, 0, residual, first.log_weights / 2, 0, None)
    else:
        derived, sums = problem.ask_all(
            [
                Derivatives(basis.view, estimator.loss, point, order=1),
                Summary(basis.view, estimator.loss, point, null, meat),
            ]
        )
        require_released(derived)
        step = -algebra.solve_factored(basis.factor, derived.gradient)
        point = point + step
        residual = max(sums.pearson + derived.gradient @ step, 0.0)
        sums = sums._replace(losses=np.array([residual / 2, sums.losses[1]]), pearson=residual)
    return glm_fit(problem, estimator, family, basis, point, basis.gram[:-1, :-1], basis.factor, sums)
