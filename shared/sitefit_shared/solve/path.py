"""Chooses a penalty's strength along a warm-started path, by cross-validation or BIC."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec import structs
from scipy.special import gammaln

from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob, NotConverged, PolicyRefusal
from sitefit_shared.model.families import family_of
from sitefit_shared.model.penalties import BARRED, KINDS, Charge, Penalty
from sitefit_shared.solve import algebra
from sitefit_shared.solve.lockstep import together
from sitefit_shared.solve.objective import Objective, Quadratic, Wanted
from sitefit_shared.solve.problem import Problem, Stop
from sitefit_shared.solve.proximal import Crowded, proximal_newton
from sitefit_shared.solve.scaling import support
from sitefit_shared.solve.search import Solution
from sitefit_shared.solve.setting import Setting
from sitefit_shared.wire.sums import Moments, Part, View

# A path ends this many strengths after its best, once the score is clearly worse.
_PATIENCE = 8
_ALONG_THE_WAY = 1e-6


@dataclass
class Trail:
    """One objective's place on the path. A reweighted penalty starts from its convex opening each time."""

    opening: Array | Solution
    widest: int
    thrifty: bool = False

    def move(self, objective: Objective, charge: Charge, tolerance: float = 1e-11) -> Solution:
        first = max(tolerance, _ALONG_THE_WAY) if charge.kind.opening else tolerance
        self.opening = proximal_newton(
            objective, charge.opening(), self.opening, self.widest, first, self.thrifty
        )
        if not charge.kind.opening:
            return self.opening
        return proximal_newton(objective, charge, self.opening, self.widest, tolerance)


@dataclass(frozen=True)
class Choice:
    """`point` is the fit that was scored at the chosen strength. It needs only polishing."""

    strength: float
    point: Array
    path: tuple[Stop, ...]
    notes: tuple[str, ...]


def choose_strength(setting: Setting, charge: Charge, penalty: Penalty) -> Choice:
    folds = _Folds(setting, penalty.folds) if penalty.strength == "cv" else None
    null = _null_fit(setting, charge)
    trail = Trail(null, setting.widest, setting.problem.costly)
    stops: list[Stop] = []
    points, notes = [], list(folds.notes if folds else ())
    last_loss = math.inf
    for strength in _strengths(setting, charge, null):
        charge = replace(charge, strength=strength)
        try:
            if folds:
                solution, score, error = folds.move(trail, charge)
            else:
                solution, error = trail.move(setting.objective(), charge, _ALONG_THE_WAY), None
                score = _bic(setting, charge, solution)
        except (Crowded, NotConverged, PolicyRefusal) as obstacle:
            if not stops and isinstance(obstacle, NotConverged):
                raise NotConverged(
                    "Without one of its folds the model has no fit, as when that fold holds every event. "
                    "Use the strength 'bic', or give a number."
                ) from None
            if not stops:
                raise
            reason = (
                "needs more columns than a site allows" if isinstance(obstacle, Crowded) else "has no fit"
            )
            notes.append(f"The path ends at strength {stops[-1].strength:.4g}: a weaker penalty {reason}.")
            break
        stops.append(Stop(strength, setting.scaling.coefficients(solution.point), score, error))
        points.append(solution.point)
        best = min(range(len(stops)), key=lambda position: stops[position].score)
        worse = score > stops[best].score + (stops[best].score_error or 10.0 * (folds is None))
        loss = (trail.opening if isinstance(trail.opening, Solution) else solution).last.loss
        # As in glmnet: stop once the fit no longer changes, or explains nearly everything.
        spent = 0 <= last_loss - loss < 1e-5 * (null.last.loss - loss) or loss < 1e-6 * null.last.loss
        if (worse and len(stops) - best > _PATIENCE) or (spent and len(stops) > 5):
            break
        last_loss = loss if loss != last_loss else math.inf
    best = min(range(len(stops)), key=lambda position: stops[position].score)
    if penalty.rule == "1se":
        limit = stops[best].score + (stops[best].score_error or 0.0)
        best = next(position for position, stop in enumerate(stops) if stop.score <= limit)
    elif charge.kind.folded:
        # One fit holds over a range of strengths. At its ends, a fresh fit may find another local minimum.
        size = np.abs(points[best]).max()
        same = [
            position
            for position, point in enumerate(points)
            if np.abs(point - points[best]).max() <= 1e-3 * size
        ]
        best = same[len(same) // 2]
    return Choice(stops[best].strength, points[best], tuple(stops), tuple(notes))


def _null_fit(setting: Setting, charge: Charge) -> Solution:
    """The fit with every penalised coefficient at zero, which a path starts from."""
    barred = Charge(KINDS["lasso"], BARRED, charge.factors)
    return proximal_newton(setting.objective(), barred, setting.null, setting.widest, 1e-9)


def _strengths(setting: Setting, charge: Charge, null: Solution) -> Array:
    """From the strength at which the first column enters, evenly down in the logarithm."""
    last, penalised = null.last, charge.factors > 0
    if not penalised.any():
        raise InvalidJob("The model has no column to penalise. Add a term, or leave the penalty out.")
    if share := charge.l1_share:
        scores = last.gradient if last.scores is None else last.scores
        top = (np.abs(scores[penalised]) / charge.factors[penalised]).max() / max(share, 1e-3) * (1 + 1e-4)
        span = 1e-4 if setting.problem.rows > penalised.size else 1e-2
    else:
        # A ridge has no such strength. At this one it has shrunk the fit to almost nothing.
        assert last.hessian is not None
        curvature = last.hessian.diagonal().max() * charge.unit / np.median(charge.factors[penalised]) ** 2
        top, span = 100 * curvature * math.sqrt(penalised.sum()), 1e-7
    per_decade = 25 if setting.gram and share else 15 if share else 5
    return (top or 1.0) * np.geomspace(1, span, round(-per_decade * math.log10(span)))


def _bic(setting: Setting, charge: Charge, solution: Solution) -> float:
    """BIC, extended as by Chen and Chen (2008) where there are more columns than √N."""
    last, rows, width = solution.last, setting.problem.rows, solution.point.size
    if last.hessian is None:
        raise InvalidJob(
            "BIC cannot choose the strength of a ridge on wide data. Use 'cv', or give a number."
        )
    on = slice(None) if last.columns is None else last.columns
    active = np.flatnonzero(solution.point[on])
    df, l2 = float(active.size), charge.bound(solution.point)[1][on][active]
    if l2.any():
        hessian = last.hessian[np.ix_(active, active)]
        df = float(np.trace(algebra.solve(hessian + np.diag(l2), hessian)))
    loss = solution.value - charge.value(solution.point)
    score = family_of(setting.loss).misfit(loss, rows, setting.first.weight) + df * math.log(rows)
    if charge.l1_share and width * width > rows:
        # Past half the columns the count of subsets falls again, which must not reward a larger model.
        chosen = min(df, width / 2)
        score += 2 * (gammaln(width + 1) - gammaln(chosen + 1) - gammaln(width - chosen + 1))
    return float(score)


class _Folds:
    """Cross-validation. All folds travel in the same rounds; for least squares, in a single one."""

    def __init__(self, setting: Setting, count: int) -> None:
        problem = setting.problem
        if count > problem.rows:
            raise InvalidJob(
                f"There are more folds ({count}) than rows ({problem.rows}). Ask for fewer folds."
            )
        self.setting = setting
        parts = [Part("fold", count, index, setting.widest) for index in range(count)]
        sums = problem.ask_all(
            [
                setting.moments(part) if setting.gram else Moments(View(np.arange(1), part=part), gram=False)
                for part in parts
            ]
        )
        self.parts = [part for part, fold in zip(parts, sums, strict=True) if fold.weight > 0]
        sums = [fold for fold in sums if fold.weight > 0]
        if len(sums) < 2:
            raise PolicyRefusal(
                "The only site is too small to split into folds under its policy. Use the strength 'bic'."
            )
        self.weights = np.array([fold.weight for fold in sums])
        self.notes = []
        if len(sums) < count:
            self.notes.append(f"Cross-validation used {len(sums)} folds: small sites join one fold whole.")
        self.trails = [Trail(setting.null, setting.widest, problem.costly) for _ in sums]
        self.grams: list[tuple[Quadratic, Quadratic]] = []
        if setting.gram:
            whole, weight = sum(fold.gram for fold in sums), self.weights.sum()
            self.grams = [
                (
                    setting.quadratic(whole - fold.gram, weight - fold.weight, setting.shift),
                    setting.quadratic(fold.gram, fold.weight, setting.shift),
                )
                for fold in sums
            ]

    def move(self, whole: Trail, charge: Charge) -> tuple[Solution, float, float]:
        """The fit on all rows, with the mean held-out loss and its standard error between folds."""
        setting = self.setting
        if setting.gram:
            solution = whole.move(setting.gram, charge)
            losses = [
                held.at(trail.move(rest, charge, _ALONG_THE_WAY).point, Wanted()).loss
                for trail, (rest, held) in zip(self.trails, self.grams, strict=True)
            ]
        else:

            def move(trail: Trail, part: Part | None, problem: Problem) -> Solution:
                rest = part and structs.replace(part, kind="rest")
                return trail.move(setting.summed(rest, problem), charge, _ALONG_THE_WAY)

            tasks = map(partial(partial, move), [whole, *self.trails], [None, *self.parts], strict=True)
            solution, *fits = together(setting.problem, list(tasks))
            losses = self._held_out([fit.point for fit in fits])
        mean = float(np.average(losses, weights=self.weights))
        if not math.isfinite(mean):
            raise NotConverged("A fold's fit gives an infinite loss on its held-out rows.")
        variance = np.average((np.array(losses) - mean) ** 2, weights=self.weights)
        return solution, mean, math.sqrt(variance / (len(losses) - 1))

    def _held_out(self, points: list[Array]) -> list[float]:
        # Quantile fits are scored by the check loss itself.
        unsmoothed = self.setting.with_loss(bandwidth=0.0)
        asked = []
        for part, point in zip(self.parts, points, strict=True):
            columns = support(point)
            asked.append(
                (replace(unsmoothed.summed(part), extras=False, anchor=None), point, Wanted(columns, order=0))
            )
        replies = self.setting.problem.ask_all([held.request(point, wanted) for held, point, wanted in asked])
        return [
            held.read(point, wanted, reply).loss
            for (held, point, wanted), reply in zip(asked, replies, strict=True)
        ]
