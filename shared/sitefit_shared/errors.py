"""The one tree of errors. A `detail` names the cause and the way out, and never holds a row's value."""

import difflib
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, Self


class SitefitError(Exception):
    code: ClassVar[str] = "internal_error"
    _kinds: ClassVar[dict[str, type[SitefitError]]] = {}

    def __init__(self, detail: str, site: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.site = site

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code:
            cls.code = code
            cls._kinds[code] = cls

    @classmethod
    def from_code(cls, code: str, detail: str, site: str | None = None) -> SitefitError:
        """Rebuild an error that crossed the wire or was stored."""
        return cls._kinds.get(code, SitefitError)(detail, site)

    def at(self, site: str) -> Self:
        """The same error, blamed on a site."""
        return type(self)(f"Site {site}: {self.detail}", site)


class InvalidJob(SitefitError, ValueError, code="invalid_job"):
    """The request is malformed or has no meaning. As a ValueError, validators may raise it."""


class InvalidData(SitefitError, code="invalid_data"):
    """The rows cannot carry the model, or a file cannot be read."""


class InvalidValues(InvalidData):
    """A fault in some rows' values. That tells a little about them, so a site counts it as a refusal."""


class DataChanged(SitefitError, code="data_changed"):
    """A site no longer holds the rows that a job started on."""


class PolicyRefusal(SitefitError, code="policy_refusal"):
    """A site's policy forbids the release."""


class Unrecorded(PolicyRefusal):
    """A refusal that a solver came to. A steward can lift it only once the site has been told of it."""

    rule: ClassVar[Literal["columns", "effective_rows"]]


class TooWide(Unrecorded):
    rule = "columns"


class Concentrated(Unrecorded):
    rule = "effective_rows"


class Separation(SitefitError, code="separation"):
    """Some coefficients have no finite estimate."""


class NotConverged(SitefitError, code="not_converged"):
    """An iteration ended without reaching its answer."""


class SiteUnavailable(SitefitError, code="site_unavailable"):
    """A site did not answer in time."""


class BadReply(SitefitError, code="bad_reply"):
    """A site answered with something that is not a valid reply."""


class Incompatible(SitefitError, code="incompatible_version"):
    """A peer's protocol, or a stored format, is one that this release does not know."""


class UnknownContext(SitefitError, code="unknown_context"):
    """A site has not seen a job's design, or lost it in a restart. The coordinator sends it again."""


class CensusNeeded(SitefitError, code="census_needed"):
    """A site will answer once a census shows that a few of its rows are hidden among other sites'."""


class Cancelled(SitefitError, code="cancelled"):
    """The job was cancelled."""


class InvalidSetting(SitefitError, code="invalid_setting"):
    """A service cannot start as it was configured."""


class StorageFailure(SitefitError, code="storage_failure"):
    """State could not be read or written."""


class Unauthorized(SitefitError, code="unauthorized"):
    """The token is missing, unknown or revoked."""


class Forbidden(SitefitError, code="forbidden"):
    """The token's role does not allow this."""


class NotFound(SitefitError, code="not_found"):
    """No such job, site or token."""


class Conflict(SitefitError, code="conflict"):
    """The request contradicts the present state."""


class TooLarge(SitefitError, code="too_large"):
    """A body is past its stated limit."""


class TooMany(SitefitError, code="too_many_requests"):
    """A rate or a queue is past its stated limit."""


def first_ten(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + ", …" * (len(names) > 10)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or lists the first few."""
    by_lower = {option.lower(): option for option in known}
    if nearest := difflib.get_close_matches(name.lower()[:100], by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    options = list(by_lower.values())
    return f"Choose from: {', '.join(options[:20]) or 'nothing'}{', …' if len(options) > 20 else ''}."
