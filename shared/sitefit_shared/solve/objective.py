"""Objectives: a mean loss with its gradient and Hessian at a point, on chosen columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import structs

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.model.loss import Loss
from sitefit_shared.solve.problem import Problem
from sitefit_shared.solve.scaling import Scaling, support
from sitefit_shared.wire.sums import Anchor, Derivatives, Derived, Summarised, Summary, View

_NOTHING: Array = np.zeros(0)


@dataclass(frozen=True, slots=True)
class Wanted:
    """Derivatives up to `order` on `columns` (default all), off which the point must be zero.

    `scores` adds the gradient on every column. `others` are more points, for their loss alone. A loss
    above `ceiling` is of no interest, and may come back as infinite. `last` says that this point is
    expected to be the answer.
    """

    columns: Indices | None = None
    order: int = 2
    scores: bool = False
    others: Array | None = None
    ceiling: float = math.inf
    last: bool = False


class Evaluation(NamedTuple):
    """An infinite `loss` marks a point that cannot be used; `withheld` says that a policy is the reason."""

    point: Array
    loss: float
    gradient: Array = _NOTHING
    hessian: Array | None = None
    columns: Indices | None = None
    scores: Array | None = None
    others: Array = _NOTHING
    extras: Array = _NOTHING
    weight: float = 1.0
    withheld: bool = False
    widened: int = 0
    expected: bool = False
    summary: Summarised | None = None


class Objective(Protocol):
    @property
    def rough(self) -> bool:
        """Whether full Newton steps often fail and trying shorter ones in the same round is cheap."""

    def at(self, point: Array, wanted: Wanted) -> Evaluation: ...


@dataclass(frozen=True)
class Summed:
    """The mean loss over a problem's rows, in the coordinates of a view, or of a scaling.

    With `closing`, what is expected to be the last round also fetches what inference needs: the expected
    information in place of the Hessian, and the summary that `closing` asks for at the point, if any.
    """

    problem: Problem
    loss: Loss
    view: View = View()
    scaling: Scaling | None = None
    weight: float = math.inf
    anchor: Array | None = None
    stretch: float = 1.0
    extras: bool = False
    expected: bool = False
    closing: Callable[[Array], Summary | None] | None = None

    @property
    def rough(self) -> bool:
        return self.loss.bandwidth > 0 and self.problem.rows <= 20_000

    def at(self, point: Array, wanted: Wanted) -> Evaluation:
        request, summary = self.request(point, wanted), None
        if wanted.last and self.closing:
            request, summary = structs.replace(request, expected=True), self.closing(point)
        derived, *summaries = self.problem.ask_all([request, summary] if summary else [request])
        found = self.read(point, wanted, derived)
        return found._replace(expected=request.expected, summary=summaries[0] if summaries else None)

    def request(self, point: Array, wanted: Wanted) -> Derivatives:
        view, sent, others = self.view, point, wanted.others
        if scaling := self.scaling:
            columns = wanted.columns
            view = scaling.view(columns, view.part)
            sent = scaling.sent(point, columns)
            others = None if others is None else scaling.sent(others, columns)
        return Derivatives(
            view,
            self.loss,
            sent,
            wanted.order,  # type: ignore[arg-type]
            others,
            wanted.scores,
            self.extras,
            self.expected,
            # No site's share of the loss is more than the total.
            2 * wanted.ceiling * self.weight if wanted.ceiling > 0 else math.inf,
            self._anchor(),
            self.stretch,
        )

    def _anchor(self) -> Anchor | None:
        if self.anchor is None:
            return None
        if not self.scaling:
            return Anchor(self.view, self.anchor)
        columns = support(self.anchor)
        return Anchor(self.scaling.view(columns, self.view.part), self.scaling.sent(self.anchor, columns))

    def read(self, point: Array, wanted: Wanted, sums: Derived) -> Evaluation:
        weight = sums.weight or 1.0
        losses = np.where(sums.unusable > 0.5, np.inf, sums.losses / weight)
        gradient = _NOTHING if sums.gradient is None else sums.gradient / weight
        hessian = None if sums.hessian is None else sums.hessian / weight
        scores = None if sums.scores is None else sums.scores / weight
        if (scaling := self.scaling) and wanted.order:
            gradient = scaling.gradient(gradient, wanted.columns)
            hessian = None if hessian is None else scaling.hessian(hessian, wanted.columns)
            scores = None if scores is None else scaling.scores(scores)
        return Evaluation(
            point,
            float(losses[0]),
            gradient,
            hessian,
            wanted.columns,
            scores,
            losses[1:],
            _NOTHING if sums.extras is None else sums.extras / weight,
            sums.weight,
            sums.withheld > 0.5,
            round(sums.widened),
        )


@dataclass(frozen=True)
class Quadratic:
    """Least squares from its Gram matrix, which costs no round.

    The loss is (total − 2 cross'δ + δ'Hδ) / 2, where δ = θ − origin.
    """

    hessian: Array
    cross: Array
    total: float
    weight: float
    origin: Array
    rough = False

    def at(self, point: Array, wanted: Wanted) -> Evaluation:
        shift = point - self.origin
        scores = self.hessian @ shift - self.cross
        loss = max(float(self.total + (scores - self.cross) @ shift) / 2, 0.0)
        others = _NOTHING
        if wanted.others is not None:
            others = np.array([self.at(other, Wanted()).loss for other in wanted.others])
        gradient, hessian, columns = scores, self.hessian, wanted.columns
        if columns is not None:
            gradient, hessian = scores[columns], hessian[np.ix_(columns, columns)]
        return Evaluation(point, loss, gradient, hessian, columns, scores, others, weight=self.weight)
