"""Where a generalised linear fit starts. The opening round's Gram matrix is made to do all that it can."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from sitefit_shared.arrays import Array
from sitefit_shared.errors import NotConverged, PolicyRefusal
from sitefit_shared.model.families import Exponential
from sitefit_shared.model.links import LINKS
from sitefit_shared.solve import algebra
from sitefit_shared.solve.conditioning import Basis
from sitefit_shared.solve.newton import newton
from sitefit_shared.solve.objective import Evaluation, Summed, Wanted
from sitefit_shared.solve.opening import null_predictor
from sitefit_shared.wire.sums import Moments, Part

# Multiplications in a Hessian, past which many gradients are cheaper than a few of it.
_DEAR_HESSIAN = 5e9


def starting(
    objective: Summed, family: Exponential, basis: Basis, null: float
) -> tuple[Array | Evaluation, Array | None]:
    """A start, and where Hessians are dear, the Cholesky factor of one to steer by."""
    problem, loss = objective.problem, objective.loss
    # A site with too few rows to sample would answer on all of them.
    count = min(problem.rows // max(1000 * basis.size, 1000 * problem.sites, 20_000), 64)
    if count >= 4 and problem.costly:
        with suppress(NotConverged, PolicyRefusal):
            return _from_sample(objective, family, basis, null, count)
    if basis.size < 300 or problem.rows * problem.design.filled**2 < _DEAR_HESSIAN:
        return _first_step(objective, family, basis, null, Wanted()), None
    mean, eta = basis.first.sums[-1:] / basis.first.weight, null_predictor(problem, loss, basis.first)
    curvature = family.terms(loss, mean, np.array([eta]), None, True).curvature[0]
    guess = np.sqrt(curvature / basis.first.weight) * basis.factor
    return _first_step(objective, family, basis, null, Wanted(order=1)), guess


def _first_step(
    objective: Summed, family: Exponential, basis: Basis, null: float, wanted: Wanted
) -> Array | Evaluation:
    """Scoring's first step from the null model is least squares, so it needs no round of its own."""
    design, link, constant = objective.problem.design, LINKS[objective.loss.link], basis.constant()
    origin = null * constant
    # With the identity link, or on normal outcomes, the loss need not be convex and that step may mislead.
    convex = "identity" not in (objective.loss.link, family.canonical)
    if design.offset is not None or not design.intercept or not convex:
        return origin
    eta = np.array(null)
    mean = link.mean(eta)
    step = (basis.least_squares() - mean * constant) / link.slope(eta, mean)
    for size in (1.0, 0.4, 0.1):
        here = objective.at(origin + size * step, replace(wanted, others=(origin + size / 2 * step)[None]))
        # A convex loss that is no higher here than half way is no higher than at the origin.
        if here.loss <= here.others[0] < np.inf:
            return here
    return origin


def _from_sample(
    objective: Summed, family: Exponential, basis: Basis, null: float, count: int
) -> tuple[Array, Array]:
    """The fit on one row in `count`, corrected by how that sample's least squares differs from the whole's.

    A row's slope is close to a multiple γ of its least-squares residual. So where the sample's gradient is
    zero, that of all rows is about γ X'(y − X b), with b the sample's least squares: a control variate.
    """
    problem, weight = objective.problem, basis.first.weight
    view = structs.replace(basis.view, part=Part("sample", count, width=basis.size))
    sampled = replace(objective, view=view, extras=True, closing=None)
    noise = basis.size * count / problem.rows
    start = _first_step(sampled, family, basis, null, Wanted())
    rough = newton(sampled, start, lambda value: noise * value, steps=12)
    sums = problem.ask(Moments(view, less_offset=objective.loss.link == "identity"))
    assert sums.gram is not None and rough.last.hessian is not None
    gram = sums.gram / sums.weight
    own, curved = algebra.cholesky(gram[:-1, :-1]), algebra.cholesky(rough.last.hessian)
    if not rough.converged or own is None or curved is None:
        raise NotConverged("The sample has no estimate.")
    # The sample's Hessian, stretched as its Gram matrix must be to become that of all rows.
    guess = curved @ algebra.triangular_inverse(own) @ basis.factor / np.sqrt(weight)
    fitted = algebra.solve_factored(own, gram[:-1, -1])
    unexplained = max(gram[-1, -1] - fitted @ gram[:-1, -1], 1e-8 * gram[-1, -1])
    multiple = (rough.last.extras[0] - rough.last.gradient @ fitted) / unexplained
    gradient = multiple * (basis.gram[:-1, -1] - basis.gram[:-1, :-1] @ fitted) / weight
    return rough.point - algebra.solve_factored(guess, gradient), guess
