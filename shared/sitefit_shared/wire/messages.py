"""The envelope around every request and reply, and the requests that set a job up."""

import hashlib
import re
from functools import cache
from importlib.metadata import version
from typing import Literal

from msgspec import Raw, Struct

from sitefit_shared.model.design import Design
from sitefit_shared.model.expression import Expression, columns_in

PROTOCOL = 2


@cache
def release() -> str:
    return version("sitefit")


def operation_name(kind: type) -> str:
    """A request's name on the wire, in the ledger and in a policy: its class's, in snake case."""
    return _snake_case(kind.__name__)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def digest(body: bytes | Raw) -> bytes:
    return hashlib.sha256(body).digest()


class Versioned(Struct, frozen=True):
    """All that two releases must agree on in order to tell that they differ."""

    protocol: int


class Envelope(Versioned, frozen=True, omit_defaults=True):
    """One round's requests for one site: each an operation's name and its encoded arguments.

    `context` is the digest of the job's `Context`, whose bytes come along as `definition` the first time.
    `snapshot` pins a survey's data. `limbs` is the width of the masking ring, or 0 for none.
    `hidden` is what a census found, once one has been taken.
    """

    job: str
    analyst: str
    requests: tuple[tuple[str, Raw], ...]
    context: bytes = b""
    definition: bytes = b""
    snapshot: str | None = None
    limbs: int = 0
    hidden: bool | None = None


class Answer(Struct, frozen=True, tag="answer", array_like=True):
    """An encoded reply or, for sums, the bytes of one vector that holds them all."""

    body: bytes


class Failure(Struct, frozen=True, tag="failure", array_like=True):
    code: str
    detail: str


class Reply(Struct, frozen=True, array_like=True):
    outcome: Answer | Failure


class Describe(Struct, frozen=True):
    """Which datasets a site offers, with the columns of `dataset` or of each; with `only_one`, of no more."""

    dataset: str | None = None
    only_one: bool = False


class Offer(Struct, frozen=True):
    """`text` and `unreadable` are among `columns`; the rest hold numbers."""

    rows: int = 0
    columns: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    error: str | None = None


class Described(Struct, frozen=True):
    datasets: dict[str, Offer]


class Selection(Struct, frozen=True, omit_defaults=True):
    """Which rows a job uses, and which of their columns.

    A row is used if it meets `where`, has a weight above zero, and has a value in each of `bare` and
    `required`. Levels are described for `factors`, and for those of `bare` that hold text. `optional`
    columns may be missing, as long as the `filling` expressions, which use `is.na`, still have a value.
    `purpose` is the model in words, for the steward.
    """

    dataset: str | None
    purpose: str
    bare: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    factors: tuple[Expression, ...] = ()
    filling: tuple[Expression, ...] = ()
    where: Expression | None = None
    weights: Expression | None = None
    cluster: str | None = None

    def complete(self) -> list[str]:
        """The columns in which a row must have a value."""
        weights = [] if self.weights is None else columns_in(self.weights)
        return [*dict.fromkeys([*self.bare, *self.required, *weights, *filter(None, [self.cluster])])]

    def columns(self) -> list[str]:
        where = [] if self.where is None else columns_in(self.where)
        factors = [*columns_in(factor) for factor in self.factors]
        return [*dict.fromkeys([*self.complete(), *self.optional, *where, *factors])]


class Survey(Struct, frozen=True):
    """Pin a snapshot, and describe the rows that a selection uses. `keyed` asks for the masking key too."""

    selection: Selection
    keyed: bool = False


class Levels(Struct, frozen=True):
    """`mixed` is text that is mostly numbers. `written` has the codes that say more than their numbers do."""

    kind: Literal["number", "text", "mixed"]
    names: tuple[str, ...]
    written: tuple[str, ...] = ()


class Surveyed(Struct, frozen=True, omit_defaults=True):
    """`dataset` is None if the site has none that fits; `offered` lists those that it has.

    `levels` is keyed by an expression's label. `widest` is the most columns that a Hessian may have, and
    `unmatched` lists the quoted levels of `where` that the column does not hold. `model` is the id by
    which the steward can approve the job. `holds_back` says that a few new rows wait for more.
    """

    release: str
    offered: tuple[str, ...]
    dataset: str | None = None
    snapshot: str = ""
    rows_used: int = 0
    rows_dropped: int = 0
    levels: dict[str, Levels] = {}
    widest: int = 0
    public_key: bytes = b""
    unmatched: tuple[str, ...] = ()
    model: str = ""
    holds_back: bool = False


class Context(Struct, frozen=True, omit_defaults=True):
    """What stays fixed over a job's rounds. `peers` holds each site's public key if sums are masked.

    A context that only measures a column, for `scale` or a spline, has no `family` and uses no weights.
    """

    job: str
    selection: Selection
    design: Design
    family: str | None
    snapshots: dict[str, str]
    peers: dict[str, bytes] = {}
    seed: int = 0


class Echo(Struct, frozen=True):
    """A round that touches no data, to measure what a round itself costs."""
