"""Turns a fit into the result that an analyst reads: Wald tests, intervals, statistics and notes."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from scipy import special

from sitefit_coordinator.job import Job
from sitefit_coordinator.ledger import Communication
from sitefit_coordinator.result import Coefficient, Covariance, Fitted, PathPoint, Result, SiteRows
from sitefit_coordinator.session import Session
from sitefit_shared.errors import NotConverged, first_ten
from sitefit_shared.solve.problem import Fit
from sitefit_shared.wire.messages import release

_SETTING_UP = ("describe", "survey")


def publish(job: Job, session: Session, fit: Fit) -> Fitted:
    enlisted, design = session.enlisted, session.sites.context.design
    names, ledger = design.names, enlisted.rounds.ledger
    if np.isinf(fit.coefficients).any() or np.isnan(fit.coefficients).all():
        raise NotConverged("The fit has no finite answer. Use the method 'pooled', or add a ridge penalty.")
    notes = [*session.notes, *fit.notes]
    if aliased := [names[j] for j in np.flatnonzero(np.isnan(fit.coefficients))]:
        notes.append(f"Not estimated, since they depend on earlier columns: {first_ten(aliased)}.")
    unmasked = enlisted.unmasked
    if not unmasked and not all(entry.masked or entry.operation in _SETTING_UP for entry in ledger):
        unmasked = f"the method '{job.method.name}' needs each site's own answer"
    if unmasked:
        notes.append(f"Not masked: {unmasked}.")
    result = Result(
        coefficients=coefficient_table(names, fit, job.confidence),
        n=session.sites.problem.rows,
        converged=fit.converged,
        fit={
            name: value if isinstance(value, int) else float(value)
            for name, value in fit.statistics.items()
            if math.isfinite(value)
        },
        sites=[
            SiteRows(
                name=site,
                rows_used=each.rows_used,
                rows_dropped=each.rows_dropped,
                fingerprint=each.snapshot,
                version=each.release,
            )
            for site, each in enlisted.surveys.items()
        ],
        masked=not unmasked,
        communication=Communication.of(ledger),
        notes=notes,
        formula=job.formula,
        family=job.family,
        link=job.estimator.loss.link,
        method=job.method.name,
        confidence=job.confidence,
        test="t" if math.isfinite(fit.df) else "z",
        version=release(),
    )
    covariance = None
    if fit.covariance is not None:
        kept = np.flatnonzero(np.isfinite(fit.covariance.diagonal()))
        covariance = Covariance.of([names[j] for j in kept], fit.covariance[np.ix_(kept, kept)])
    path = fit.path and [
        PathPoint(
            strength=stop.strength,
            score=stop.score,
            score_error=stop.score_error,
            coefficients={names[j]: stop.coefficients[j] for j in np.flatnonzero(stop.coefficients).tolist()},
        )
        for stop in fit.path
    ]
    return Fitted(
        result=result,
        dataset=str(enlisted.selection.dataset),
        design=msgspec.to_builtins(design),
        covariance=covariance,
        path=path or None,
        trace=[value for value in fit.trace if math.isfinite(value)],
    )


def critical_value(confidence: float, df: float) -> float:
    """How many standard errors a two-sided interval reaches. `df` is infinite for a normal one."""
    tail = (1 - confidence) / 2
    return -float(special.stdtrit(df, tail) if math.isfinite(df) else special.ndtri(tail))


def coefficient_table(names: Sequence[str], fit: Fit, confidence: float) -> list[Coefficient]:
    """Whatever the fit cannot justify is NaN in it, and null here."""
    missing = np.full(len(names), np.nan)
    with np.errstate(all="ignore"):
        errors = missing if fit.covariance is None else np.sqrt(fit.covariance.diagonal())
        errors = errors if fit.std_errors is None else fit.std_errors
        centres = fit.coefficients if fit.debiased is None else fit.debiased
        statistics = centres / errors
    tail = (
        special.stdtr(fit.df, -abs(statistics)) if math.isfinite(fit.df) else special.ndtr(-abs(statistics))
    )
    reach = critical_value(confidence, fit.df) * errors
    debiased = missing if fit.debiased is None else fit.debiased
    table = np.array(
        [fit.coefficients, errors, statistics, 2 * tail, centres - reach, centres + reach, debiased]
    )
    fields = list(Coefficient.model_fields)
    return [
        Coefficient.model_validate(dict(zip(fields, (name, *row), strict=True)))
        for name, row in zip(names, np.where(np.isfinite(table), table, None).T.tolist(), strict=True)  # type: ignore[call-overload]
    ]
