"""How a coordinator is configured."""

from dataclasses import dataclass, field
from pathlib import Path

from sitefit_service.settings import ServiceSettings

STATE = Path(".sitefit/coordinator")


@dataclass(frozen=True, kw_only=True)
class CoordinatorSettings(ServiceSettings):
    port: int = field(default=8700, doc="The port to listen on; 0 picks a free one.")
    state: Path = field(default=STATE, doc="The folder for jobs, sites and tokens, unless --store is given.")
    store: str | None = field(default=None, repr=False, doc="A Redis URL, which coordinators can share.")
    lossy_store: bool = field(default=False, doc="Accept a Redis that can lose jobs in a crash or when full.")
    admin_token: str | None = field(default=None, repr=False, doc="Use this in place of a generated token.")
    concurrent_jobs: int = field(default=64, doc="Jobs that this coordinator runs at once.")
    max_queued: int = field(default=10_000, doc="Jobs that may be waiting or running.")
    site_timeout: float = field(default=5, doc="Seconds of silence after which a message is sent again.")
    start_deadline: float = field(default=2, doc="Seconds that a new job waits for a site that is down.")
    site_deadline: float = field(default=300, doc="Seconds that a job waits for a site that went away.")
    lease: float = field(default=10, doc="Seconds after which a silent coordinator's jobs go to another.")
    grace: float = field(default=3, doc="Seconds that running jobs get to finish at shutdown.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(
            concurrent_jobs=1,
            max_queued=1,
            site_timeout=1.5,
            start_deadline=0,
            site_deadline=0,
            lease=0.5,
            grace=0,
        )
