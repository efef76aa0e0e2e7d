"""Shapes and features beyond the targets, each beside its fastest pooled Python peer, worst first."""

import sys
from collections.abc import Sequence

from benchmarks.data import Shape
from benchmarks.race import Arena, arena
from benchmarks.report import duration, table, versus

HEADER = [
    "work",
    "rounds",
    "Sitefit",
    "fastest peer",
    "its time",
    "ratio",
    "apart",
    "Python client",
    "command line",
]
BOTH = ("scikit-learn", "glum")
SHAPES = {
    "200 × 5": Shape(200, 5),
    "10,000 × 20": Shape(10_000, 20),
    "10M × 10": Shape(10_000_000, 10),
    "20,000 × 2,000": Shape(20_000, 2000, sites=3, signals=50),
    "500k × 10 and a factor of 500 levels": Shape(500_000, 10, levels=500),
    "400k × 30 on sites of 80%, 16%, 3% and 1%": Shape(400_000, 30, unequal=True),
    "2M × 20 on 100 sites": Shape(2_000_000, 20, sites=100),
    "400k × 30, correlated and badly scaled": Shape(400_000, 30, skewed=True),
    "400k × 30, an outcome in 0.3% of rows": Shape(400_000, 30, baseline=-6.3),
}


def _row(here: Arena, work: str, outcome: str, fields: dict, peers: Sequence[str]) -> tuple[float, list]:
    ours = here.sitefit(outcome, 3, **fields)
    print(work, duration(ours.seconds), file=sys.stderr, flush=True)
    others = list(map(duration, here.other_ways(outcome, **fields)))
    timings = {name: timing for name in peers if (timing := here.peer(name, outcome, 2, **fields))}
    # A library that gives another answer has not done the same work.
    if astray := [name for name, timing in timings.items() if ours.distance(timing) > 1]:
        work += f" ({', '.join(astray)} gives another answer)"
        timings = {name: timing for name, timing in timings.items() if name not in astray}
    if not timings:
        return float("inf"), [
            work,
            ours.rounds,
            duration(ours.seconds),
            "not run" if peers else "none",
            "",
            "",
            "",
            *others,
        ]
    best = min(timings, key=lambda name: timings[name].seconds)
    return timings[best].seconds / ours.seconds, [
        work,
        ours.rounds,
        *versus(ours, best, timings[best]),
        *others,
    ]


def _ranked(rows: list[tuple[float, list]]) -> str:
    return table(HEADER, [row for _, row in sorted(rows, key=lambda pair: pair[0])])


def shapes() -> str:
    rows = []
    for name, shape in SHAPES.items():
        peers = (*BOTH, "statsmodels") if shape.rows <= 10_000 else BOTH
        with arena(shape) as here:
            if shape.baseline > -1:
                rows.append(_row(here, f"linear, {name}", "y", {}, peers))
            rows.append(_row(here, f"logistic, {name}", "event", {"family": "binomial"}, peers))
    return f"""{_ranked(rows)}

The peers are scikit-learn and glum, and statsmodels up to 10,000 rows. On small data a job's time is the
fixed cost of its rounds. The 100 sites are 100 processes that share the same cores, so a round costs a
hundred workers' turns. The last two columns are single runs of the same job; a command starts Python."""


def features() -> str:
    def penalised(kind: str, strength: object = 0.02, **options: object) -> dict:
        return {"penalty": {"kind": kind, "strength": strength, "standardize": False, **options}}

    logistic, quantile = {"family": "binomial"}, {"family": "quantile", "quantile": 0.5}
    cases = [
        ("probit", "event", logistic | {"link": "probit"}, ["statsmodels"]),
        ("cloglog", "event", logistic | {"link": "cloglog"}, ["glum"]),
        ("poisson", "count", {"family": "poisson"}, BOTH),
        ("quasipoisson", "count", {"family": "quasipoisson"}, ["glum"]),
        ("quasibinomial", "event", {"family": "quasibinomial"}, ["glum"]),
        ("gamma", "cost", {"family": "gamma", "link": "log"}, BOTH),
        ("negative binomial", "count", {"family": "negative_binomial"}, ["statsmodels"]),
        ("median, t₃ noise", "heavy", quantile, ["rq"]),
        ("linear, HC1", "y", {"covariance": "HC1"}, ["glum"]),
        ("logistic, HC0", "event", logistic | {"covariance": "HC0"}, ["glum"]),
        ("linear, 15,000 clusters", "y", {"covariance": {"cluster": "group"}}, ["glum"]),
        ("ridge", "y", penalised("ridge"), BOTH),
        ("lasso", "y", penalised("lasso"), BOTH),
        ("elastic net", "y", penalised("elastic_net", l1_ratio=0.5), BOTH),
        ("logistic lasso", "event", logistic | penalised("lasso", 0.005), ["glum"]),
        ("logistic lasso, 10-fold CV", "event", logistic | penalised("lasso", "cv"), ["cv.glmnet"]),
        *(
            (f"{kind}, 10-fold CV", "y", penalised(kind, "cv"), [])
            for kind in ("adaptive", "scad", "mcp", "bridge")
        ),
        ("median lasso, debiased", "heavy", quantile | penalised("lasso") | {"inference": "debiased"}, []),
    ]
    with arena(Shape(300_000, 30, signals=10)) as here:
        return f"300k × 30 on four sites.\n\n{_ranked([_row(here, *case) for case in cases])}"
