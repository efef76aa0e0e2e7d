"""What ADMM and the surrogate loop share: their options, the way from a start to the end, and the result."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from sitefit_coordinator.methods.converging import Steps, converge
from sitefit_coordinator.methods.method import Options, Rounds
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.starting import mean_of_local_fits, pooled_target, require_estimate, smoothed
from sitefit_coordinator.methods.steps import with_errors
from sitefit_coordinator.methods.target import Target
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential, Quantile, family_of
from sitefit_shared.model.loss import Loss
from sitefit_shared.solve.debias import debias
from sitefit_shared.solve.objective import Summed, Wanted
from sitefit_shared.solve.problem import Fit
from sitefit_shared.solve.search import Solution, require_usable
from sitefit_shared.solve.shape import with_shape


class Iterative(Options, frozen=True):
    rounds: Rounds | None = Field(None, description="Stop after so many steps; by default, at convergence.")
    std_errors: bool = Field(
        False, description="End an unpenalised fit with one Hessian, for standard errors."
    )

    def check(self, estimator: Estimator) -> None:
        if self.std_errors and estimator.penalty:
            raise InvalidJob(
                "'std_errors' is for a fit with no penalty. Ask for inference 'debiased' instead."
            )


def iterate(model: Model, sites: Sites, options: Iterative, steps: Steps) -> Fit:
    estimator, family = model.estimator, family_of(model.estimator.loss)
    target, notes = pooled_target(estimator, sites)
    local = mean_of_local_fits(target)
    # If even one site has an estimate, so have the pooled rows. Otherwise only a Hessian can tell.
    if local is None and not target.charge.strength:
        require_estimate(target, estimator)
        notes.append("No site has an estimate of its own, so Hessians travelled to show that one exists.")
    start = target.setting.null if local is None else local
    if model.start is not None:
        start = target.setting.scaling.point(model.start)
    if isinstance(family, Quantile) and not target.setting.loss.bandwidth:
        target = smoothed(target, start)
        notes += ["This method needs a smooth loss, so it chose a bandwidth."] * (estimator.bandwidth is None)

    def solve(loss: Loss, point: Array) -> Solution:
        aim = replace(target, setting=replace(target.setting, loss=loss))
        if aim.charge.kind.opening and not options.rounds:
            point = converge(replace(aim, charge=aim.charge.opening()), steps, point, None).point
        return converge(aim, steps, point, options.rounds)

    def stay(loss: Loss, point: Array) -> Solution:
        return converge(target.with_loss(shape=loss.shape), steps, point, 0)

    loss = target.setting.loss
    shaped = isinstance(family, Exponential) and family.shape_slopes is not None
    if shaped and not options.rounds:
        loss, solution = with_shape(solve, loss, start)
    else:
        # A set number of steps leaves no room for turns, so a shape is estimated at the start.
        loss = with_shape(stay, loss, start)[0] if shaped else loss
        solution = solve(loss, start)
        solution = replace(solution, converged=solution.converged and not shaped)
    target = replace(target, setting=replace(target.setting, loss=loss))
    return _published(target, estimator, options, solution, notes)


def _published(
    target: Target, estimator: Estimator, options: Iterative, solution: Solution, notes: list[str]
) -> Fit:
    setting, loss = target.setting, target.setting.loss
    coefficients, family = setting.scaling.coefficients(solution.point) + 0.0, family_of(loss)
    statistics: dict[str, float] = {"objective": solution.value}
    if estimator.penalty:
        statistics |= {"strength": target.charge.strength, "non_zero": int(np.count_nonzero(coefficients))}
    if isinstance(family, Quantile):
        statistics["bandwidth"] = loss.bandwidth
    else:
        statistics["deviance"] = 2 * solution.last.weight * solution.last.loss
        statistics |= {"theta": loss.shape} if family.shape_slopes else {}
    if solution.last.widened:
        notes.append(f"{solution.last.widened} sites kept a wider kernel, as their policy requires.")
    if not solution.converged:
        notes.append("The iteration stopped short of the pooled answer.")
    fit = Fit(coefficients, statistics)
    if estimator.inference:
        fit = debias(setting, estimator, solution.point, fit)
    elif options.std_errors or estimator.covariance != "classical":
        near = require_usable(Summed(setting.problem, loss, expected=True).at(coefficients, Wanted()))
        fit = with_errors(setting.problem, estimator, loss, coefficients, near)
    return replace(fit, converged=solution.converged, notes=(*notes, *fit.notes), trace=solution.trace)
