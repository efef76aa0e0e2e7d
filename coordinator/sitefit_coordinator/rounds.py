"""One job's rounds: envelopes out, replies in, and a line in the ledger for each."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from msgspec import Raw

from sitefit_coordinator.ledger import Exchange, Round
from sitefit_coordinator.network import Run
from sitefit_shared.errors import BadReply, InvalidJob, SitefitError, UnknownContext, first_ten
from sitefit_shared.wire.codec import decode, encode
from sitefit_shared.wire.messages import PROTOCOL, Envelope, Failure, Reply, operation_name

type Packed = tuple[tuple[str, Raw], ...]


def pack(requests: Sequence[Any]) -> Packed:
    return tuple((operation_name(type(request)), Raw(encode(request))) for request in requests)


def read[T](site: str, body: bytes, kind: type[T]) -> T:
    try:
        return decode(body, kind)
    except InvalidJob:
        raise garbled(site) from None


def garbled(site: str | None) -> BadReply:
    who = f"Site {site}" if site else "One of the sites"
    return BadReply(
        f"{who} sent a reply that is not valid. Check its worker, and any proxy in between.", site
    )


class Rounds:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.ledger: list[Round] = []

    def envelope(self, requests: Packed, **fields: Any) -> Envelope:
        return Envelope(PROTOCOL, self.run.job_id, self.run.analyst, requests, **fields)

    def attempt(self, envelopes: Mapping[str, Envelope]) -> dict[str, bytes | SitefitError]:
        """One round. Each site's answer, or its error."""
        started = perf_counter()
        deliveries = self.run.network.exchange(
            {site: encode(envelope) for site, envelope in envelopes.items()}
        )
        first = next(iter(envelopes.values()))
        entry = Round(
            number=len(self.ledger) + 1,
            operation=", ".join(dict.fromkeys(name for name, _ in first.requests)),
            masked=bool(first.limbs),
            seconds=perf_counter() - started,
            sites=[
                Exchange(site=site, bytes_up=sent.bytes_up, bytes_down=sent.bytes_down, seconds=sent.seconds)
                for site, sent in deliveries.items()
            ],
        )
        self.ledger.append(entry)
        self.run.on_round(entry)
        outcomes: dict[str, bytes | SitefitError] = {}
        for site in envelopes:
            match read(site, deliveries[site].body, Reply).outcome:
                case Failure(code, detail):
                    outcomes[site] = SitefitError.from_code(code, detail).at(site)
                case answer:
                    outcomes[site] = answer.body
        return outcomes

    def ask[T](self, sites: Sequence[str], request: Any, kind: type[T]) -> dict[str, T]:
        """A request that needs no design, on the snapshots that an earlier attempt pinned."""
        packed, pinned = pack([request]), self.run.pinned or {}
        envelopes = {site: self.envelope(packed, snapshot=pinned.get(site)) for site in sites}
        return {site: read(site, body, kind) for site, body in answers(self.attempt(envelopes)).items()}


def _gist(error: SitefitError) -> str:
    """Its first sentence, without the site's name."""
    return error.detail.removeprefix(f"Site {error.site}: ").split(". ")[0]


def answers(outcomes: Mapping[str, bytes | SitefitError]) -> dict[str, bytes]:
    """No site that fails is left out: its error is the job's. Other sites that failed are named too."""
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, SitefitError)]
    if not errors:
        return {site: body for site, body in outcomes.items() if isinstance(body, bytes)}
    first = next((error for error in errors if not isinstance(error, UnknownContext)), errors[0])
    others = [error for error in errors if error is not first and not isinstance(error, UnknownContext)]
    detail = first.detail
    for alike, words in ((True, "Also at"), (False, "Other faults at")):
        if sites := [str(error.site) for error in others if (_gist(error) == _gist(first)) == alike]:
            detail += f" ({words} {first_ten(sites)}.)"
    raise type(first)(detail, first.site)
