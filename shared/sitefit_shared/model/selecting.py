"""From a formula to the rows and columns that sites are asked to survey."""

from collections.abc import Collection, Sequence

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.expression import Call, Expression, call, columns_in, fills_gaps, rewrite
from sitefit_shared.model.formula import Formula, read_condition
from sitefit_shared.model.transforms import AsFactor, AsIs
from sitefit_shared.wire.messages import Selection, Surveyed


def bare_column(expression: Expression) -> str | None:
    """The column that an expression is, brackets aside. Only such a one becomes a factor by holding text."""
    while isinstance(expression, Call) and expression.function in ("(", "I"):
        expression = expression.arguments[0]
    return expression if isinstance(expression, str) else None


def select(
    formula: Formula,
    dataset: str | None,
    purpose: str,
    where: str | None = None,
    weights: str | None = None,
    complete_on: Sequence[str] = (),
    cluster: str | None = None,
) -> Selection:
    as_is = [formula.outcome, *(each.expression for each in formula.variables if isinstance(each, AsIs))]
    bare = dict.fromkeys(filter(None, map(bare_column, as_is)))
    used = [formula.outcome, *(each.expression for each in formula.variables)]
    used += [] if formula.offset is None else [formula.offset]
    filling = [rewrite(each, _unscaled) for each in used if fills_gaps(each)]
    required = dict.fromkeys([*columns_in(each) for each in used if not fills_gaps(each)] + list(complete_on))
    mentioned = dict.fromkeys([*columns_in(each) for each in filling])
    weight: Expression | None = weights
    if formula.trials is not None:
        weight = formula.trials if weights is None else call("*", weights, call("(", formula.trials))
    return Selection(
        dataset,
        purpose,
        bare=tuple(bare),
        required=tuple(name for name in required if name not in bare),
        optional=tuple(name for name in mentioned if name not in required),
        factors=tuple(
            dict.fromkeys(each.expression for each in formula.variables if isinstance(each, AsFactor))
        ),
        filling=tuple(filling),
        where=None if where is None else read_condition(where),
        weights=weight,
        cluster=cluster,
    )


def require_rows(selection: Selection, surveys: Collection[Surveyed]) -> list[str]:
    """Fail if no site has a row to use. Returns notes on the levels that `where` names in vain."""
    unknown = sorted(set.intersection(*(set(each.unmatched) for each in surveys)))
    notes = [
        f"'where' names the level '{level}', which no site has. Check its spelling." for level in unknown
    ]
    if not any(each.rows_used for each in surveys):
        gaps = "Every row that is wanted lacks some value. Drop a column with gaps."
        cause = "None meets 'where'. Widen it." if selection.where is not None else "The dataset is empty."
        cause = gaps if any(each.rows_dropped for each in surveys) else cause
        raise InvalidData(f"No row can be used. {' '.join(notes) or cause}")
    return notes


def _unscaled(part: Call) -> Expression:
    return part.arguments[0] if part.function == "scale" else part
