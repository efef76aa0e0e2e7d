"""The audit log: who asked what, and what was released or refused. Each entry's hash covers the last."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from sitefit_shared.errors import StorageFailure
from sitefit_worker.policy.state import LAST_ENTRY, State

type Outcome = Literal["released", "refused", "failed", "approved", "withdrawn"]


class Entry(NamedTuple):
    number: int
    time: str
    caller: str
    analyst: str
    job: str
    operation: str
    outcome: str
    detail: str
    hash: str = ""

    def chained(self, previous: str) -> str:
        return hashlib.sha256(json.dumps([previous, *self[:-1]]).encode()).hexdigest()

    def in_words(self) -> str:
        when = self.time[:19].replace("T", " ")
        if not self.job:
            return f"{when}  The steward: {self.outcome} {self.detail}"
        who = self.analyst + f" (through {self.caller})" * (self.caller not in ("", self.analyst))
        asked = f"{who} asked for {self.operation} in job {self.job}"
        return f"{when}  {asked}. {self.outcome.title()}: {self.detail}"


def record(
    state: State,
    caller: str,
    analyst: str,
    job: str,
    operation: str,
    outcome: Outcome,
    detail: str,
    durable: bool = False,
) -> None:
    # If another process took the entry's number, chain onto its entry.
    with state.connected(durable=durable) as connection:
        while True:
            number, previous = state.audit_head
            entry = Entry(
                number + 1, _stamp(), caller, analyst[:200], job[:200], operation[:200], outcome, detail
            )
            row = (*entry[:-1], entry.chained(previous))
            if connection.execute("INSERT OR IGNORE INTO audit VALUES (?,?,?,?,?,?,?,?,?)", row).rowcount:
                state.audit_head = (entry.number, row[-1])
                return
            state.audit_head = connection.execute(LAST_ENTRY).fetchone()


def refusals_today(state: State, analyst: str) -> int:
    with state.connected() as connection:
        query = "SELECT count(*) FROM audit WHERE outcome = 'refused' AND analyst = ? AND time > ?"
        return connection.execute(query, (analyst[:200], _stamp(timedelta(days=1)))).fetchone()[0]


def verified(state: State) -> Iterator[Entry]:
    """Every entry, oldest first. Raises at the first one that was altered, or that follows a removed one."""
    previous = ""
    with state.connected() as connection:
        for entry in map(Entry._make, connection.execute("SELECT * FROM audit ORDER BY number")):
            if entry.hash != entry.chained(previous):
                raise StorageFailure(
                    f"The audit log was altered at or just before entry {entry.number}. Check a backup."
                )
            previous = entry.hash
            yield entry


def _stamp(ago: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) - ago).isoformat(timespec="milliseconds")
