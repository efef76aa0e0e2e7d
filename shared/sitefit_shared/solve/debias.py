"""Intervals for a penalised fit: a Newton correction with a sandwich variance.

A term's row of the inverse Hessian is approximated on a small set: the fit's clear non-zeros, the term, and
the columns that predict it, found by greedy nodewise regression. Solving on that set without a penalty makes
the correction exact for their shrinkage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.errors import InvalidJob, suggestion
from sitefit_shared.model.design import Design
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.solve import algebra, bandwidth
from sitefit_shared.solve.lockstep import together
from sitefit_shared.solve.newton import newton
from sitefit_shared.solve.objective import Summed
from sitefit_shared.solve.problem import Fit, Problem
from sitefit_shared.solve.setting import Setting
from sitefit_shared.solve.statistics import meat_for
from sitefit_shared.wire.sums import Moments, Products, Summary

MOST_TERMS = 200
_NODEWISE_PASSES = 3
_AT_ONCE = 50
_MOST_STEPS = 4


@dataclass(frozen=True)
class _Refit:
    """Unpenalised estimates on `columns`, and their covariance. Both are NaN for a duplicated column."""

    columns: Indices
    estimates: Array
    covariance: Array

    def of(self, targets: Indices) -> Array:
        """Their estimates, above their standard errors."""
        places = np.searchsorted(self.columns, targets)
        return np.array([self.estimates[places], np.sqrt(self.covariance[places, places])])


def debias(setting: Setting, estimator: Estimator, point: Array, fit: Fit) -> Fit:
    assert estimator.inference is not None
    problem, scaling = setting.problem, setting.scaling
    usable = (scaling.spread > 0) | (np.arange(point.size) == 0) | (not scaling.intercept)
    support = np.flatnonzero((point != 0) | (np.arange(point.size) < scaling.intercept))
    narrow = point.size <= min(setting.widest, problem.rows / 5)
    terms = estimator.inference.terms
    targets = columns_of(problem.design, terms) if terms else np.arange(point.size) if narrow else support
    targets = targets[usable[targets]]
    if setting.loss.bandwidth:
        # The Hessian is now inverted with no penalty to steady it, which takes the wider rule.
        rule = bandwidth.unpenalised_rule(problem.rows, point.size if narrow else support.size + 10)
        if not isinstance(estimator.bandwidth, float):
            setting = setting.with_loss(bandwidth=max(setting.loss.bandwidth, 1.5 * rule * setting.scale))

    found = np.full((2, point.size), np.nan)
    if narrow:
        found[:, targets] = _refit(setting, estimator, point, np.flatnonzero(usable), problem).of(targets)
    else:
        if targets.size > MOST_TERMS or support.size >= setting.widest:
            raise InvalidJob(
                f"A wide fit can debias {MOST_TERMS} terms, and needs room in the Hessian beside its "
                "non-zeros. Name fewer in inference.terms, or raise the penalty's strength."
            )
        clear = _clear(setting, estimator, point, support)

        def solve(target: int, problem: Problem) -> Array:
            columns = _neighbourhood(setting, clear, target, problem)
            return _refit(setting, estimator, point, columns, problem).of(np.array([target]))[:, 0]

        for batch in np.array_split(targets, math.ceil(targets.size / _AT_ONCE) or 1):
            if batch.size:
                found[:, batch] = np.transpose(together(problem, [partial(solve, j) for j in batch]))
    notes = fit.notes
    if not (narrow or terms):
        notes += (
            f"The fit chose these terms from {point.size:,}. To allow for that, compare their p-values with "
            f"{0.05 / point.size:.1g} in place of 0.05.",
        )
    return replace(fit, debiased=found[0], std_errors=found[1], notes=notes)


def columns_of(design: Design, terms: Sequence[str]) -> Indices:
    """The columns of the named terms. A name is a term's or a single column's; spacing is ignored."""
    known: dict[str, list[int]] = {}
    for column, (name, term) in enumerate(zip(design.names, design.term_of, strict=True)):
        for alias in {name, design.term_labels[term]}:
            known.setdefault("".join(alias.split()), []).append(column)
    for name in terms:
        if "".join(name.split()) not in known:
            raise InvalidJob(f"The model has no term '{name[:100]}'. {suggestion(name, design.term_labels)}")
    return np.unique([*known["".join(name.split())] for name in terms])


def _clear(setting: Setting, estimator: Estimator, point: Array, support: Indices) -> Indices:
    """The non-zeros that stand out from the largest noise, by backward elimination.

    A cross-validated lasso also keeps dozens of columns for fitting the noise. A refit with those would be
    biased, and its residuals too small.
    """
    bar, free = 2 * math.log(point.size), setting.scaling.intercept
    while support.size > free:
        refit = _refit(setting, estimator, point, support, setting.problem)
        estimates, covariance = np.nan_to_num(refit.estimates), np.nan_to_num(refit.covariance)
        # A duplicated column has no test, and neither has any column of an exact fit.
        tested, dropped = np.flatnonzero((covariance.diagonal() > 0) & (support >= free)), list[int]()
        # A crowded refit of a curved loss misjudges true terms too, so it may drop only the weaker half.
        for _ in range((tested.size + 1) // 2):
            squares = estimates[tested] ** 2 / np.maximum(covariance[tested, tested], 1e-300)
            if squares.min() > bar:
                break
            dropped.append(weakest := int(tested[squares.argmin()]))
            tested, shares = tested[tested != weakest], covariance[weakest] / covariance[weakest, weakest]
            estimates -= shares * estimates[weakest]
            covariance -= np.outer(shares, covariance[weakest])
        if not dropped:
            break
        support = np.delete(support, dropped)
    return support


def _neighbourhood(setting: Setting, support: Indices, target: int, problem: Problem) -> Indices:
    """The support and the target, with the columns that correlate with what those leave of the target."""
    scaling, weight = setting.scaling, setting.first.weight
    columns = np.union1d(support, [target])
    noise = math.sqrt(2 * math.log(scaling.scale.size) / problem.rows)
    for _ in range(_NODEWISE_PASSES):
        view = scaling.view(columns)
        gram = problem.ask(Moments(view)).gram
        assert gram is not None
        direction = np.zeros(scaling.scale.size)
        direction[columns] = algebra.solve(
            scaling.hessian(gram[:-1, :-1] / weight, columns), 1.0 * (columns == target)
        )
        products = problem.ask(Products(view, scaling.sent(direction, columns))).products
        correlation = np.abs(scaling.scores(products / weight)) / math.sqrt(direction[target])
        correlation[columns] = 0
        # Far neighbours correlate through near ones, so let in only the strongest each time.
        chosen = np.flatnonzero(correlation > max(1.1 * noise, 0.6 * correlation.max()))
        chosen = chosen[np.argsort(-correlation[chosen])[: min(setting.widest - columns.size, 5)]]
        if not chosen.size:
            break
        columns = np.union1d(columns, chosen)
    return columns


def _refit(
    setting: Setting, estimator: Estimator, point: Array, columns: Indices, problem: Problem
) -> _Refit:
    """Strong shrinkage leaves a curved loss short after one Newton step, so a few more may follow."""
    scaling, rows = setting.scaling, problem.rows
    view = scaling.view(columns)
    start = scaling.sent(point, columns)
    anchor = start if setting.loss.bandwidth else None
    objective = Summed(problem, setting.loss, view, weight=setting.first.weight, anchor=anchor)
    solution = newton(objective, start, lambda value: 0.1 * value / rows, steps=_MOST_STEPS)
    assert solution.last.hessian is not None
    hessian = scaling.hessian(solution.last.hessian, columns)
    # A duplicated column has no estimate of its own, and the pseudo-inverse shows which those are.
    bread = np.linalg.pinv(hessian, rcond=1e-11, hermitian=True)
    identified = np.einsum("ij,ji->i", bread, hessian) > 1 - 1e-6
    sums = problem.ask(Summary(view, setting.loss, solution.point, meat=meat_for(estimator) or "rows"))
    assert sums.meat is not None
    to_raw = np.diag(1 / scaling.scale[columns])
    to_raw[0] -= scaling.centre[columns] / scaling.scale[columns]
    lever = to_raw @ bread / solution.last.weight
    covariance = lever @ scaling.hessian(sums.meat, columns) @ lever.T * rows / max(rows - columns.size, 1)
    estimates = solution.point.copy()
    estimates[0] -= scaling.far * scaling.centre[columns] @ estimates
    estimates[~identified] = covariance[~identified] = covariance[:, ~identified] = np.nan
    return _Refit(columns, estimates, covariance)
