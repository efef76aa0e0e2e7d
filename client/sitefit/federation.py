"""What an analyst can ask of a set of sites, whether through a coordinator or in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, Unpack

from sitefit.fields import JobFields, Scope, plain
from sitefit.progress import Progress
from sitefit.results import FitResult
from sitefit_coordinator.network import Run
lazy from sitefit_coordinator.analysis.asking import validated
lazy from sitefit_coordinator.analysis.crosstabs import Crossing, CrossTable, cross
lazy from sitefit_coordinator.analysis.rehearsal import DryRun, rehearse
lazy from sitefit_coordinator.analysis.summaries import Describing, Description, describe
lazy from sitefit_coordinator.comparison import Comparing, Comparison, compare
lazy from sitefit_coordinator.job import Job
lazy from sitefit_coordinator.survey import Dataset, list_datasets


def _job(formula: str, fields: JobFields) -> dict[str, Any]:
    """A quantile implies its family."""
    implied = {} if fields.get("quantile") is None else {"family": "quantile"}
    return {"formula": formula, **implied, **fields}


class Federation(ABC):
    keeps_jobs = False
    """Whether a job's id outlives this process."""

    def fit(self, formula: str, *, progress: bool | None = None, **fields: Unpack[JobFields]) -> FitResult:
        """Fit a model and wait for it. Ctrl-C cancels the job."""
        with Progress(progress) as line:
            return self._run(plain(_job(formula, fields)), line)

    def dry_run(self, formula: str, **fields: Unpack[JobFields]) -> DryRun:
        """Each site's rows for this job, and all that would stop it."""
        job = plain(_job(formula, fields))
        return self._ask("dry-runs", job, DryRun, partial(rehearse, validated(Job, job)))

    def datasets(self) -> list[Dataset]:
        """The datasets and columns that the sites offer."""
        return self._ask("datasets", None, list[Dataset], list_datasets)

    def describe(
        self,
        *columns: str | Sequence[str],
        by_site: bool = False,
        quantiles: Sequence[float] = (0.25, 0.5, 0.75),
        **scope: Unpack[Scope],
    ) -> Description:
        """Counts, means, quantiles and gaps, on the rows that have all of `columns`."""
        names = [*(each if isinstance(each, list) else [each]) for each in plain({"all": columns})["all"]]
        body = plain({"columns": names, "by_site": by_site, "quantiles": quantiles, **scope})
        return self._ask("summaries", body, Description, partial(describe, validated(Describing, body)))

    def crosstab(
        self,
        rows: str,
        columns: str,
        *,
        by_site: bool = False,
        complete_on: Sequence[str] = (),
        **scope: Unpack[Scope],
    ) -> CrossTable:
        """Counts by the levels of two columns or expressions."""
        body = plain(
            {"rows": rows, "columns": columns, "by_site": by_site, "complete_on": complete_on, **scope}
        )
        return self._ask("cross-tables", body, CrossTable, partial(cross, validated(Crossing, body)))

    def compare(
        self,
        formula: str,
        *,
        methods: Sequence[str | Mapping[str, Any]] | None = None,
        **fields: Unpack[JobFields],
    ) -> Comparison:
        """One model by several methods: each one's distance from the pooled answer, rounds and bytes."""
        body = plain({"job": _job(formula, fields), "methods": methods})
        return self._ask("comparisons", body, Comparison, partial(compare, validated(Comparing, body)))

    @abstractmethod
    def result(self, job_id: str) -> FitResult:
        """The result of an earlier job."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _run(self, job: dict[str, Any], progress: Progress) -> FitResult: ...

    @abstractmethod
    def _ask[A](self, route: str, body: Any, kind: type[A], answer: Callable[[Run], A]) -> A:
        """Send `body` to a coordinator's route, or else call what that route would."""
