"""Asks all sites, under masking, whether what is a few rows at one of them is a few rows in the total too.

A filter can leave out just one row of some level at a site. Two jobs then differ by that row, but only
their totals are ever seen, so it shows only if the other sites leave out none.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from sitefit_shared.arrays import Array

ENOUGH = 3
_BUCKETS = 1 << 15
# With no more cells than this, all three buckets of one are seldom shared with others.
_MOST_CELLS = 3000


class Tallied(NamedTuple):
    """Each cell's rows, up to `ENOUGH`, added into three buckets that its name picks. None is named.

    `overflows` counts the sites that have too many cells.
    """

    overflows: float
    buckets: Array

    @classmethod
    def of(cls, cells: Mapping[str, int]) -> Tallied:
        buckets = np.zeros(_BUCKETS)
        if len(cells) > _MOST_CELLS:
            return cls(1.0, buckets)
        for name, rows in cells.items():
            picks = np.frombuffer(hashlib.sha256(name.encode()).digest()[:6], "<u2")
            buckets[picks % _BUCKETS] += min(rows, ENOUGH)
        return cls(0.0, buckets)

    @property
    def hides_rows(self) -> bool:
        """Whether, in a total, every cell has either no rows or enough."""
        return self.overflows < 0.5 and not ((self.buckets > 0.5) & (self.buckets < ENOUGH - 0.5)).any()


class Census(Struct, frozen=True):
    """By how many rows each level of the job differs from the same level under each earlier filter.

    The answer changes as other jobs run, so `nonce` gives each asking masks of its own.
    """

    nonce: bytes

    def blank(self, columns: int) -> Tallied:
        return Tallied.of({})
