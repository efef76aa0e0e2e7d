"""What the checks need to know of columns. Profiles never leave a site."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sitefit_shared.arrays import Array, Flags, Indices
from sitefit_shared.model.block import Block

_NUMBERS_AT_ONCE = 1 << 17


class Profile(NamedTuple):
    """One entry a column: its extremes, how many rows hold each, how many hold zero, and Σ|x|.

    The extremes are NaN where a value is missing.
    """

    low: Array
    high: Array
    at_low: Array
    at_high: Array
    zeros: Array
    total: Array

    @property
    def largest(self) -> Array:
        return np.maximum(-self.low, self.high)

    @property
    def commonest(self) -> Array:
        """The most rows that share an extreme, or zero."""
        return np.max([self.at_low, self.at_high, self.zeros], axis=0)

    def two_valued(self, rows: int) -> Flags:
        return (self.at_low + self.at_high == rows) & (self.low < self.high)

    def take(self, columns: Indices) -> Profile:
        return Profile(*(field[columns] for field in self))

    def merge(self, other: Profile) -> Profile:
        """The profile of this one's rows and another's."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Profile(
            low,
            high,
            self.at_low * (self.low == low) + other.at_low * (other.low == low),
            self.at_high * (self.high == high) + other.at_high * (other.high == high),
            self.zeros + other.zeros,
            self.total + other.total,
        )


def of_matrix(columns: Array) -> Profile:
    """`columns` is columns × rows."""
    low, high = columns.min(axis=1, initial=np.inf), columns.max(axis=1, initial=-np.inf)
    counts = (_count(columns == value) for value in (low[:, None], high[:, None], 0))
    return Profile(low, high, *counts, np.abs(columns).sum(axis=1))  # type: ignore[call-arg]


def _count(flags: Flags) -> Array:
    # Counting along an axis is several times slower than counting packed bits.
    return np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.float64)


def joined(profiles: Sequence[Profile]) -> Profile:
    """Of their columns side by side."""
    if len(profiles) == 1:
        return profiles[0]
    return (
        Profile(*map(np.concatenate, zip(*profiles, strict=True))) if profiles else Profile(*np.empty((6, 0)))
    )


def of_columns(columns: Sequence[Array]) -> Profile:
    step = max(1, _NUMBERS_AT_ONCE // max(columns[0].size, 1))
    stacks = (columns[start : start + step] for start in range(0, len(columns), step))
    return joined([of_matrix(np.array(stack) if len(stack) > 1 else stack[0][None]) for stack in stacks])


def of_block(block: Block) -> Profile:
    """A coded column is profiled as an indicator is: its zeros against the rest."""
    dense = of_matrix(block.dense)
    if not block.coded:
        return dense
    rows = block.dense.shape[1]
    high, filled, total = np.zeros((3, block.width))
    for term in block.coded:
        sizes = np.abs(term.values)
        np.maximum.at(high, term.positions, sizes)
        filled += np.bincount(term.positions, sizes > 0, block.width)
        total += np.bincount(term.positions, sizes, block.width)
    whole = Profile(np.zeros(block.width), high, rows - filled, np.zeros(block.width), rows - filled, total)
    for field, values in zip(whole, dense, strict=True):
        field[block.places] = values
    return whole
