"""Requests whose replies are sums over rows, so that sites' replies add up to the pooled one.

A request's `blank` is its reply on no rows. Its `by_row`, if it has one, is the view whose rows, each times
itself, add up to its matrices. From these two, `layout` knows which numbers must travel.
"""

import math
from typing import Literal, NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.model.loss import Loss


class Sum[R](Protocol):
    def blank(self, columns: int) -> R:
        """The reply with every number zero, for a design of so many columns."""


class Part(Struct, frozen=True):
    """Some of a site's rows, drawn by the site: one of `count` folds, all but that fold, or a sample.

    A sample's sums are scaled up to stand for all rows. `width` is the widest Hessian that will be asked.
    """

    kind: Literal["fold", "rest", "sample"]
    count: int
    index: int = 0
    width: int = 1


class View(Struct, frozen=True, omit_defaults=True):
    """The matrix (X[part, columns] − centre) @ matrix, in place of the design X. `columns` are in order."""

    columns: Indices | None = None
    centre: Array | None = None
    matrix: Array | None = None
    part: Part | None = None

    def width(self, columns: int) -> int:
        if self.matrix is not None:
            return self.matrix.shape[1]
        return columns if self.columns is None else self.columns.size


class MomentSums(NamedTuple):
    """Weighted sums of the view's columns, with the outcome as one more, last."""

    weight: float
    log_weights: float
    offset: float
    sums: Array
    squares: Array
    gram: Array | None


class Moments(Struct, frozen=True, omit_defaults=True):
    """The outcome counts less `shift`, and with `less_offset` less the offset too."""

    view: View = View()
    gram: bool = True
    less_offset: bool = True
    shift: float = 0.0

    @property
    def by_row(self) -> View:
        return self.view

    def blank(self, columns: int) -> MomentSums:
        size = self.view.width(columns) + 1
        return MomentSums(0.0, 0.0, 0.0, np.zeros(size), np.zeros(size), _square(size, self.gram))


class Derived(NamedTuple):
    """`losses` and `unusable` have an entry for the point, then one for each of the others.

    `unusable` counts the sites where a loss is not finite, is above the ceiling, or is withheld by the
    policy; such a site adds nothing else. `withheld` counts the last kind at the point, and `widened` the
    sites that used a wider kernel than was asked.
    """

    weight: float
    losses: Array
    unusable: Array
    withheld: float
    widened: float
    gradient: Array | None
    hessian: Array | None
    scores: Array | None
    extras: Array | None


class Anchor(Struct, frozen=True):
    """A point on columns of its own."""

    view: View
    point: Array


class Derivatives(Struct, frozen=True, omit_defaults=True):
    """The loss at `point` with its first `order` derivatives, and the loss alone at each row of `others`.

    `scores` adds the gradient on every column of the design, and `extras` the family's own two sums.
    `expected` asks for the expected information. A site whose policy needs a wider kernel chooses it at
    `anchor`, so that the loss stays one function while the point moves; it then widens it `stretch` times.
    """

    view: View
    loss: Loss
    point: Array
    order: Literal[0, 1, 2] = 2
    others: Array | None = None
    scores: bool = False
    extras: bool = False
    expected: bool = False
    ceiling: float = math.inf
    anchor: Anchor | None = None
    stretch: float = 1.0

    @property
    def by_row(self) -> View:
        return self.view

    def blank(self, columns: int) -> Derived:
        width, points = self.view.width(columns), 1 + (0 if self.others is None else len(self.others))
        return Derived(
            0.0,
            np.zeros(points),
            np.zeros(points),
            0.0,
            0.0,
            np.zeros(width) if self.order else None,
            _square(width, self.order == 2),
            np.zeros(columns) if self.scores else None,
            np.zeros(2) if self.extras else None,
        )


class Summarised(NamedTuple):
    """`losses` are at the point and at the null model; `no_null` counts sites where that is infinite."""

    losses: Array
    no_null: float
    pearson: float
    constant: float
    clusters: float
    meat: Array | None


class Summary(Struct, frozen=True, omit_defaults=True):
    """What fit statistics and sandwich covariances need. The null model predicts `null` plus the offset.

    `meat` sums the outer products of the scores of rows or of clusters, or of the weighted rows themselves.
    Without a `point`, only the null model's loss and the likelihood's constant are summed.
    """

    view: View
    loss: Loss
    point: Array | None
    null: float = 0.0
    meat: Literal["rows", "clusters", "weights"] | None = None

    @property
    def by_row(self) -> View | None:
        return None if self.meat == "clusters" else self.view

    def blank(self, columns: int) -> Summarised:
        return Summarised(np.zeros(2), 0.0, 0.0, 0.0, 0.0, _square(self.view.width(columns), bool(self.meat)))


class Counted(NamedTuple):
    total: float
    squares: Array
    below: Array


class Counts(Struct, frozen=True, omit_defaults=True):
    """Smoothed counts of residuals below `size` even steps from `low` to `high`, and their sum and squares.

    Sum and squares are about the grid's middle. With `per_weight`, residuals are multiplied by their weights.
    """

    view: View
    point: Array
    low: float
    high: float
    size: int = 129
    per_weight: bool = False

    def blank(self, columns: int) -> Counted:
        return Counted(0.0, np.zeros(1), np.zeros(self.size))


class Multiplied(NamedTuple):
    products: Array


class Products(Struct, frozen=True):
    """Every design column's weighted product with one combination of the view's columns."""

    view: View
    direction: Array

    def blank(self, columns: int) -> Multiplied:
        return Multiplied(np.zeros(columns))


def _square(size: int, wanted: bool) -> Array | None:
    """Read-only, and so of no cost whatever its size."""
    return np.ndarray((size, size), np.float64, bytes(8), strides=(0, 0)) if wanted else None
