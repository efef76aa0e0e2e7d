"""What a round costs, directly and outbound-only, beside Flower."""

import asyncio
import ssl
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable

import numpy as np
import uvloop

from benchmarks.data import Shape, saved
from benchmarks.race import HERE, Arena, arena, python_for, serving
from benchmarks.report import duration, table, verdict
from sitefit_coordinator.fitting import run_job
from sitefit_coordinator.job import Job
from sitefit_coordinator.network import Run
from sitefit_coordinator.rounds import Rounds, pack
from sitefit_coordinator.session import open_session
from sitefit_coordinator.transports.http import HttpLink
from sitefit_coordinator.transports.remote import Exchanges, Patience, RemoteNetwork
from sitefit_service.dialler import Dialler
from sitefit_shared.model.loss import Loss
from sitefit_shared.wire.messages import Echo
from sitefit_shared.wire.sums import Derivatives, View
from tests.processes import free_port

type NewRun = Callable[..., Run]


def as_coordinator[T](here: Arena, work: Callable[[NewRun], T]) -> T:
    """Drive a network's workers from this process, through the coordinator's own transport."""

    async def main() -> T:
        cluster, dialler = here.cluster, Dialler(ssl.create_default_context(), 30)
        links = {
            name: HttpLink(dialler, worker.url, cluster.site_tokens[name])
            for name, worker in cluster.workers.items()
        }
        network = RemoteNetwork(links, Patience(5, 5), "bench", Exchanges())
        try:
            return await asyncio.to_thread(
                work, lambda **fields: Run(network, uuid.uuid4().hex, "bench", **fields)
            )
        finally:
            await dialler.aclose()

    return uvloop.run(main())


def in_turn(repeats: int, *works: Callable[[], object]) -> list[float]:
    """The median seconds of each, run alternately so that a drifting machine treats them alike."""
    seconds = np.zeros((repeats + 1, len(works)))
    for repeat, which in np.ndindex(seconds.shape):
        started = time.perf_counter()
        works[which]()
        seconds[repeat, which] = time.perf_counter() - started
    return np.median(seconds[1:], axis=0).tolist()


def masking_cost(here: Arena, outcome: str, fields: dict) -> float:
    job = Job(formula=f"{outcome} ~ {here.shape.terms}", **fields)
    masked, plain = as_coordinator(
        here, lambda run: in_turn(7, lambda: run_job(job, run()), lambda: run_job(job, run(masking=False)))
    )
    return masked / plain - 1


def _empty(run: Run) -> Callable[[], object]:
    rounds = Rounds(run)
    return lambda: rounds.attempt(dict.fromkeys(run.network.names, rounds.envelope(pack([Echo()]))))


def _ledger_round(here: Arena) -> float:
    """The median Newton round of real jobs, from their ledgers."""
    jobs = [here.job("event", family="binomial")["id"] for _ in range(30)]
    ledgers = [here.call(f"/v1/jobs/{job}/communication")["ledger"] for job in jobs]
    return statistics.median(entry["seconds"] for ledger in ledgers for entry in ledger[2:])


def _flower(sites: int) -> float | None:
    python = python_for("flwr")
    command = [str(python), str(HERE / "flower.py"), str(free_port()), str(sites)]
    done = python and subprocess.run(command, capture_output=True, timeout=300, check=False)
    return float(done.stdout.split()[-1]) if done and not done.returncode else None


def latency() -> str:
    def gradient_and_empty(run: NewRun) -> list[float]:
        sites = open_session(Job(formula=f"y ~ {here.shape.terms}"), Rounds(run())).sites
        request = Derivatives(View(), Loss(), np.zeros(50), order=1)
        return in_turn(300, lambda: sites.sum(request), _empty(run()))

    # Seven turns each, since times this short drift with the machine.
    with arena(Shape(2000, 49, sites=10)) as here:
        turns = [(*as_coordinator(here, gradient_and_empty), _flower(10) or 0.0) for _ in range(7)]
    gradient, empty_of_ten, flower = np.median(turns, axis=0)
    ratios = [theirs / ours for ours, _, theirs in turns]

    shape = Shape(1000, 10, sites=3)
    job = Job(formula=f"event ~ {shape.terms}", family="binomial")
    with saved(shape) as (folder, paths):
        with serving(shape, folder, paths) as here:
            posted, direct = here.sitefit("event", 100, family="binomial"), _ledger_round(here)

            def fit_and_empty(run: NewRun) -> list[float]:
                empty = _empty(run())
                return in_turn(
                    100, lambda: run_job(job, run()), lambda: [empty() for _ in range(posted.rounds)]
                )

            fit, empties = as_coordinator(here, fit_and_empty)
        with serving(shape, folder, paths, outbound=True) as here:
            outbound = _ledger_round(here)

    beside = ["not run", "", ""]
    if flower:
        beside = [
            duration(flower),
            f"{flower / gradient:.2f}× faster ({min(ratios):.1f} to {max(ratios):.1f} in seven turns)",
            f"2× faster, {verdict(flower >= 2 * gradient)}",
        ]
    rows = [
        ["one round, 10 sites, 50 numbers each way", duration(gradient), "Flower's `FedAvg`", *beside],
        *(
            [
                work,
                duration(ours),
                against,
                duration(theirs),
                f"{ours / theirs:.1f}× as long",
                f"2× at most, {verdict(ours <= 2 * theirs)}",
            ]
            for work, ours, against, theirs in (
                ("logistic fit, 1,000 × 10, 3 sites", fit, f"{posted.rounds} empty rounds", empties),
                ("a round of it, outbound-only", outbound, "the same, direct", direct),
            )
        ),
    ]
    return f"""{table(["work", "Sitefit", "against", "its time", "ratio", "target"], rows)}

Sitefit's round computes a gradient on 200 rows a site, masks it and writes each site's audit log; Flower's
adds 1 to a vector. An empty round does none of that, and takes {duration(empty_of_ten)} on 10 sites.
The first two rows time the coordinator's job code and transport. With the POST and the store,
that fit takes {duration(posted.seconds)}."""
