"""Freezes a formula into a design. `scale`, `poly` and splines take their constants from the pooled rows."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidData, InvalidJob, suggestion
from sitefit_shared.model.design import Design, Factor, Numeric, Polynomial, Spline, Variable
from sitefit_shared.model.expression import Call, Expression, Quoted, call, label, number_text, rewrite
from sitefit_shared.model.families import Family
from sitefit_shared.model.formula import Formula
from sitefit_shared.model.levels import merge_levels
from sitefit_shared.model.selecting import bare_column
from sitefit_shared.model.table import spelling_key
from sitefit_shared.model.transforms import AsFactor, AsIs, AsPolynomial, AsSpline, Transform
from sitefit_shared.solve import algebra
from sitefit_shared.solve.conditioning import condition
from sitefit_shared.solve.problem import Problem
from sitefit_shared.solve.residuals import pooled_quantiles
from sitefit_shared.solve.scaling import standardise
from sitefit_shared.wire.messages import Surveyed
from sitefit_shared.wire.sums import Moments

# A spline's boundaries, since no minimum or maximum may leave a site.
_BOUNDARIES = (0.05, 0.95)


def freeze(
    formula: Formula,
    family: Family,
    surveys: Mapping[str, Surveyed],
    unweighted: Callable[[Design], Problem],
) -> tuple[Design, list[str]]:
    """The design, with notes. `unweighted` gives the same rows, without weights, under another design."""
    freezer = _Freezer(surveys, unweighted)
    outcome = freezer.outcome(formula.outcome, family)
    variables = tuple(map(freezer.variable, formula.variables))
    design = Design(variables, formula.terms, formula.intercept, outcome, formula.offset)
    if not design.width:
        raise InvalidJob("The model has no columns. Add a term or an intercept.")
    return design, freezer.notes


class _Freezer:
    def __init__(self, surveys: Mapping[str, Surveyed], unweighted: Callable[[Design], Problem]) -> None:
        self.surveys, self.unweighted = surveys, unweighted
        self.described = {*survey.levels for survey in surveys.values()}
        self.notes: list[str] = []
        self.standard = cache(self._standard)

    def levels(self, expression: Expression, forced: bool) -> tuple[str, ...] | None:
        name = label(expression) if forced else bare_column(expression)
        if name is None or name not in self.described:
            return None
        found = {site: survey.levels.get(name) for site, survey in self.surveys.items()}
        if not forced:
            # The same column may be described for a C(…) elsewhere in the formula.
            found = {
                site: levels if levels and levels.kind == "text" else None for site, levels in found.items()
            }
        return merge_levels(name, found, self.notes)

    def outcome(self, expression: Expression, family: Family) -> Expression:
        levels = self.levels(expression, forced=False)
        if levels is None:
            return self.scaled(expression)
        name = label(expression)
        if not family.takes_text:
            raise InvalidData(f"The outcome '{name}' holds text. For two levels, use the family binomial.")
        if len(levels) != 2:
            raise InvalidData(
                f"A binomial outcome needs two levels, and '{name}' has {len(levels)} on the rows in use. "
                f'Name the event, as in I({name} == "{levels[-1]}").'
            )
        self.notes.append(f"The event is {name} = '{levels[1]}', against '{levels[0]}'.")
        return call("==", expression, Quoted(levels[1]))

    def variable(self, asked: Transform) -> Variable:
        match asked:
            case AsIs(name, expression):
                if levels := self.levels(expression, forced=False):
                    return self.factor(AsFactor(name, expression, None), levels)
                return expression if isinstance(expression, str) else Numeric(name, self.scaled(expression))
            case AsFactor():
                return self.factor(asked, self.levels(asked.expression, forced=True) or ())
            case AsPolynomial():
                return self.polynomial(asked)
            case AsSpline():
                return self.spline(asked)

    def factor(self, asked: AsFactor, levels: tuple[str, ...]) -> Factor:
        if asked.reference is not None:
            first = {spelling_key(level): level for level in levels}.get(spelling_key(asked.reference))
            if first is None:
                raise InvalidJob(
                    f"In {asked.label}, no row in use has the level '{asked.reference}'. "
                    + suggestion(asked.reference, levels)
                )
            levels = (first, *(level for level in levels if level != first))
        if len(levels) == 1:
            self.notes.append(
                f"{asked.label} has one level on the rows in use, so it has no effect to estimate."
            )
        return Factor(asked.label, asked.expression, levels)

    def _standard(self, expression: Expression) -> tuple[float, float]:
        """The pooled mean and standard deviation."""
        problem = self.unweighted(Design.additive(Numeric(label(expression), expression)))
        scaling = standardise(problem, problem.ask(Moments(gram=False)))
        if not scaling.spread[1]:
            raise InvalidData(
                f"{label(expression)} is constant on the rows in use. Leave it out of the model."
            )
        return float(scaling.centre[1]), float(
            scaling.spread[1] * math.sqrt(problem.rows / (problem.rows - 1))
        )

    def scaled(self, expression: Expression) -> Expression:
        def fill_in(part: Call) -> Expression:
            if part.function != "scale":
                return part
            mean, sd = self.standard(inner := part.arguments[0])
            return call("/", call("(", call("-", inner, mean)), sd)

        return rewrite(expression, fill_in)

    def polynomial(self, asked: AsPolynomial) -> Polynomial:
        """R's `poly`: the powers, made orthonormal over the pooled rows."""
        expression, size = self.scaled(asked.expression), asked.degree + 1
        mean, sd = (0.0, 1.0) if asked.raw else self.standard(expression)

        def with_weights(weights: Array) -> Polynomial:
            return Polynomial(asked.label, expression, mean, sd, tuple(map(tuple, weights[1:].tolist())))

        if asked.raw:
            return with_weights(np.eye(size))
        problem = self.unweighted(Design.additive(with_weights(np.eye(size))))
        basis = condition(lambda view: problem.ask(Moments(view)), problem.ask(Moments()), intercept=True)
        if basis.size < size:
            raise InvalidData(f"{asked.label} needs more distinct values than its degree. Lower the degree.")
        weights = algebra.triangular_inverse(basis.factor)
        return with_weights((weights if basis.transform is None else basis.transform @ weights).T)

    def spline(self, asked: AsSpline) -> Spline:
        expression, inner, ends = self.scaled(asked.expression), asked.knots, asked.boundaries
        if ends is None or (isinstance(inner, int) and inner):
            # Evenly spaced in rank between the boundaries, as R places them.
            low, high = (0.0, 1.0) if ends else _BOUNDARIES
            shares = np.linspace(low, high, 2 + (inner if isinstance(inner, int) else 0))
            problem = self.unweighted(Design.additive(outcome=expression))
            found = pooled_quantiles(problem, np.clip(shares, 0.01, 0.99), *self.standard(expression))
            # Rounded, so that the note's knots give the same fit anywhere else.
            digits = 3 - math.floor(math.log10(self.standard(expression)[1]))
            knots = [round(float(knot), digits) for knot in found]
            ends, inner = (
                ends or (knots[0], knots[-1]),
                tuple(knots[1:-1]) if isinstance(inner, int) else inner,
            )
        inner = () if isinstance(inner, int) else inner
        everything = (ends[0], *inner, ends[1])
        listed = ", ".join(map(number_text, everything))
        if (np.diff(everything) <= 0).any():
            raise InvalidJob(
                f"The knots of {asked.label} must differ and lie inside its boundaries, but with those they "
                f"are {listed}. Give knots = c(…) and Boundary.knots = c(low, high)."
            )
        self.notes.append(f"{asked.label} has the knots {listed}; the first and last are its boundaries.")
        return Spline(asked.label, expression, everything, asked.degree, asked.natural)
