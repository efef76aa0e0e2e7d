"""A result as R's `summary` lays one out, and as CSV."""

import csv
import io
from collections.abc import Sequence

from sitefit_coordinator.analysis.sheets import (
    Sheet,
    aligned,
    byte_size,
    counted,
    interval_heads,
    number,
    p_value,
    stars,
)
from sitefit_coordinator.ledger import Communication
from sitefit_coordinator.result import Coefficient, Result

MANY_TERMS = 40
LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"

_NAMES = frozendict(
    null_deviance="Null deviance",
    deviance="Residual deviance",
    r_squared="R-squared",
    adjusted_r_squared="Adjusted R-squared",
    log_likelihood="Log-likelihood",
    aic="AIC",
    bic="BIC",
    strength="Penalty strength",
    objective="Objective",
    non_zero="Non-zero terms",
)
_FREEDOMS = frozendict(null_deviance="df_null", deviance="df_residual")


def result_sheets(result: Result) -> list[Sheet]:
    heading = [
        ("Formula:", result.formula),
        ("Family:", f"{result.family} ({result.link} link)"),
        ("Method:", result.method + ("" if result.converged else ", which did NOT converge")),
        ("Rows:", f"{result.n:,} at {counted(len(result.sites), 'site')}{_dropped(result)}"),
    ]
    closing = [f"Communication: {cost(result.communication)}{'; masked' * result.masked}"]
    return [
        Sheet("", rows=heading, labels=2),
        coefficient_sheet(result),
        *statistic_sheets(result),
        Sheet("", notes=closing + [f"Note: {note}" for note in result.notes]),
    ]


def cost(spent: Communication) -> str:
    return (
        f"{counted(spent.rounds, 'round')}, {byte_size(spent.bytes_up)} up, "
        f"{byte_size(spent.bytes_down)} down, {spent.seconds:.2f} s"
    )


def _dropped(result: Result) -> str:
    dropped = sum(site.rows_dropped for site in result.sites)
    return f" ({dropped:,} more left out as incomplete)" if dropped else ""


def shown(coefficients: Sequence[Coefficient]) -> Sequence[Coefficient]:
    """A wide sparse fit shows only the terms that it kept or tested."""
    if len(coefficients) <= MANY_TERMS:
        return coefficients
    return [row for row in coefficients if row.estimate != 0 or row.std_error is not None]


def coefficient_sheet(result: Result) -> Sheet:
    rows, test = shown(result.coefficients), result.test
    columns = [("", [row.term for row in rows]), ("Estimate", aligned([row.estimate for row in rows]))]
    notes = []
    if any(row.debiased is not None for row in rows):
        columns.append(("Debiased", aligned([row.debiased for row in rows])))
    if any(row.std_error is not None for row in rows):
        low, high = interval_heads(result.confidence)
        columns += [
            ("Std. Error", aligned([row.std_error for row in rows])),
            (low, aligned([row.conf_low for row in rows], 3)),
            (high, aligned([row.conf_high for row in rows], 3)),
            (f"{test} value", [_statistic(row.statistic) for row in rows]),
            (f"Pr(>|{test}|)", [p_value(row.p_value) for row in rows]),
            ("", [stars(row.p_value) for row in rows]),
        ]
        notes.append(LEGEND)
    if hidden := len(result.coefficients) - len(rows):
        notes.append(f"Not shown: {counted(hidden, 'coefficient')} of zero.")
    header, cells = zip(*columns, strict=True)
    return Sheet("Coefficients", header, list(zip(*cells, strict=True)), notes)


def _statistic(value: float | None) -> str:
    return number(value, 3) if value is None or abs(value) >= 1e6 else f"{value:.2f}"


def statistic_sheets(result: Result) -> list[Sheet]:
    """Empty where a one-shot method has no statistics."""
    fit, rows = result.fit, []
    for name in dict.fromkeys([*(name for name in _NAMES if name in fit), *fit]):
        if name in _FREEDOMS.values() or (name == "objective" and "aic" in fit):
            continue
        freedom = fit.get(_FREEDOMS.get(name, ""))
        after = "" if freedom is None else f" on {number(freedom)} degrees of freedom"
        rows.append((_NAMES.get(name, name.replace("_", " ").capitalize()), number(fit[name]) + after))
    return [Sheet("Fit", rows=rows, labels=2)] if rows else []


def site_sheet(result: Result) -> Sheet:
    rows = [(site.name, number(site.rows_used), number(site.rows_dropped)) for site in result.sites]
    return Sheet("Sites", ("Site", "Rows used", "Left out"), rows)


def as_csv(result: Result) -> str:
    """The table of coefficients. A term that a spreadsheet would run as a formula is marked as text."""
    text = io.StringIO()
    table = csv.DictWriter(text, list(Coefficient.model_fields))
    table.writeheader()
    for row in result.coefficients:
        runnable = row.term.lstrip().startswith(("=", "+", "-", "@")) or row.term.startswith(("\t", "\r"))
        table.writerow(row.model_dump() | {"term": f"'{row.term}" if runnable else row.term})
    return text.getvalue()
