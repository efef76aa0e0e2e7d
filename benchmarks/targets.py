"""The headline targets, and how far they are from what the machine can do."""

import statistics
import timeit
from concurrent.futures import ThreadPoolExecutor
from os import process_cpu_count

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import Shape
from benchmarks.race import Arena, arena
from benchmarks.report import duration, table, verdict, versus
from benchmarks.rounds import masking_cost

LOGISTIC = {"family": "binomial"}
QUANTILE = {"family": "quantile", "quantile": 0.9}


def against_peers() -> str:
    rows, memory = [], []

    def race(here: Arena, work: str, outcome: str, fields: dict, targets: dict[str, int | None]) -> float:
        ours = here.sitefit(outcome, **fields)
        for name, target in targets.items():
            peer = here.peer(name, outcome, **fields)
            goal = f"{target}×, {verdict(peer.seconds >= target * ours.seconds)}" if target and peer else ""
            rows.append([work, ours.rounds, *versus(ours, name, peer), goal])
            if peer and peer.peak and "1M" in work:
                memory.append(f"{name} {peer.peak:,.0f} MB ({work.split(',')[0]})")
        return ours.seconds

    shape = Shape(1_000_000, 50)
    with arena(shape) as here:
        linear = race(here, "linear, 1M × 50", "y", {}, {"glum": 4, "scikit-learn": 4, "statsmodels": None})
        logistic = race(
            here, "logistic, 1M × 50", "event", LOGISTIC, {"glum": 4, "scikit-learn": 2, "statsmodels": None}
        )
        race(here, "quantile 0.9, 1M × 50", "y", QUANTILE, {"rq": 4})
        race(here, "the same, smoothed", "y", QUANTILE | {"bandwidth": "auto"}, {"conquer": 2})
        peak, bound = here.peak(), 2.5 * shape.megabytes_a_site + 250
        masking = masking_cost(here, "event", LOGISTIC)
    with arena(Shape(200_000, 200, signals=20)) as here:
        lasso = {"penalty": {"kind": "lasso", "strength": "cv"}}
        race(here, "lasso, 10-fold CV, 200k × 200", "y", lasso, {"cv.glmnet": 2, "scikit-learn": 2})
    one_pass, gram = _limits(shape)
    return f"""{table(["work", "rounds", "Sitefit", "peer", "its time", "ratio", "apart", "target"], rows)}

Four sites, with independent normal columns. The scikit-learn peers are `LinearRegression`, `newton-cholesky`
and `LassoCV`, none of which gives standard errors; `rq` uses `method = "pfn"`. Cross-validated fits differ by
their folds, and smoothed ones by their bandwidths.

- **Memory.** The largest worker peaked at {peak:,.0f} MB over the four 1M × 50 fits, against a bound of
  {bound:,.0f} MB ({verdict(peak <= bound)}). Holding all rows, the peers peaked at: {", ".join(memory)}.
- **Masking** changes the logistic fit's time by {masking:+.1%}, against a limit of +25%
  ({verdict(masking <= 0.25)}).
- **Distance to the limit.** On all cores, one pass over these rows at memory speed takes
  {duration(one_pass)}, and their Gram matrix by BLAS {duration(gram)}. The linear fit, which needs one
  Gram matrix, takes {linear / gram:.1f} times that. The logistic fit takes {logistic / gram:.1f} times that:
  it needs two, three passes for gradients, and a fit on a sample."""


def _limits(shape: Shape) -> tuple[float, float]:
    cores = process_cpu_count() or 1
    pieces = np.array_split(np.random.default_rng(0).standard_normal((shape.rows, shape.columns)), cores)
    with threadpool_limits(1), ThreadPoolExecutor(cores) as threads:

        def median(work) -> float:
            return statistics.median(
                timeit.repeat(lambda: list(threads.map(work, pieces)), number=1, repeat=7)
            )

        return median(lambda x: x.ravel() @ x.ravel()), median(lambda x: x.T @ x)
