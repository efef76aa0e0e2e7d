"""How a design cuts a site's rows apart. Its sums are sums over those pieces too, and can be differenced.

Cuts are stored, under the site's own names for columns, so their fields must not change between releases.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from sitefit_shared.model.design import Design, Factor, Spline, expression_of
from sitefit_shared.model.expression import SITE, Call, Expression, call, columns_in, label, parts
from sitefit_worker.engine.cohort import Cohort, numeric_parts
from sitefit_worker.engine.profile import Profile


class Levels(Struct, frozen=True, tag="levels"):
    """The cells of one or more crossed factors. A column of two values counts as a factor."""

    factors: tuple[Expression, ...]


class Kink(Struct, frozen=True, tag="kink"):
    """`abs(inner)`. Its cells are the two sides; a row right on it adds nothing to either, and is in none."""

    inner: Expression

    @property
    def factors(self) -> tuple[Expression, ...]:
        return (call("/", self.inner, call("abs", self.inner)),)


class Steps(Struct, frozen=True, tag="steps"):
    """`floor(inner)`."""

    inner: Expression


class Knots(Struct, frozen=True, tag="knots"):
    inner: Expression
    knots: tuple[float, ...]
    degree: int


type Celled = Levels | Kink
type Cut = Levels | Kink | Steps | Knots


class Cuts(NamedTuple):
    """Each of `conditions` holds on a set of rows. Each of `within` cuts all rows (None), or such a set."""

    conditions: list[Expression]
    within: list[tuple[Cut, Expression | None]]


def read_by(cut: Cut) -> set[str]:
    return {*columns_in(each) for each in (cut.factors if isinstance(cut, Levels) else [cut.inner])}


def in_words(cut: Cut) -> str:
    match cut:
        case Levels(factors):
            return f"the levels of {':'.join(map(label, factors))}"
    return f"the {type(cut).__name__.lower()} in {', '.join(sorted(read_by(cut)))}"


def parts_of(design: Design, cohort: Cohort) -> list[Expression]:
    """Every numeric part of a design's expressions. Plain columns are left to the design's own profile."""
    derived = [expression_of(each) for each in design.variables if not isinstance(each, str)]
    return numeric_parts([design.outcome, design.offset, cohort.selection.weights, *derived], cohort.schema)


def find_cuts(
    design: Design, cohort: Cohort, columns: Profile, numeric: Sequence[Expression], found: Profile
) -> Cuts:
    """`columns` profiles the design's columns, and `found` the `numeric` parts of its expressions."""
    own = cohort.naming.in_own_names
    pairs = zip(numeric, found.two_valued(cohort.rows), found.high.tolist(), strict=True)
    highs = {part: high for part, is_two_valued, high in pairs if is_two_valued}
    indicators = {part: call("==", part, high) for part, high in highs.items() if isinstance(part, Call)}
    binary = {*filter(lambda part: isinstance(part, str), highs), *_binary_variables(design, cohort, columns)}
    within: list[tuple[Cut, Expression | None]] = [
        (Levels((own(name),)), None) for name in sorted(binary, key=str)
    ]
    within += [(Kink(own(inner)), None) for inner in filter(None, map(_kinked, numeric))]
    within += [(Steps(own(inner)), None) for inner in filter(None, map(_floored, numeric))]
    for variable in design.variables:
        if isinstance(variable, Spline):
            knots = variable.knots if variable.natural else variable.knots[1:-1]
            if variable.degree == 1:
                within += [(Kink(call("-", own(variable.expression), knot)), None) for knot in knots]
            elif knots:
                within.append((Knots(own(variable.expression), knots, variable.degree), None))
    for term in design.terms:
        variables = [design.variables[position] for position in term]
        if len(term) == 1 and isinstance(variables[0], str):
            continue
        inner = [*parts(expression_of(each)) for each in variables]
        crossed = [each.expression for each in variables if isinstance(each, Factor)]
        factors = {own(each) for each in (*crossed, *filter(binary.__contains__, inner)) if each != SITE}
        if factors:
            levels = Levels(tuple(sorted(factors, key=repr)))
            within += [(levels, None), *((levels, indicators[each]) for each in inner if each in indicators)]
    return Cuts([*indicators.values()], within)


def _binary_variables(design: Design, cohort: Cohort, columns: Profile) -> Iterator[Expression]:
    alone = {term.variables[0]: term.start for term in design.layout if len(term.variables) == 1}
    two_valued = columns.two_valued(cohort.rows)
    for position, name in enumerate(design.variables):
        if isinstance(name, str) and (
            two_valued[alone[position]]
            if position in alone
            else cohort.profile([name]).two_valued(cohort.rows)[0]
        ):
            yield name


def _kinked(part: Expression) -> Expression | None:
    match part:
        case Call("abs", (inner,)):
            return inner
        case Call("pmin" | "pmax", (a, b)):
            return call("-", a, b)
    return None


def _floored(part: Expression) -> Expression | None:
    match part:
        case Call("floor", (inner,)):
            return inner
        case Call("%/%" | "%%", (a, b)):
            return call("/", a, b)
    return None
