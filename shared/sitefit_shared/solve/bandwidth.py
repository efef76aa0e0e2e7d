"""Bandwidths for the smoothed check loss, and the stages by which a narrow one is reached."""

import math
from collections.abc import Callable, Iterator

from scipy.special import ndtri

from sitefit_shared.arrays import Array
from sitefit_shared.errors import Concentrated
from sitefit_shared.solve.search import Solution

_SHRINK = 4.0


def unpenalised_rule(rows: int, columns: int) -> float:
    """conquer's bandwidth, in units of the residuals' scale."""
    return max(0.05, ((columns + math.log(rows)) / rows) ** 0.4)


def penalised_rule(rows: int, columns: int, quantile: float) -> float:
    return max(0.05, math.sqrt(quantile * (1 - quantile)) * (math.log(max(columns, 1)) / rows) ** 0.25)


def hall_sheather_rule(rows: int, quantile: float) -> float:
    """The bandwidth of `summary.rq(se = "ker")`, in units of the residuals' scale."""
    z = ndtri(quantile)
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    reach = (ndtri(0.975) ** 2 * 1.5 * density**2 / (2 * z * z + 1) / rows) ** (1 / 3)
    while not reach < quantile < 1 - reach:
        reach /= 2
    return float(ndtri(quantile + reach) - ndtri(quantile - reach))


def stages(
    solve: Callable[[float, Array], Solution], start: Array, wide: float, narrow: float
) -> Iterator[tuple[float, Solution]]:
    """Solve at bandwidths that shrink fourfold from `wide`, ending at `narrow`."""
    bandwidth, earlier = wide if wide > 2 * narrow else narrow, None
    while True:
        solution = solve(bandwidth, start)
        yield bandwidth, solution
        if bandwidth <= narrow:
            return
        following = bandwidth / _SHRINK if bandwidth > 1.5 * _SHRINK * narrow else narrow
        start = solution.point
        if earlier is not None:
            # Once few rows are left in the kernel, the solution moves linearly with the bandwidth.
            trend = (start - earlier[1]) / (earlier[0] - bandwidth)
            start = start + (start != 0) * trend * (bandwidth - following)
        earlier, bandwidth = (bandwidth, solution.point), following


def too_narrow(solve: Callable[[float, Array], Solution], start: Array, bandwidth: float) -> Concentrated:
    """The refusal of a kernel that some site had to widen, with a bandwidth that none has to."""
    for _ in range(40):
        bandwidth *= 2
        solution = solve(bandwidth, start)
        start = solution.point
        if not solution.last.widened:
            break
    return Concentrated(
        "The rule 'effective_rows' refuses so narrow a kernel: at some site it would cover too few rows. "
        f"Give a 'bandwidth' of {1.05 * bandwidth:.2g} or more, or leave out the smallest site."
    )


def smoothed(solve: Callable[[float, Array], Solution], start: Array, wide: float, asked: float) -> Solution:
    """The solution at exactly the bandwidth that a job asked for, which every site must allow."""
    for bandwidth, solution in stages(solve, start, wide, asked):
        if solution.last.widened:
            # Sites chose their kernels at the stage's start, so let them choose again at its answer.
            solution = solve(bandwidth, solution.point)
            if solution.last.widened:
                raise too_narrow(solve, solution.point, bandwidth)
    return solution
