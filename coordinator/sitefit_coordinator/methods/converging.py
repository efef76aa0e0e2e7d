"""Takes an algorithm's steps until the pooled objective is at its minimum, or says why it is not."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from sitefit_coordinator.methods.method import MOST_ROUNDS
from sitefit_coordinator.methods.target import Target
from sitefit_shared.arrays import Array
from sitefit_shared.errors import NotConverged
from sitefit_shared.solve.objective import Evaluation
from sitefit_shared.solve.search import Solution, require_usable

# The gain that may be left, in squared standard errors.
TOLERANCE = 1e-8

type Steps = Callable[[Target, Evaluation], Iterator[Evaluation | Array]]
"""An algorithm yields each new point: evaluated, if that was part of the step or the end seems near."""


def converge(target: Target, steps: Steps, start: Array, rounds: int | None) -> Solution:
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
        return converge(fixed, steps, passed[-1], left)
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
