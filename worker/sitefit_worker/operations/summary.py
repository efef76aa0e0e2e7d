"""What fit statistics and sandwich covariances need, at the final point."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model.families import Exponential, family_of
from sitefit_shared.solve.search import effective_rows_refusal
from sitefit_shared.wire.sums import Summarised, Summary, View
from sitefit_worker.engine.frame import Chunk, Pass
from sitefit_worker.engine.rows import add
from sitefit_worker.model import LocalModel
from sitefit_worker.operations import operation


class _Sums(NamedTuple):
    """`clusters` lists each block's cluster codes with their scores; a cluster may span blocks."""

    totals: Array
    meat: Array | None
    clusters: list[tuple[Array, Array]]


@operation(Summary)
def summary(model: LocalModel, request: Summary) -> Summarised:
    model.check_view(request.view, request.point, hessian=request.meat is not None)
    if request.meat == "clusters" and model.rows.recipe.cluster is None:
        raise InvalidJob("The job names no cluster column.")
    view = View(np.arange(0)) if request.point is None else request.view
    sums = model.rows.run(Pass(partial(_block, request), _combine, view))
    assert sums is not None
    loss, null_loss, pearson, constant, total, squares = sums.totals
    if model.rules and not model.rules.spreads(total, squares):
        raise effective_rows_refusal()
    meat, count = sums.meat, 0
    if sums.clusters:
        distinct, whole = _merged(sums.clusters)
        meat = whole @ whole.T
        count = distinct.size
    no_null = not np.isfinite(null_loss)
    return Summarised(np.array([loss, 0 if no_null else null_loss]), no_null, pearson, constant, count, meat)


def _block(request: Summary, chunk: Chunk) -> _Sums:
    loss, y = request.loss, chunk.y
    family = family_of(loss)
    totals = np.zeros(6)
    if isinstance(family, Exponential):
        totals[1], totals[3] = _without_design(request, family, chunk)
    if request.point is None:
        return _Sums(totals, None, [])
    terms = family.terms(loss, y, chunk.predictor(request.point), chunk.weights, True)
    totals[0] = chunk.total(terms.value)
    if isinstance(family, Exponential):
        if family.free_dispersion:
            totals[2] = chunk.total(terms.slope**2 / np.maximum(terms.curvature, 1e-300))
        curvature = chunk.weigh(terms.curvature)
        totals[4:] = curvature.sum(), curvature @ curvature
    scores = chunk.weigh(terms.slope)
    if request.meat == "clusters":
        assert chunk.clusters is not None
        return _Sums(totals, None, [_by_cluster(chunk.clusters, chunk.x.array(), scores)])
    roots = chunk.weigh(np.ones_like(y)) if request.meat == "weights" else scores
    meat = request.meat and chunk.x.gram(roots**2, last_use=True)
    return _Sums(totals, meat, [])


def _without_design(request: Summary, family: Exponential, chunk: Chunk) -> tuple[float, float]:
    """The null model's loss, and the likelihood's constant."""
    y, copies = chunk.y, np.ones_like(chunk.y)
    plain = chunk.weights is None and chunk.offset is None
    if plain and 0 <= y.min() <= y.max() < y.size and ((whole := y.astype(np.intp)) == y).all():
        # Counts repeat, so each need be worked out only once.
        tally = np.bincount(whole).astype(np.float64)
        y, copies = np.flatnonzero(tally).astype(np.float64), tally[tally > 0]
    null = np.full_like(y, request.null) if chunk.offset is None else request.null + chunk.offset
    losses = family.terms(request.loss, y, null, chunk.weights, True).value
    weights = chunk.weigh(np.ones_like(y))
    constant = (
        family.likelihood.constant(y, weights, request.loss.shape) @ copies if family.likelihood else 0.0
    )
    return float(losses * weights @ copies), float(constant)


def _combine(a: _Sums, b: _Sums) -> _Sums:
    """Merge the blocks' clusters now and then, so that memory follows the clusters and not the rows."""
    both = add(a, b)
    if sum(codes.size for codes, _ in both.clusters[1:]) > max(
        20_000, both.clusters[0][0].size if both.clusters else 0
    ):
        both.clusters[:] = [_merged(both.clusters)]
    return both


def _merged(clusters: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    codes, scores = zip(*clusters, strict=True)
    return _by_cluster(np.concatenate(codes), np.concatenate(scores, axis=1), 1.0)


def _by_cluster(codes: Array, columns: Array, weights: Array | float) -> tuple[Array, Array]:
    """The distinct codes, and the weighted sums of `columns` (columns × rows) for each."""
    distinct, positions = np.unique(codes, return_inverse=True)
    return distinct, np.array([np.bincount(positions, column * weights) for column in columns])
