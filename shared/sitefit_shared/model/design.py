"""The frozen design: fixed once from the pooled survey, then replayed by every site and every prediction."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from sitefit_shared import limits
from sitefit_shared.arrays import Array, Indices
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model.expression import Expression
lazy from sitefit_shared.model import splines

INTERCEPT = "Intercept"


class Numeric(Struct, frozen=True, tag="numeric"):
    label: str
    expression: Expression


class Factor(Struct, frozen=True, tag="factor"):
    """The first level is the reference."""

    label: str
    expression: Expression
    levels: tuple[str, ...]


class Polynomial(Struct, frozen=True, tag="polynomial"):
    """Column j is Σ_k weights[j][k] z^k, where z = (x − centre) / scale."""

    label: str
    expression: Expression
    centre: float
    scale: float
    weights: tuple[tuple[float, ...], ...]

    @property
    def width(self) -> int:
        return len(self.weights)

    def basis(self, x: Array) -> Array:
        return np.polynomial.polynomial.polyval((x - self.centre) / self.scale, np.array(self.weights).T)


class Spline(Struct, frozen=True, tag="spline"):
    """R's `bs` or `ns`. The first and last of `knots` are the boundaries."""

    label: str
    expression: Expression
    knots: tuple[float, ...]
    degree: int
    natural: bool

    @property
    def width(self) -> int:
        return len(self.knots) - 2 + (1 if self.natural else self.degree)

    def basis(self, x: Array) -> Array:
        return splines.natural(x, self.knots) if self.natural else splines.plain(x, self.knots, self.degree)


# A bare string is a numeric column, which keeps a wide design short on the wire.
type Variable = str | Numeric | Factor | Polynomial | Spline


def expression_of(variable: Variable) -> Expression:
    return variable if isinstance(variable, str) else variable.expression


def label_of(variable: Variable) -> str:
    return variable if isinstance(variable, str) else variable.label


@dataclass(frozen=True, slots=True)
class Term:
    """A run of design columns. `skips` is 1 for each factor whose reference level has no column."""

    variables: tuple[int, ...]
    skips: tuple[int, ...]
    widths: tuple[int, ...]
    start: int
    stop: int


class Design(Struct, frozen=True, dict=True, omit_defaults=True):
    """Each of `terms` is a product of `variables`, given by position."""

    variables: tuple[Variable, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    outcome: Expression
    offset: Expression | None = None

    @classmethod
    def additive(cls, *variables: Variable, outcome: Expression = 0.0) -> Design:
        return cls(variables, tuple((position,) for position in range(len(variables))), True, outcome)

    @cached_property
    def layout(self) -> tuple[Term, ...]:
        """The intercept and the terms, coded by R's rule.

        A factor drops its reference level where the rest of its term lies within an earlier term.
        """
        found = [Term((), (), (), 0, 1)] if self.intercept else []
        stop, constant = len(found), self.intercept
        for number, term in enumerate(self.terms):
            if len(term) == 1 and isinstance(self.variables[term[0]], str):
                found.append(Term(term, (0,), (1,), stop, stop := stop + 1))
                continue
            skips, widths = [], []
            for position in term:
                variable, skip = self.variables[position], 0
                if isinstance(variable, Factor):
                    rest = set(term) - {position}
                    skip = int(any(map(rest.issubset, self.terms[:number])) if rest else constant)
                    constant = True
                    widths.append(len(variable.levels) - skip)
                else:
                    widths.append(variable.width if isinstance(variable, Polynomial | Spline) else 1)
                skips.append(skip)
            found.append(Term(term, tuple(skips), tuple(widths), stop, stop := stop + math.prod(widths)))
            if stop > limits.DESIGN_COLUMNS:
                raise InvalidJob(
                    f"The model has more than {limits.DESIGN_COLUMNS:,} columns. Cross fewer factors."
                )
        return tuple(found)

    @cached_property
    def width(self) -> int:
        return self.layout[-1].stop if self.layout else 0

    @cached_property
    def term_of(self) -> Indices:
        """For each column, its term's position in `layout`."""
        return np.repeat(np.arange(len(self.layout)), [term.stop - term.start for term in self.layout])

    @cached_property
    def exclusive(self) -> tuple[int, ...]:
        """The positions in `layout` of the terms of several columns in which no row has two entries."""
        return tuple(
            number
            for number, term in enumerate(self.layout)
            if term.stop - term.start > 1
            and not any(isinstance(self.variables[each], Polynomial | Spline) for each in term.variables)
        )

    @cached_property
    def filled(self) -> int:
        """The most entries that one row can have."""
        return self.width - sum(
            self.layout[each].stop - self.layout[each].start - 1 for each in self.exclusive
        )

    @cached_property
    def term_labels(self) -> tuple[str, ...]:
        return tuple(
            ":".join(label_of(self.variables[position]) for position in term.variables) or INTERCEPT
            for term in self.layout
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names. Within an interaction the first variable changes fastest, as in R."""
        found: list[str] = []
        for term in self.layout:
            pieces = [
                _column_names(self.variables[position], skip)
                for position, skip in zip(term.variables, term.skips, strict=True)
            ]
            found += (":".join(reversed(names)) or INTERCEPT for names in itertools.product(*pieces[::-1]))
        return tuple(found)


def _column_names(variable: Variable, skip: int) -> list[str]:
    match variable:
        case Factor(label, _, levels):
            return [f"{label}[{'T.' * skip}{level}]" for level in levels[skip:]]
        case Polynomial() | Spline():
            return [f"{variable.label}[{number + 1}]" for number in range(variable.width)]
    return [label_of(variable)]
