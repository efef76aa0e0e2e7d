"""Predictions for new rows, by replaying the stored design."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, FailFast, Field, Tag, field_validator

from sitefit_coordinator.analysis.asking import Question
from sitefit_coordinator.analysis.finding import Finding
from sitefit_coordinator.analysis.new_rows import Cell, expressions_of, table_of, with_numbers
from sitefit_coordinator.analysis.sheets import Sheet, aligned, counted, interval_heads
from sitefit_coordinator.analysis.stored import StoredFit
from sitefit_coordinator.job import Share
from sitefit_coordinator.publishing import critical_value
from sitefit_shared.arrays import Array, Flags
from sitefit_shared.errors import InvalidData, InvalidJob, suggestion
from sitefit_shared.model import functions
from sitefit_shared.model.design import Design, Factor
from sitefit_shared.model.expression import columns_in, fills_gaps
from sitefit_shared.model.families import is_least_squares
from sitefit_shared.model.links import LINKS
from sitefit_shared.model.matrix import Matrix
from sitefit_shared.model.table import Table, Text
from sitefit_shared.solve import algebra

BLOCK_NUMBERS = 500_000
ILL_CONDITIONED = 1e9
SHOWN_ROWS = 10

Records = Annotated[list[dict[str, Cell]], FailFast(), Tag("list")]
Columns = Annotated[dict[str, Annotated[list[Cell], FailFast()]], Tag("object")]


class Manner(Question, frozen=True):
    interval: Literal["confidence", "prediction"] = Field(
        "confidence", description="For the mean, or (in a linear model) for a new row of weight 1."
    )
    scale: Literal["response", "link"] = "response"
    confidence: Share | None = Field(None, description="By default, the job's.")


class Predicting(Manner, frozen=True):
    rows: Records | Columns = Field(
        discriminator=Discriminator(lambda rows: "object" if isinstance(rows, dict) else "list"),
        description="An object for each row, or a list for each column. One row may stand alone.",
    )

    @field_validator("rows", mode="before")
    @classmethod
    def _listed(cls, rows: Any) -> Any:
        return [rows] if is_one_row(rows) else rows


def is_one_row(rows: object) -> bool:
    return (
        isinstance(rows, dict)
        and bool(rows)
        and all(each is None or np.isscalar(each) for each in rows.values())
    )


class Predictions(Finding, frozen=True):
    """An entry for each row. It is null where a row lacks a value, or the fit justifies no interval."""

    estimate: list[float | None]
    std_error: list[float | None] = Field(description="Of the estimate, on its scale.")
    conf_low: list[float | None]
    conf_high: list[float | None]
    confidence: float

    def by_column(self) -> dict[str, list[Any]]:
        return {name: getattr(self, name) for name in ("estimate", "std_error", "conf_low", "conf_high")}

    def sheets(self) -> list[Sheet]:
        columns = [aligned(values[:SHOWN_ROWS]) for values in self.by_column().values()]
        rows = [(str(number), *cells) for number, cells in enumerate(zip(*columns, strict=True), start=1)]
        rest = [f"… and {counted(more, 'more row')}."] if (more := len(self.estimate) - len(rows)) else []
        return [
            Sheet(
                "Predictions", ("Row", "Estimate", "Std. Error", *interval_heads(self.confidence)), rows, rest
            )
        ]


def predict_rows(stored: StoredFit, question: Predicting) -> Predictions:
    return predict(stored, table_of(question.rows, stored.design), question)


def predict(stored: StoredFit, table: Table, manner: Manner) -> Predictions:
    """An interval is made on the link's scale and then carried over, so it stays within the mean's range."""
    result, design = stored.fitted.result, stored.design
    if manner.interval == "prediction" and not is_least_squares(stored.job.estimator.loss):
        raise InvalidJob(
            "A prediction interval needs the family gaussian. Ask for the interval 'confidence'."
        )
    confidence = manner.confidence or result.confidence
    link = LINKS[result.link if manner.scale == "response" else "identity"]
    with np.errstate(all="ignore"):
        eta, variance, complete = _linear(stored, design, with_numbers(design, table))
        mean = link.mean(eta)
        if (broken := np.flatnonzero(complete & ~(np.isfinite(eta) & np.isfinite(mean)))).size:
            raise InvalidData(
                f"Row {broken[0] + 1} has no finite prediction, as the log of zero or a huge value would "
                "cause. Correct it, or leave it out."
            )
        noise = result.fit.get("dispersion", np.nan) if manner.interval == "prediction" else 0.0
        reach = critical_value(confidence, stored.freedom) * np.sqrt(variance + noise)
        low, high = np.sort(link.mean(np.array([eta - reach, eta + reach])), axis=0)
        # The inverse link has a pole, across which no interval exists.
        across = ~((low <= mean) & (mean <= high))
        columns = np.array([mean, np.sqrt(variance) * np.abs(link.slope(eta, mean)), low, high])
        columns[2:, across] = np.nan
    usable = np.isfinite(columns) & complete
    estimate, std_error, conf_low, conf_high = (
        (values if kept.all() else np.where(kept, values.astype(object), np.array(None))).tolist()
        for values, kept in zip(columns, usable, strict=True)
    )
    return Predictions.model_construct(
        estimate=estimate, std_error=std_error, conf_low=conf_low, conf_high=conf_high, confidence=confidence
    )


def _linear(stored: StoredFit, design: Design, table: Table) -> tuple[Array, Array, Flags]:
    """Each row's linear predictor, its variance, and whether the row has every value that the model reads."""
    complete = np.ones(table.rows, bool)
    for name in [*columns_in(each) for each in expressions_of(design) if not fills_gaps(each)]:
        column = table.column(name)
        complete &= column.codes >= 0 if isinstance(column, Text) else ~np.isnan(column.values)
    matrix = Matrix(design, table)
    for variable, codes in zip(design.variables, matrix.values, strict=True):
        if isinstance(variable, Factor) and (unknown := np.flatnonzero(complete & (codes < 0))).size:
            given = functions.categories(variable.expression, table)
            level = (*given.levels, "NaN")[given.codes[unknown[0]]]
            raise InvalidData(
                f"Row {unknown[0] + 1}: the model has no level '{level[:100]}' of {variable.label}. "
                + suggestion(level, variable.levels)
            )
    columns, covariance = np.flatnonzero(stored.point), None
    debiased = any(row.debiased is not None for row in stored.fitted.result.coefficients)
    if stored.covariance and not debiased and np.isin(columns, stored.covariance[0]).all():
        columns, covariance = stored.covariance
    # Where columns nearly cancel, as a timestamp does with the intercept, x'Vx can be all rounding.
    rounding = None
    if covariance is not None and algebra.condition_number(covariance) > ILL_CONDITIONED:
        rounding = np.diag(covariance.diagonal()) * columns.size * np.finfo(float).eps
    eta, variance = np.zeros(table.rows), np.full(table.rows, np.nan)
    read, point = matrix.reader(columns), stored.point[columns]
    step = max(BLOCK_NUMBERS // max(columns.size, 1), 1)
    for start in range(0, table.rows if columns.size else 0, step):
        rows = slice(start, start + step)
        block = read(rows, None)
        eta[rows] = block.times(point)
        if covariance is not None:
            variance[rows] = np.maximum(block.quadratic(covariance), 0)
        if rounding is not None:
            variance[rows][block.quadratic(rounding) > 1e-3 * variance[rows]] = np.nan
    return eta if design.offset is None else eta + functions.numbers(design.offset, table), variance, complete
