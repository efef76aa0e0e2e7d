"""One site: bytes in, bytes out. Every transport and the worker's own routes end here."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from sitefit_shared import limits
from sitefit_shared.errors import (
    CensusNeeded,
    Incompatible,
    InvalidData,
    InvalidJob,
    InvalidSetting,
    InvalidValues,
    PolicyRefusal,
    SitefitError,
    UnknownContext,
    suggestion,
)
from sitefit_shared.wire.codec import decode, encode
from sitefit_shared.wire.layout import Layout, faintest
from sitefit_shared.wire.looking import Gaps, Refused, Rehearse
from sitefit_shared.wire.masking import RINGS, Masker
from sitefit_shared.wire.messages import (
    PROTOCOL,
    Answer,
    Context,
    Describe,
    Envelope,
    Failure,
    Reply,
    Selection,
    Survey,
    Surveyed,
    Versioned,
    digest,
    release,
)
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.holdings import Holdings, surveyed
from sitefit_worker.model import LocalModel
from sitefit_worker.operations import Operation, operations
from sitefit_worker.operations.gaps import count_gaps
from sitefit_worker.policy.audit import Outcome
from sitefit_worker.policy.guard import Clearance, Guard
from sitefit_worker.policy.rules import Breach
from sitefit_worker.policy.settings import Policy
from sitefit_worker.recent import Recent

logger = logging.getLogger(__name__)

_MOST_REQUESTS = 1000
_ONE_PASS = frozenset(["moments", "derivatives", "summary", "counts"])


@dataclass
class Release:
    """What the audit log will say of a request, filled in as it is answered."""

    detail: str = ""


class Site:
    """Safe between threads. With a `state` folder it is a lasting service, and loads its data at once."""

    def __init__(self, name: str, catalogue: Catalogue, policy: Policy, state: Path | None = None) -> None:
        self.name, self._catalogue = name, catalogue
        for operation in policy.operations or ():
            if operation not in (*operations(), "gaps"):
                raise InvalidSetting(
                    f"There is no operation '{operation}'. {suggestion(operation, operations())}"
                )
        self.guard = Guard(name, policy, state)
        self.holdings = Holdings(catalogue, self.guard)
        self._clearances = Recent[Clearance]()
        self._models = Recent[tuple[LocalModel, Masker | None]]()
        if state:
            _ = self.guard.state.public_key
            self.holdings.load()

    def handle(self, body: bytes, caller: str = "") -> bytes:
        """Never raises: an error travels inside the reply."""
        try:
            envelope = _open(body)
            names = ", ".join(dict.fromkeys(name for name, _ in envelope.requests))
            if names == "echo":
                return encode(Reply(Answer(b"")))
            later = bool(envelope.context)
            with self.audited(caller, envelope.analyst, envelope.job, names, later) as entry:
                return encode(Reply(Answer(self._answer(envelope, entry))))
        except SitefitError as error:
            return encode(Reply(Failure(error.code, error.detail)))

    def is_quick(self, body: bytes) -> bool:
        """Whether a message is sure to take less time than handing it to another thread would."""
        try:
            envelope = decode(body, Envelope)
        except InvalidJob:
            return False
        names = [name for name, _ in envelope.requests]
        model, _ = self._models.get(envelope.context) or (None, None)
        small = model is not None and model.rows.is_small
        return names == ["echo"] or (small and len(names) <= 2 and _ONE_PASS.issuperset(names))

    @contextmanager
    def audited(
        self, caller: str, analyst: str, job: str, operation: str, later: bool = False
    ) -> Iterator[Release]:
        """Log the outcome before anything leaves. An unexpected error's own words stay out of it all.

        A job's survey, which names its analyst and model, waits for the disk. Its `later` rounds do not.
        """
        entry = Release()
        record = partial(self.guard.record, caller, analyst, job, operation, durable=not later)
        try:
            yield entry
        except UnknownContext:
            raise
        except SitefitError as error:
            outcome: Outcome = "refused" if isinstance(error, PolicyRefusal | InvalidValues) else "failed"
            record(outcome, f"{entry.detail} {error.detail}".strip())
            raise
        except Exception as error:
            kind = type(error).__name__
            logger.error(
                "%s in '%s':\n%s", kind, operation, "".join(traceback.format_tb(error.__traceback__))
            )
            record("failed", kind)
            raise SitefitError(f"The site could not answer ({kind}). Its log says where.") from None
        record("released", entry.detail)

    def survey(
        self, selection: Selection, job: str, analyst: str, fingerprint: str | None, keyed: bool
    ) -> Surveyed:
        offered = self.holdings.names()
        dataset = self.holdings.choose(selection.dataset, offered)
        if dataset is None:
            return Surveyed(release(), offered)
        clearance = self._clearance(selection, dataset, job, analyst, fingerprint)
        return surveyed(clearance, offered, self.guard.state.public_key if keyed else b"")

    def prepare(self, context: Context, analyst: str, *, rehearsal: bool = False) -> LocalModel:
        """A `rehearsal` passes every check, but its rows do not count as released."""
        self.guard.allow_peers(context, self.name)
        selection, fingerprint = context.selection, context.snapshots.get(self.name)
        if selection.dataset is None or not fingerprint:
            raise InvalidJob(f"The job's context names no dataset or snapshot for the site '{self.name}'.")
        clearance = self._clearance(selection, selection.dataset, context.job, analyst, fingerprint)
        return LocalModel(context, self.name, clearance, self.guard, rehearsal)

    def close(self) -> None:
        self.guard.close()
        self._catalogue.close()

    def _clearance(
        self, selection: Selection, dataset: str, job: str, analyst: str, fingerprint: str | None
    ) -> Clearance:
        # A design repeats the selection that its job surveyed, but now with the dataset's name.
        chosen = digest(encode(replace(selection, dataset=dataset)))
        if fingerprint and (clearance := self._clearances.get((job, chosen, fingerprint))):
            return clearance
        snapshot = self.holdings.snapshot(dataset, fingerprint)
        clearance = self.guard.clear(snapshot, selection, self.name, analyst)
        self._clearances.put((job, chosen, snapshot.source.fingerprint), clearance, snapshot.source.rows // 4)
        return clearance

    def _answer(self, envelope: Envelope, entry: Release) -> bytes:
        match envelope.requests:
            case [("describe", raw)]:
                entry.detail = "the names and kinds of columns, and row counts"
                return encode(self.holdings.describe(decode(raw, Describe)))
            case [("survey", raw)]:
                survey = decode(raw, Survey)
                entry.detail = f"[{survey.selection.purpose[:2000]}]"
                found = self.survey(
                    survey.selection, envelope.job, envelope.analyst, envelope.snapshot, survey.keyed
                )
                entry.detail += f" row counts and level names of '{found.dataset}' (model {found.model})"
                return encode(found)
            case [("gaps", raw)]:
                entry.detail = "how many values each column lacks"
                return encode(count_gaps(self.holdings, self.guard, decode(raw, Gaps)))
            case [("rehearse", raw)]:
                entry.detail = "that the model would be allowed"
                self.prepare(decode(raw, Rehearse).context, envelope.analyst, rehearsal=True)
                return b""
            case [("refused", raw)]:
                self.guard.note_refused(decode(raw, Refused))
                return b""
        asked: list[tuple[Operation, Any]] = []
        for name, raw in envelope.requests:
            if name not in operations():
                raise InvalidJob(f"There is no operation '{name[:50]}'. Upgrade this site's worker.")
            self.guard.allow_operation(name, masked=bool(envelope.limbs))
            asked.append((operations()[name], decode(raw, operations()[name].request)))
        model, masker = self._model(envelope)
        with self.guard.refusing(model.id):
            if (doubt := model.passed.doubt) and [name for name, _ in envelope.requests] != ["census"]:
                if envelope.limbs and envelope.hidden is None:
                    raise CensusNeeded("The site waits for a census.")
                if not (envelope.limbs and envelope.hidden):
                    raise Breach(doubt.rule, doubt.reason)
            return self._operate(asked, model, masker, envelope, entry)

    def _operate(
        self,
        asked: list[tuple[Operation, Any]],
        model: LocalModel,
        masker: Masker | None,
        envelope: Envelope,
        entry: Release,
    ) -> bytes:
        if not all(hasattr(request, "blank") for _, request in asked):
            if len(asked) != 1 or envelope.limbs:
                raise InvalidJob("Only sums can be masked, or share a round.")
            reply = encode(asked[0][0].run(model, asked[0][1]))
            entry.detail = f"{len(reply):,} bytes, not masked"
            return reply

        replies, vectors, count = [], [], 0
        for operation, request in asked:
            replies.append(operation.run(model, request))
            vectors.append(Layout(request, model.design).flatten(replies[-1]))
            if (count := count + vectors[-1].size) > limits.NUMBERS_IN_A_REPLY:
                raise InvalidJob(
                    f"A reply may hold {limits.NUMBERS_IN_A_REPLY:,} numbers. Use fewer folds or terms."
                )
        vector = np.concatenate(vectors)
        if not np.isfinite(vector).all():
            raise InvalidData("A sum is too large to represent. Rescale the largest columns.")
        entry.detail = f"{count:,} sums, {'masked' if envelope.limbs else 'not masked'}"
        if not envelope.limbs:
            return vector.astype("<f8", copy=False).tobytes()
        if masker is None or envelope.limbs not in RINGS:
            raise InvalidJob("This job has no peers to mask with, or asks for an unknown ring.")
        return masker.mask(vector, faintest(replies), envelope.limbs, digest(encode(envelope.requests)))

    def _model(self, envelope: Envelope) -> tuple[LocalModel, Masker | None]:
        if found := self._models.get(envelope.context):
            return found
        if digest(envelope.definition) != envelope.context:
            raise UnknownContext("This site does not hold the job's design.")
        context = decode(envelope.definition, Context)
        model, masker = self.prepare(context, envelope.analyst), None
        if context.peers:
            masker = Masker(self.guard.state.masking_key, self.name, context.peers, envelope.context)
        gram = 8 * min(model.design.width, model.widest, limits.HESSIAN_COLUMNS) ** 2
        self._models.put(
            envelope.context, (model, masker), model.rows.bytes + gram + 4 * len(envelope.definition)
        )
        return model, masker


def _open(body: bytes) -> Envelope:
    if (protocol := decode(body, Versioned).protocol) != PROTOCOL:
        raise Incompatible(
            f"The coordinator speaks protocol {protocol}, and this worker (Sitefit {release()}) speaks "
            f"protocol {PROTOCOL}. Upgrade the older of the two."
        )
    envelope = decode(body, Envelope)
    if not 0 < len(envelope.requests) <= _MOST_REQUESTS:
        raise InvalidJob(f"A message holds from 1 to {_MOST_REQUESTS:,} requests.")
    return envelope
