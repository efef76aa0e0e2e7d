"""What every store promises. Any method raises `StorageFailure` while the store is away or full."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, Protocol

import pydantic_core

from sitefit_coordinator.lifecycle import JobRecord
from sitefit_coordinator.result import Fitted
from sitefit_coordinator.stores.mailboxes import Mailboxes
from sitefit_service.shelf import Shelf

type Part = Literal["rounds", "fitted"]
"""The bulky things that are kept beside a job's record."""

FORMAT = 2
OLDER_FORMATS = (1,)
"""Read as they are. In format 1, a fit's covariance is a `matrix` and not `packed`."""


def encode(kept: JobRecord | Fitted) -> bytes:
    """JSON that reads back as it was. Pydantic's own would turn an infinite statistic into null."""
    fields = kept.model_dump(exclude={"covariance": {"matrix"}})
    if isinstance(kept, Fitted) and kept.covariance:
        fields["covariance"]["packed"] = kept.covariance.packed
    return pydantic_core.to_json(fields, inf_nan_mode="constants")


class Store(Protocol):
    @property
    def tokens(self) -> Shelf: ...

    @property
    def sites(self) -> Shelf: ...

    @property
    def mailboxes(self) -> Mailboxes | None:
        """Those that coordinators share, if there can be several."""

    async def add(self, record: JobRecord, key: str, limit: int) -> JobRecord | None:
        """Durably keep and queue a job, or give the one that has this key. None if `limit` are unfinished."""

    async def get(self, job_id: str) -> JobRecord | None: ...

    async def part(self, job_id: str, name: Part) -> bytes | None: ...

    async def page(self, analyst: str | None, before: str | None, limit: int) -> list[JobRecord]:
        """Newest first, of one analyst or of all."""

    async def replace(self, old: JobRecord, new: JobRecord, parts: Mapping[Part, bytes]) -> bool:
        """Write all or nothing, if the stored status and attempts are `old`'s. An ended job is unqueued."""

    async def prune(self, ended_before: datetime) -> int:
        """Delete jobs that ended before a time, and count them."""

    async def unfinished(self) -> int: ...

    async def join_queue(self, lease: float, lossy: bool = False) -> None:
        """Become a coordinator of this store, which the three methods below need.

        A store that can lose a job is refused, unless it may be `lossy`.
        """

    async def take(self) -> str:
        """Wait for an unfinished job that no live coordinator holds, and hold it."""

    async def renew(self, job_id: str) -> None:
        """Hold a job for another lease."""

    async def release(self, job_id: str) -> None:
        """Offer a held job again at once, unless it has ended."""

    async def close(self) -> None: ...
