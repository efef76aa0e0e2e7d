"""Newton's method, for every smooth unpenalised objective at the coordinator and at a site."""

from collections.abc import Callable

import numpy as np

from sitefit_shared.arrays import Array
from sitefit_shared.errors import NotConverged
from sitefit_shared.solve import algebra
from sitefit_shared.solve.objective import Evaluation, Objective, Wanted
from sitefit_shared.solve.search import Solution, advance, require_usable

MOST_STEPS = 200

# Sees each step before it is taken: where from, the step, and its gain over the last one's.
type Watch = Callable[[Evaluation, Array, float, float], None]


def newton(
    objective: Objective,
    start: Array | Evaluation,
    tolerance: Callable[[float], float],
    *,
    steps: int | None = None,
    guess: Array | None = None,
    damping: Array | float = 0.0,
    watch: Watch | None = None,
) -> Solution:
    """Minimise until a step would gain less than `tolerance(loss)`, or for a set number of `steps`.

    `guess` is the Cholesky factor of a rough Hessian. With it, rounds fetch only the gradient for as long as
    that converges fast. The last one always fetches the Hessian. `damping` is added to it, to bound steps
    where it has no curvature.
    """
    if not isinstance(start, Evaluation):
        start = objective.at(start, Wanted(order=2 if guess is None else 1))
    here, factor = require_usable(start), guess
    trace, previous = [here.loss], np.inf
    secants: list[tuple[Array, Array]] = []
    for taken in range(1, (steps or MOST_STEPS) + 1):
        if here.hessian is not None:
            factor, secants = algebra.shifted_cholesky(here.hessian + damping), []
        assert factor is not None
        step = -_steered(factor, secants, here.gradient)
        gain = -float(here.gradient @ step) / 2
        if watch and not here.expected:
            watch(here, step, gain, previous)
        enough = tolerance(here.loss)
        arrived = gain <= enough and here.hessian is not None
        if arrived or taken == steps:
            return Solution(here.point + step, here.loss - gain, here, (*trace, here.loss - gain), arrived)
        rate = gain / previous if taken > 1 else 1.0
        # Convergence is quadratic on the Hessian. On a guess it is linear, and its rate varies.
        last = gain * (min(3 * rate, 1) if here.hessian is None else rate**2) <= enough
        # A Hessian costs about as much as a gradient for every 15 columns.
        worthwhile = (taken == 1 or rate < 0.05) if step.size < 300 else taken < 40
        cheap = here.hessian is None and worthwhile and not last
        wanted = Wanted(order=1 if cheap else 2, last=last and not here.expected)
        there = advance(objective, here, step, gain, wanted)
        if cheap and (moved := there.point - here.point) @ (change := there.gradient - here.gradient) > 0:
            secants.append((moved, change))
        here, previous = there, gain
        trace.append(here.loss)
    raise NotConverged(
        f"The fit did not converge in {MOST_STEPS} steps. Rescale extreme columns, try the family's default "
        "link, or add a ridge penalty."
    )


def _steered(factor: Array, secants: list[tuple[Array, Array]], gradient: Array) -> Array:
    """H⁻¹ gradient, with H corrected by BFGS for each step since and the gradient's change along it."""
    if not secants:
        return algebra.solve_factored(factor, gradient)
    step, change = secants[-1]
    along = step @ gradient / (step @ change)
    rest = _steered(factor, secants[:-1], gradient - along * change)
    return rest + (along - change @ rest / (step @ change)) * step
