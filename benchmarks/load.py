"""A coordinator under load: many sites and jobs, a long fit, and a long life.

python -m benchmarks.load
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from sitefit.cluster import Service, local_cluster
from sitefit_service.serving import Listener, run_service
from sitefit_service.shelf import SqliteShelf
from sitefit_service.tokens import Role, Tokens
from sitefit_worker.app import create_app, open_site
from sitefit_worker.inbox import Inbox
from sitefit_worker.settings import WorkerSettings
from tests.processes import SITE_TOKEN, Api, Lab, write_shards

LOGISTIC = {"formula": "event ~ x1 + x2 + group", "family": "binomial"}
LINEAR = {"formula": "y ~ x1 + x2 + group"}


@dataclass(frozen=True)
class Crowd:
    sites: int
    jobs: int
    errors: int
    messages: dict[str, int]
    """The errors' words and the coordinator's warnings, each with its count."""
    masked: bool
    rounds_a_job: int
    one_job_seconds: float
    """A job with the network to itself."""
    all_jobs_seconds: float


@dataclass(frozen=True)
class Latency:
    """Milliseconds to read a job's status."""

    idle_median: float
    busy_median: float
    busy_99th: float
    busy_worst: float
    requests: int
    fit_seconds: float


@dataclass(frozen=True)
class Memory:
    """Resident megabytes, after the first quarter of the jobs and after all."""

    jobs: int
    coordinator_early: float
    coordinator_late: float
    worker_early: float
    worker_late: float
    """Of the largest worker."""
    jobs_a_second: float


def many_sites(sites: int = 100, jobs: int = 50, processes: int = 4) -> Crowd:
    """Concurrent logistic fits. Each site has its own port, data and state; they share a few processes."""
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        shards = write_shards(lab.folder, sites)
        coordinator, hosts = lab.coordinator(), []
        for first in range(processes):
            command = [sys.executable, "-m", "benchmarks.load", *map(str, shards[first::processes])]
            hosts.append(Service("host of sites", command, {"SITEFIT_SITE_TOKEN": SITE_TOKEN}))
            lab.callback(hosts[-1].stop)
            lab.callback(hosts[-1].process.kill)
        api = lab.api(coordinator.url)
        for first, host in enumerate(hosts):
            for _ in shards[first::processes]:
                host.wait_until_ready()
                api.enrol(None, host.url)
        api.run(LOGISTIC)
        started = time.perf_counter()
        alone = api.result(LOGISTIC)
        middle = time.perf_counter()
        ended = [api.job(job_id, wait=3600) for job_id in [api.submit(LOGISTIC) for _ in range(jobs)]]
        seconds = time.perf_counter() - middle
        warnings = Counter(line["message"] for line in coordinator.records() if line["level"] != "info")
    errors = Counter(
        job["error"]["detail"] if job["error"] else "Its answer differs."
        for job in ended
        if not job["result"] or job["result"]["coefficients"] != alone["coefficients"]
    )
    rounds = alone["communication"]["rounds"]
    messages = dict(errors + warnings)
    return Crowd(
        len(alone["sites"]),
        jobs,
        errors.total(),
        messages,
        alone["masked"],
        rounds,
        middle - started,
        seconds,
    )


def latency_during_a_fit(rows: int = 150_000, columns: int = 400) -> Latency:
    """Ask for a job's status every 10 ms, while a wide logistic fit keeps every core busy."""
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        shards = [Path(folder, f"site{number}.parquet") for number in range(3)]
        for shard in shards:
            x = generator.normal(size=(rows // 3, columns))
            event = generator.binomial(1, 1 / (1 + np.exp(-x[:, 0])))
            pl.from_numpy(x).with_columns(event=event).write_parquet(shard, compression="uncompressed")
        with (
            local_cluster(shards) as cluster,
            Api(cluster.url, cluster.token) as api,
            ThreadPoolExecutor() as pool,
        ):
            small = api.run({"formula": "event ~ column_0"})["id"]

            def sample():
                time.sleep(0.01)
                started = time.perf_counter()
                api.job(small)
                return 1000 * (time.perf_counter() - started)

            idle, busy = [sample() for _ in range(100)], []
            started = time.perf_counter()
            fit = pool.submit(api.run, {"formula": "event ~ .", "family": "binomial"})
            while not fit.done():
                busy.append(sample())
            seconds = time.perf_counter() - started
            if fit.result()["status"] != "succeeded":
                raise RuntimeError(fit.result()["error"])
    median = statistics.median
    return Latency(median(idle), median(busy), float(np.quantile(busy, 0.99)), max(busy), len(busy), seconds)


def memory_over_jobs(jobs: int = 2000) -> Memory:
    """Linear and logistic fits in turn, on three sites. Each formula is new, which fills any cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        local_cluster(write_shards(Path(folder))) as cluster,
        Api(cluster.url, cluster.token) as api,
    ):

        def resident(*services):
            return max(psutil.Process(service.pid).memory_info().rss for service in services) / 1e6

        readings, started = [], time.perf_counter()
        for number in range(1, jobs + 1):
            model = LOGISTIC if number % 2 else LINEAR
            job = api.run(model | {"formula": model["formula"].replace("x2", f"I(x2 + {number / jobs})")})
            if job["status"] != "succeeded":
                raise RuntimeError(job["error"])
            if number in (jobs // 4, jobs):
                readings.append((resident(cluster.coordinator), resident(*cluster.workers.values())))
        coordinator, worker = zip(*readings, strict=True)
        return Memory(jobs, *coordinator, *worker, jobs / (time.perf_counter() - started))


async def _host_site(shard: Path) -> None:
    settings = WorkerSettings(data=[str(shard)], state=shard.with_suffix(""), supervised=True)
    async with AsyncExitStack() as stack:
        site = stack.enter_context(closing(open_site(shard.stem, settings)))
        tokens = Tokens(stack.enter_context(closing(SqliteShelf(settings.state / "tokens.db"))))
        await tokens.start_with("coordinator", Role.SITE, os.environ["SITEFIT_SITE_TOKEN"])
        await Listener(settings, 0).serve(
            create_app(site, Inbox(shard.stem, site.handle, site.is_quick), tokens, settings), None
        )


async def _host_sites(shards: list[str]) -> None:
    await asyncio.gather(*(_host_site(Path(shard)) for shard in shards))


if __name__ == "__main__":
    if sys.argv[-1] == "--supervised":
        given = sys.argv[1:-1]
        run_service(
            WorkerSettings(data=given, supervised=True, log_level="warning"), lambda: _host_sites(given)
        )
    else:
        for measure in (many_sites, latency_during_a_fit, memory_over_jobs):
            print(measure(), flush=True)
