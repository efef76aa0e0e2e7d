"""Map a function over a Parquet file's parts on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from uuid import uuid4

import distributed

from sitefit_shared.errors import DataChanged, SiteUnavailable
from sitefit_shared.model.table import Table
from sitefit_shared.wire.messages import release
from sitefit_worker.intake.guarded import require_unchanged
from sitefit_worker.sources.parts import Parts

WAIT_SECONDS = 10.0
_PARTS_PER_THREAD = 2


class Cluster:
    """Connects at first use, and again after the scheduler was away."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._client: distributed.Client | None = None

    def __call__[T](self, parts: Parts, function: Callable[[Table, int], T]) -> Iterator[T]:
        pending: deque[distributed.Future[T]] = deque()
        try:
            client = self._connect()
            ahead = _PARTS_PER_THREAD * _threads(client)
            # As a task of its own, the work crosses the network once, and not once for each part.
            work = client.submit(
                partial, partial(_apply, parts, function, release()), key=f"work-{uuid4().hex}"
            )
            for start in parts.starts:
                pending.append(client.submit(_call, work, start, pure=False))
                if len(pending) > ahead:
                    yield _result(client, pending.popleft())
            while pending:
                yield _result(client, pending.popleft())
        except distributed.KilledWorker:
            raise SiteUnavailable(
                "The site's Dask workers die while they read a part. Give them more memory."
            ) from None
        except OSError, CancelledError, distributed.client.ClosedClientError:
            raise SiteUnavailable(
                "The site's Dask cluster cannot be reached, or has no workers. Start it and try again."
            ) from None
        except DataChanged:
            require_unchanged(parts.file, parts.stamp)
            raise SiteUnavailable(
                f"A Dask worker does not see {parts.file.label}. Mount it at the same path everywhere."
            ) from None
        finally:
            pending.clear()

    def close(self) -> None:
        with self._lock, suppress(TimeoutError):
            if self._client is not None:
                self._client.close()

    def _connect(self) -> distributed.Client:
        with self._lock:
            if self._client is None or self._client.status != "running":
                if self._client is not None:
                    self._client.close()
                self._client = distributed.Client(self._address, timeout=WAIT_SECONDS, set_as_default=False)
            return self._client


def _threads(client: distributed.Client) -> int:
    # The client's own time-out covers only connecting, and not a scheduler that has stopped answering.
    ask = partial(client.nthreads, callback_timeout=WAIT_SECONDS)
    if not (threads := ask()):
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
        threads = ask()
    return sum(threads.values())


def _result[T](client: distributed.Client, future: distributed.Future[T]) -> T:
    """Wait as long as a part takes, but not for workers that are gone."""
    while not future.done():
        try:
            future.exception(timeout=WAIT_SECONDS)
        except TimeoutError:
            _threads(client)
    return future.result()


def _apply[T](parts: Parts, function: Callable[[Table, int], T], wanted: str, start: int) -> T:
    # Functions travel by name, so another release would run its own code under that name.
    if release() != wanted:
        raise SiteUnavailable(
            f"A Dask worker has Sitefit {release()}, and the site {wanted}. Install the same."
        )
    return function(parts.read(start), start)


def _call[T](work: Callable[[int], T], start: int) -> T:
    return work(start)
