"""What a solver is given and what it gives back."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sitefit_shared.arrays import Array
from sitefit_shared.errors import TooWide
from sitefit_shared.model.design import Design
from sitefit_shared.wire.sums import Sum

# Below this many rows, a round costs more than a pass over the rows does.
_MANY_ROWS = 200_000


@dataclass(frozen=True)
class Problem:
    """A design's rows, wherever they are. `ask_all` answers its requests in one round.

    At the coordinator that is a sum over `sites`; at a worker it is the worker's own rows. `widest` is the
    most columns that a Hessian may have, and `tightest` the site whose policy says so.
    """

    design: Design
    rows: int
    ask_all: Callable[[Sequence[Sum[Any]]], Sequence[Any]]
    widest: int
    weighted: bool = False
    sites: int = 1
    tightest: str | None = None

    def ask[R](self, request: Sum[R]) -> R:
        return self.ask_all([request])[0]

    def too_wide(self, what: str, way_out: str) -> TooWide:
        refusal = TooWide(f"The rule 'columns' refuses this model: {what} for the site's rows. {way_out}")
        return refusal.at(self.tightest) if self.tightest else refusal

    @property
    def costly(self) -> bool:
        return self.rows >= _MANY_ROWS


@dataclass(frozen=True)
class Stop:
    """One strength on a penalty path, with its held-out loss or BIC."""

    strength: float
    coefficients: Array
    score: float
    score_error: float | None = None


@dataclass(frozen=True)
class Fit:
    """Arrays run over all the design's columns, with NaN for what is aliased or cannot be justified.

    `std_errors` stands in where there is no whole `covariance`. `df` is infinite for normal tests.
    `information` is the Hessian of the summed loss. Intervals are centred on `debiased`, where that is set.
    """

    coefficients: Array
    statistics: Mapping[str, float] = frozendict()
    covariance: Array | None = None
    std_errors: Array | None = None
    df: float = math.inf
    information: Array | None = None
    debiased: Array | None = None
    converged: bool = True
    notes: tuple[str, ...] = ()
    trace: tuple[float, ...] = ()
    path: tuple[Stop, ...] | None = None
