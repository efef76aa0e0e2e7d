"""The line search that both Newton loops share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sitefit_shared.arrays import Array
from sitefit_shared.errors import Concentrated, NotConverged
from sitefit_shared.solve.objective import Evaluation, Objective, Wanted
from sitefit_shared.wire.sums import Derived

_SHORT_LADDER = 0.5 ** np.array([1, 2, 4, 7.0])
_LONG_LADDER = 0.5 ** np.array([0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10.0])
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Solution:
    """`value` is the objective at `point`, which is one last, tiny step from where `last` was evaluated."""

    point: Array
    value: float
    last: Evaluation
    trace: tuple[float, ...]
    converged: bool = True


def advance(
    objective: Objective,
    here: Evaluation,
    step: Array,
    gain: float,
    wanted: Wanted,
    penalty: Callable[[Array], float] = lambda point: 0.0,
) -> Evaluation:
    """Move by as much of `step` as brings a fair share of its predicted `gain`.

    Shorter steps are tried in the same round as the one that is evaluated in full.
    """
    value = here.loss + penalty(here.point)
    size, withheld = 1.0, False
    ladder = _LONG_LADDER if objective.rough else _SHORT_LADDER
    sizes = ladder if objective.rough else ladder[:0]
    while size > 1e-15:
        others = here.point + sizes[:, None] * step
        trial = objective.at(
            here.point + size * step, replace(wanted, others=others if sizes.size else None, ceiling=value)
        )
        withheld |= trial.withheld
        limit = value + _ROUNDING * abs(value)
        if trial.loss + penalty(trial.point) <= limit - 0.2 * size * gain:
            return trial
        values = trial.others + [penalty(other) for other in others]
        enough = values <= limit - 0.2 * sizes * gain
        if enough.any():
            size, sizes = sizes[np.where(enough, values, np.inf).argmin()], sizes[:0]
        else:
            size = sizes.min(initial=size) / 2
            sizes = size * ladder
    if withheld:
        raise effective_rows_refusal()
    raise NotConverged(
        "The fit stalled: no step lowers the loss. Fitted means may have reached the edge of their range; "
        "try the family's default link, fewer terms or a ridge penalty."
    )


def require_usable(start: Evaluation) -> Evaluation:
    if start.withheld:
        raise effective_rows_refusal()
    if not np.isfinite(start.loss):
        raise NotConverged(
            "The starting point gives means outside the family's range. Add an intercept, check the offset, "
            "or use the log or logit link."
        )
    return start


def require_released(sums: Derived) -> Derived:
    if sums.withheld:
        raise effective_rows_refusal()
    return sums


def effective_rows_refusal() -> Concentrated:
    return Concentrated(
        "The rule 'effective_rows' refuses this fit: near the answer, a few rows of one site carry most "
        "of its weight. Near-separation or extreme values cause this. Add a ridge penalty, or drop the term."
    )
