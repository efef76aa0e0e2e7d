"""What an iteration fixes before its first step: the pooled objective, and a point to start from."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs

from sitefit_coordinator.methods.target import Target
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidData
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential, Quantile, family_of
from sitefit_shared.model.penalties import KINDS, Charge
from sitefit_shared.solve import bandwidth
from sitefit_shared.solve.glm import fit_glm
from sitefit_shared.solve.opening import open_basis
from sitefit_shared.solve.path import choose_strength
from sitefit_shared.solve.penalised import calibrate
from sitefit_shared.solve.proximal import Crowded
from sitefit_shared.solve.residuals import residual_spread
from sitefit_shared.solve.setting import prepare


def pooled_target(estimator: Estimator, sites: Sites) -> tuple[Target, list[str]]:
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


def mean_of_local_fits(target: Target) -> Array | None:
    """Over the sites that have one, if any has."""
    setting = target.setting
    if isinstance(family_of(setting.loss), Quantile):
        # Far from the answer a narrow kernel holds no rows.
        target = target.with_loss(bandwidth=max(setting.loss.bandwidth, 0.3 * setting.scale))
    request = replace(target, charge=target.charge.opening()).local(setting.null, 0.0)
    # A rough fit is start enough, but separation shows only in a close one.
    sums = target.solvers.sum(structs.replace(request, tolerance=1e-5) if request.strength else request)
    return sums.point / sums.weight if sums.weight > 0 else None


def require_estimate(target: Target, estimator: Estimator) -> None:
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


def smoothed(target: Target, start: Array) -> Target:
    problem, scaling, size = target.setting.problem, target.setting.scaling, target.setting.scale
    scale = max(
        residual_spread(problem, scaling.view(None), scaling.sent(start, None), size).scale, 1e-9 * size
    )
    rule = bandwidth.unpenalised_rule(problem.rows, start.size - scaling.intercept)
    return replace(target, setting=replace(target.setting.with_loss(bandwidth=rule * scale), scale=scale))
