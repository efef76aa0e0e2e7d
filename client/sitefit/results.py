"""A finished fit, and all that can be done with it."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, Unpack

lazy from matplotlib.figure import Figure

from sitefit.fields import Scope, plain
from sitefit_coordinator.analysis.finding import Finding, Tabular, columns_of
from sitefit_coordinator.analysis.overview import as_csv, result_sheets
from sitefit_coordinator.analysis.sheets import Sheet
from sitefit_coordinator.analysis.stored import StoredFit
from sitefit_coordinator.network import Run
from sitefit_coordinator.result import Coefficient, Result
from sitefit_shared.errors import InvalidJob
lazy from sitefit_coordinator.analysis.asking import validated
lazy from sitefit_coordinator.analysis.evaluation import Evaluating, Evaluation, evaluate
lazy from sitefit_coordinator.analysis.heterogeneity import Heterogeneity, heterogeneity
lazy from sitefit_coordinator.analysis.inflation import Inflation, inflation
lazy from sitefit_coordinator.analysis.nesting import likelihood_ratio
lazy from sitefit_coordinator.analysis.plots import draw
lazy from sitefit_coordinator.analysis.predictions import (
    Manner,
    Predicting,
    Predictions,
    is_one_row,
    predict,
    predict_rows,
)
lazy from sitefit_coordinator.analysis.ratios import Ratios, ratios
lazy from sitefit_coordinator.analysis.report import report
lazy from sitefit_coordinator.analysis.wald import Tests, wald_tests
lazy from sitefit_coordinator.publishing import critical_value
lazy from sitefit_worker.intake import read_table, table_from_frame

type File = str | os.PathLike[str]


class Ask(Protocol):
    def __call__[A](self, route: str, body: Any, kind: type[A], answer: Callable[[Run], A]) -> A: ...


class Summary(str):
    """Text that a prompt or a notebook shows as it is, without quotes and escapes."""

    __slots__ = ()
    __repr__ = str.__str__


class FitResult(Tabular):
    """`result` is the object that the API publishes. In the mappings here, its nulls are NaN."""

    def __init__(self, job_id: str, result: Result, load: Callable[[], StoredFit], ask: Ask) -> None:
        self.id, self.result, self._load, self._ask = job_id, result, load, ask

    @cached_property
    def stored(self) -> StoredFit:
        """The frozen design, covariance, penalty path and ledger. Fetched once, when first needed."""
        return self._load()

    def sheets(self) -> list[Sheet]:
        return result_sheets(self.result)

    def by_column(self) -> dict[str, list[Any]]:
        return columns_of(Coefficient, self.result.coefficients)

    def summary(self) -> Summary:
        return Summary(self)

    @property
    def params(self) -> dict[str, float]:
        return self._by_term("estimate")

    @property
    def std_errors(self) -> dict[str, float]:
        return self._by_term("std_error")

    @property
    def p_values(self) -> dict[str, float]:
        return self._by_term("p_value")

    def conf_int(self, confidence: float | None = None) -> dict[str, tuple[float, float]]:
        """Each term's interval, at the job's level or at another."""
        low, high = self._by_term("conf_low"), self._by_term("conf_high")
        if confidence is None:
            return {term: (low[term], high[term]) for term in low}
        if not 0 < confidence < 1:
            raise InvalidJob("The confidence must lie strictly between 0 and 1, as 0.9 does.")
        reach = critical_value(confidence, self.stored.freedom)
        centres = {term: (low[term] + high[term]) / 2 for term in low}
        return {
            term: (centres[term] - reach * error, centres[term] + reach * error)
            for term, error in self.std_errors.items()
        }

    def predict(
        self,
        rows: Any,
        *,
        interval: Literal["confidence", "prediction"] = "confidence",
        scale: Literal["response", "link"] = "response",
        confidence: float | None = None,
    ) -> Predictions:
        """For a frame, a dict of columns, one row's dict, a list of those, or a file. No row is sent."""
        manner = {"interval": interval, "scale": scale, "confidence": confidence}
        if isinstance(rows, list) or is_one_row(rows):
            return predict_rows(self.stored, validated(Predicting, manner | {"rows": rows}))
        table = read_table(rows) if isinstance(rows, str | os.PathLike) else table_from_frame(rows)
        return predict(self.stored, table, validated(Manner, manner))

    def evaluate(self, *, by_site: bool = False, **scope: Unpack[Scope]) -> Evaluation:
        """Score the model at the sites: on the job's own rows, unless `dataset` or `where` names others."""
        body = plain({"by_site": by_site, **scope})
        question = validated(Evaluating, body)
        route = f"jobs/{self.id}/evaluation"
        return self._ask(route, body, Evaluation, lambda run: evaluate(self.stored, question, run))

    def heterogeneity(self) -> Heterogeneity:
        """Each site's own fit, with Q and I². Its `plot(term)` is a forest plot."""
        route = f"jobs/{self.id}/heterogeneity"
        return self._ask(route, None, Heterogeneity, lambda run: heterogeneity(self.stored, run))

    def ratios(self) -> Ratios:
        """Odds, rate, risk or hazard ratios, as the link makes them."""
        return ratios(self.result)

    def wald(self, *terms: str) -> Tests:
        """A test of each whole term, or one joint test of `terms`."""
        return wald_tests(self.stored, terms)

    def likelihood_ratio(self, other: FitResult) -> Tests:
        """The test against a smaller or a larger model on the same rows."""
        return likelihood_ratio(self.stored, other.stored)

    def vif(self) -> Inflation:
        return inflation(self.stored)

    def plot(
        self, kind: Literal["coefficients", "convergence", "path", "communication"] = "coefficients"
    ) -> Figure:
        return draw(self.stored, kind)

    def to_csv(self, path: File) -> None:
        Path(path).write_text(as_csv(self.result), "utf-8", newline="")

    def to_html(self, path: File, findings: Sequence[Finding] = ()) -> None:
        """A report in one file. `findings`, such as `evaluate()` gives, follow the result."""
        Path(path).write_text(report(self.stored, findings), "utf-8")

    def _by_term(self, field: str) -> dict[str, float]:
        values = ((row.term, getattr(row, field)) for row in self.result.coefficients)
        return {term: math.nan if value is None else value for term, value in values}
