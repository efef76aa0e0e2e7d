"""All that ADMM and the surrogate loop share: the objective, the start, the verdict and the result."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from msgspec import structs
from pydantic import Field

from sitefit_coordinator.methods.method import MOST_ROUNDS, Options, Rounds
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.steps import with_errors
from sitefit_coordinator.methods.target import Target
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidData, InvalidJob, NotConverged
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential, Quantile, family_of
from sitefit_shared.model.loss import Loss
from sitefit_shared.model.penalties import KINDS, Charge
from sitefit_shared.solve import bandwidth
from sitefit_shared.solve.debias import debias
from sitefit_shared.solve.glm import fit_glm
from sitefit_shared.solve.objective import Evaluation, Summed, Wanted
from sitefit_shared.solve.opening import open_basis
from sitefit_shared.solve.path import choose_strength
from sitefit_shared.solve.penalised import calibrate
from sitefit_shared.solve.problem import Fit
from sitefit_shared.solve.proximal import Crowded
from sitefit_shared.solve.residuals import residual_spread
from sitefit_shared.solve.search import Solution, require_usable
from sitefit_shared.solve.setting import prepare
from sitefit_shared.solve.shape import with_shape

# The gain that may be left, in squared standard errors.
TOLERANCE = 1e-8

type Steps = Callable[[Target, Evaluation], Iterator[Evaluation | Array]]
"""An algorithm yields each new point: evaluated, if that was part of the step or the end seems near."""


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
    target, notes = _target(estimator, sites)
    local = _mean_of_local_fits(target)
    # If even one site has an estimate, so have the pooled rows. Otherwise only a Hessian can tell.
    if local is None and not target.charge.strength:
        _require_estimate(target, estimator)
        notes.append("No site has an estimate of its own, so Hessians travelled to show that one exists.")
    start = target.setting.null if local is None else local
    if model.start is not None:
        start = target.setting.scaling.point(model.start)
    if isinstance(family, Quantile) and not target.setting.loss.bandwidth:
        target = _smoothed(target, start)
        notes += ["This method needs a smooth loss, so it chose a bandwidth."] * (estimator.bandwidth is None)

    def solve(loss: Loss, point: Array) -> Solution:
        aim = replace(target, setting=replace(target.setting, loss=loss))
        if aim.charge.kind.opening and not options.rounds:
            point = _run(replace(aim, charge=aim.charge.opening()), steps, point, None).point
        return _run(aim, steps, point, options.rounds)

    def stay(loss: Loss, point: Array) -> Solution:
        return _run(target.with_loss(shape=loss.shape), steps, point, 0)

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


def _target(estimator: Estimator, sites: Sites) -> tuple[Target, list[str]]:
    """The very objective of the method 'pooled', with whatever that takes from a pilot fit or a path."""
    problem, penalty = sites.problem, estimator.penalty
    given = estimator.bandwidth if isinstance(estimator.bandwidth, float) else 0.0
    kind = KINDS[penalty.kind if penalty else "ridge"]
    strength = penalty.strength if penalty else 0.0
    notes = []
    if penalty and (
        isinstance(strength, str) or kind.piloted or estimator.bandwidth == "auto" or (given and kind.folded)
    ):
        try:
            setting, charge, _ = calibrate(prepare(problem, estimator.loss), estimator)
            if isinstance(strength, str):
                charge = replace(charge, strength=choose_strength(setting, charge, penalty).strength)
        except Crowded:
            raise problem.too_wide("tuning its penalty needs too many columns", "Use fewer terms.") from None
        notes.append("The penalty or bandwidth was tuned on the pooled rows, for which Hessians travelled.")
    else:
        if not penalty and problem.design.width > min(problem.rows, problem.widest):
            # This refuses, in the same words as for the method 'pooled'.
            open_basis(problem, estimator.loss)
        # With no room for a Hessian, `prepare` asks for no Gram matrix.
        setting = prepare(replace(problem, widest=0), estimator.loss)
        mean, square = (
            sums[-1] / setting.first.weight for sums in (setting.first.sums, setting.first.squares)
        )
        spread = math.sqrt(max(square - mean**2, 1e-14 * square)) or 1.0
        setting = replace(
            setting, problem=problem, widest=min(problem.widest, problem.design.width), scale=spread
        )
        factors = setting.scaling.factors(not penalty or penalty.standardize)
        charge = Charge(kind, float(strength), factors, penalty.option if penalty else 0.5)
    target = Target.of(sites, setting, charge)
    return target.with_loss(bandwidth=given) if given else target, notes


def _mean_of_local_fits(target: Target) -> Array | None:
    """Over the sites that have one, if any has."""
    setting = target.setting
    if isinstance(family_of(setting.loss), Quantile):
        # Far from the answer a narrow kernel holds no rows.
        target = target.with_loss(bandwidth=max(setting.loss.bandwidth, 0.3 * setting.scale))
    request = replace(target, charge=target.charge.opening()).local(setting.null, 0.0)
    # A rough fit is start enough, but separation shows only in a close one.
    sums = target.solvers.sum(structs.replace(request, tolerance=1e-5) if request.strength else request)
    return sums.point / sums.weight if sums.weight > 0 else None


def _require_estimate(target: Target, estimator: Estimator) -> None:
    """Under separation the loop would creep towards infinity, with a gradient that fades as at a minimum."""
    problem, family = target.setting.problem, family_of(estimator.loss)
    if isinstance(family, Exponential):
        kept = np.flatnonzero(~np.isnan(fit_glm(problem, estimator, family).coefficients))
    else:
        kept = open_basis(problem, estimator.loss).kept
    if aliased := [problem.design.names[j] for j in np.setdiff1d(np.arange(problem.design.width), kept)]:
        raise InvalidData(
            f"{', '.join(aliased[:5])} depends on earlier columns. Drop it, or use the method 'pooled'."
        )


def _smoothed(target: Target, start: Array) -> Target:
    problem, scaling, size = target.setting.problem, target.setting.scaling, target.setting.scale
    scale = max(
        residual_spread(problem, scaling.view(None), scaling.sent(start, None), size).scale, 1e-9 * size
    )
    rule = bandwidth.unpenalised_rule(problem.rows, start.size - scaling.intercept)
    return replace(target, setting=replace(target.setting.with_loss(bandwidth=rule * scale), scale=scale))


def _run(target: Target, steps: Steps, start: Array, rounds: int | None) -> Solution:
    here = target.at(start, target.setting.null[None])
    at_null = float(here.others[0])
    # On unlike sites the mean of local fits can be worse than no fit, or outside the family's range.
    if not target.value(here) <= at_null:
        here = require_usable(target.at(target.setting.null))
    passed, trace, tolerance = [here.point], [target.value(here)], TOLERANCE
    points = islice(steps(target, here), MOST_ROUNDS if rounds is None else rounds)
    while True:
        if here.point is passed[-1] and target.gap(here) <= tolerance * target.noise(here):
            if _is_at_rest(target, here, passed):
                return Solution(here.point, trace[-1], here, tuple(trace))
            if (tolerance := tolerance / 100) < 1e-7 * TOLERANCE:
                break
        if (here.widened and target.anchored(here.point)) or (step := next(points, None)) is None:
            break
        if isinstance(step, Evaluation):
            trace.append(target.value(here := step))
        passed.append(step.point if isinstance(step, Evaluation) else step)
    left = None if rounds is None else rounds + 1 - len(passed)
    # A kernel that a site widens anew at each point makes the objective jump, so fix it and go on.
    if left != 0 and (fixed := target.anchored(passed[-1])):
        return _run(fixed, steps, passed[-1], left)
    if rounds is None:
        raise NotConverged(
            "The iteration did not converge. Nearly dependent columns, very unlike sites or too weak a "
            "penalty cause this. Use the method 'pooled'."
        )
    if here.point is not passed[-1]:
        trace.append(target.value(here := target.at(passed[-1])))
    if not trace[-1] <= min(at_null * (1 + 1e-9), 1e300):
        raise NotConverged(
            "The iteration stopped at a worse fit than an intercept alone. Ask for more 'rounds', or use the "
            "method 'pooled'."
        )
    return Solution(here.point, trace[-1], here, tuple(trace), converged=False)


def _is_at_rest(target: Target, here: Evaluation, passed: list[Array]) -> bool:
    """A gradient is also small in a flat valley. At a true minimum the loss rises ahead as it did behind.

    So a few earlier points are mirrored through this one, all in one round.
    """
    charge, noise = target.charge, target.noise(here)
    if charge.strength and not charge.kind.folded:
        return True
    behind = [passed[-1 - lag] for lag in (2, 4, 8, 16, 32, 64, 128, 256, 512) if lag < len(passed)]
    # A penalty's kink between two points would break the symmetry.
    behind = [each for each in behind if not charge.strength or np.array_equal(each != 0, here.point != 0)]
    if not behind:
        return True
    points = np.array([*behind, *(2 * here.point - each for each in behind)])
    values = target.at(here.point, points, order=0).others + np.array([*map(charge.value, points)])
    back, ahead = np.split(values - target.value(here), 2)
    return bool(np.all((back <= 1e-6 * noise) | (ahead > 0.1 * np.minimum(back, noise))))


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
