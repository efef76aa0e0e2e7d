"""The closed set of functions that an expression may use, and their values on a table.

A missing value is NaN, and conditions follow R's three-valued logic.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sitefit_shared import limits
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidData, InvalidJob, suggestion
from sitefit_shared.model.expression import Call, Expression, Quoted, label, number_text
from sitefit_shared.model.table import Table, Text, spelling_key


def _comparison(compare: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


def _both(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0.0, np.where(np.isnan(a) | np.isnan(b), np.nan, 1.0))


def _negation(a: Array) -> Array:
    return np.where(np.isnan(a), np.nan, a == 0)


def _choice(condition: Array, a: Array, b: Array) -> Array:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, a, b))


# Keyed by name and number of arguments.
_NUMERIC: dict[tuple[str, int], Callable[..., Any]] = {
    ("TRUE", 0): lambda: np.float64(1),
    ("FALSE", 0): lambda: np.float64(0),
    ("+", 1): np.positive,
    ("-", 1): np.negative,
    ("!", 1): _negation,
    ("+", 2): np.add,
    ("-", 2): np.subtract,
    ("*", 2): np.multiply,
    ("/", 2): np.divide,
    ("^", 2): lambda a, b: a**b,
    ("%%", 2): np.mod,
    ("%/%", 2): np.floor_divide,
    ("==", 2): _comparison(np.equal),
    ("!=", 2): _comparison(np.not_equal),
    ("<", 2): _comparison(np.less),
    ("<=", 2): _comparison(np.less_equal),
    (">", 2): _comparison(np.greater),
    (">=", 2): _comparison(np.greater_equal),
    ("&", 2): _both,
    ("|", 2): lambda a, b: _negation(_both(_negation(a), _negation(b))),
    ("log", 1): np.log,
    ("log", 2): lambda a, base: np.log(a) / np.log(base),
    ("log2", 1): np.log2,
    ("log10", 1): np.log10,
    ("log1p", 1): np.log1p,
    ("exp", 1): np.exp,
    ("sqrt", 1): np.sqrt,
    ("abs", 1): np.abs,
    ("floor", 1): np.floor,
    ("sin", 1): np.sin,
    ("cos", 1): np.cos,
    ("pmin", 2): np.minimum,
    ("pmax", 2): np.maximum,
    ("ifelse", 3): _choice,
}
_OTHERS = {("(", 1), ("I", 1), ("is.na", 1), ("%in%", 2)}
_INSTEAD = {
    "relevel": 'Choose the reference with C(x, ref="b").',
    "cut": "Band a number with comparisons, as in C((age > 40) + (age > 60)), or use ns(age, 3).",
    "Surv": "There are no survival models, but a poisson one with offset(log(time)) gives rates.",
}
TERM_FUNCTIONS = ("C", "factor", "as.factor", "poly", "bs", "ns", "scale", "offset", "cbind")


def check(expression: Expression, also: tuple[str, ...] = ()) -> None:
    """Refuse an expression that is too large, or calls anything but the offered functions and `also`."""
    pending, size = [(expression, 0)], 0
    while pending:
        part, depth = pending.pop()
        size += 1
        if depth > limits.EXPRESSION_DEPTH or size > limits.EXPRESSION_PARTS:
            raise InvalidJob(
                f"An expression may nest {limits.EXPRESSION_DEPTH} deep and have "
                f"{limits.EXPRESSION_PARTS:,} parts. Simplify it, or ask the sites for a derived column."
            )
        match part:
            case Call("%in%", (left, right)):
                pending += [(member, depth + 1) for member in (left, *_members(right))]
            case Call(function, arguments):
                signature = (function, len(arguments))
                if function == "scale" and len(arguments) != 1:
                    raise InvalidJob("'scale' takes one argument. To centre alone, write I(x - 50).")
                if signature not in _NUMERIC and signature not in _OTHERS and function not in also:
                    raise InvalidJob(_not_offered(function))
                pending += [(argument, depth + 1) for argument in arguments]


def _not_offered(function: str) -> str:
    counts = sorted(count for name, count in [*_NUMERIC, *_OTHERS] if name == function)
    if counts:
        return f"'{function}' takes {' or '.join(map(str, counts))} argument(s)."
    if function in TERM_FUNCTIONS:
        return f"'{function}(…)' cannot stand here. Make it a term of its own in the formula."
    if function in _INSTEAD:
        return f"'{function}' is not offered. {_INSTEAD[function]}"
    if function == "=":
        return "This function takes no named arguments. Compare with '=='."
    offered = [name for name, count in [*_NUMERIC, *sorted(_OTHERS)] if count and name[0].isalpha()]
    return (
        f"'{function}' is not offered in an expression. {suggestion(function, [*offered, *TERM_FUNCTIONS])} "
        "If it begins a column's name, put the whole name in `backticks`."
    )


def _members(collection: Expression) -> tuple[Expression, ...]:
    """The right side of `%in%`: `c(…)`, a range such as `1:3`, or one value."""
    match collection:
        case Call("c", members):
            return members
        case Call(":", (float(low), float(high))) if abs(high - low) < limits.EXPRESSION_PARTS:
            return tuple(np.arange(min(low, high), max(low, high) + 0.5).tolist())
    return (collection,)


def numbers(expression: Expression, table: Table) -> Array:
    """An expression's value for each row."""
    if isinstance(expression, str):
        return _number(expression, table)
    with np.errstate(all="ignore"):
        values = _number(expression, table)
    return values if np.ndim(values) else np.full(table.rows, values)


def categories(expression: Expression, table: Table) -> Text:
    """An expression's value as levels. Numbers become levels by their printed form."""
    if text := text_of(expression, table):
        return text
    distinct, codes = np.unique(numbers(expression, table) + 0.0, return_inverse=True)
    known = distinct[~np.isnan(distinct)]
    codes[codes >= known.size] = -1
    return Text(codes.astype(np.int32), tuple(map(number_text, known.tolist())))


def text_of(expression: Expression, table: Table) -> Text | None:
    """The text column that an expression stands for, if it does."""
    match expression:
        case str() if isinstance(column := table.column(expression), Text):
            return column
        case Call("(" | "I", (inner,)):
            return text_of(inner, table)
    return None


def _number(expression: Expression, table: Table) -> Any:
    match expression:
        case str():
            column = table.column(expression)
            if isinstance(column, Text):
                raise InvalidData(
                    column.doubt
                    or f"The column '{expression}' holds text where numbers are needed. "
                    "Use it as a factor, or compare it with a quoted level."
                )
            return column.values
        case Quoted(text):
            try:
                return np.float64({"true": "1", "false": "0"}.get(spelling_key(text), text))
            except ValueError:
                raise InvalidData(
                    f'"{text}" is text, which can only be compared with a text column. To make groups, '
                    "number them, as in C(ifelse(age > 60, 2, 1))."
                ) from None
        case Call("(" | "I", (inner,)):
            return _number(inner, table)
        case Call("is.na", (inner,)):
            levels = text_of(inner, table)
            return 1.0 * (levels.codes < 0 if levels else np.isnan(_number(inner, table)))
        case Call("%in%", (left, right)):
            matches = (_number(Call("==", (left, member)), table) == 1 for member in _members(right))
            return np.minimum(sum(matches, np.float64(0)), 1.0)
        case Call("==" | "!=" as operator, (a, b)) if (same := _same_text(a, b, table)) is not None:
            return same if operator == "==" else 1 - same
        case Call(function, arguments):
            try:
                values = [_number(argument, table) for argument in arguments]
            except InvalidData as error:
                if any(isinstance(argument, Quoted) for argument in arguments):
                    raise InvalidData(f"In {label(expression)}: {error.detail}") from None
                raise
            return _NUMERIC[function, len(values)](*values)
    return np.float64(expression)


def _same_text(a: Expression, b: Expression, table: Table) -> Array | None:
    """Where a text column equals a quoted level or another text column. None if these are not text."""
    if isinstance(a, Quoted):
        a, b = b, a
    left = text_of(a, table)
    right = Text(np.zeros(1, np.int32), (b.text,)) if isinstance(b, Quoted) else text_of(b, table)
    if left is None and isinstance(a, str) and right and np.isnan(values := _number(a, table)).all():
        return values  # A column with no values has no kind.
    if left is None or right is None:
        return None
    positions = {spelling_key(level): float(code) for code, level in enumerate(left.levels)}
    translated = np.array([*(positions.get(spelling_key(level), -2) for level in right.levels), np.nan])
    return _comparison(np.equal)(np.where(left.codes < 0, np.nan, left.codes), translated[right.codes])
