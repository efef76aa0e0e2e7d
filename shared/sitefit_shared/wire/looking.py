"""Questions that release no value of any row, so a site answers them without remembering a row set."""

from typing import Literal

from msgspec import Struct

from sitefit_shared.wire.messages import Context


class Gaps(Struct, frozen=True):
    """How many of a whole dataset's rows lack each column. It takes no condition, so it cannot sift rows."""

    dataset: str


class Gapped(Struct, frozen=True):
    """The counts of the columns in `rounded` were raised, so that none sets a few rows apart.

    `guarded` says that the site has rules, and so remembers which rows it has released sums of.
    """

    rows: int
    missing: dict[str, int]
    rounded: tuple[str, ...]
    guarded: bool


class Rehearse(Struct, frozen=True):
    """Check a design as a job's first round would. The answer is empty, or the job's error."""

    context: Context


class Refused(Struct, frozen=True):
    """A site's `rule` has stopped a solver. The site records that, so that its steward can approve."""

    model: str
    rule: Literal["columns", "effective_rows"]
