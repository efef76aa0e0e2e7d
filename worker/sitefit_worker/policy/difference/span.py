"""Whether sets of rows, added and subtracted in any way, come down to a few rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from sitefit_shared.arrays import Array
from sitefit_worker.policy.difference.cells import Words, size, words
from sitefit_worker.policy.settings import Rules

_ROUNDING = 1e-13


class Span:
    """The sets so far. The Gram matrix of their indicators is kept, so a new set costs one row of it."""

    def __init__(self, sets: Iterable[bytes]) -> None:
        self._sets, self._gram = list(sets), np.zeros((0, 0))

    def extend(self, new: Iterable[bytes]) -> None:
        self._sets += new

    def among(self, present: bytes) -> Span:
        """As it would be had there only ever been the rows `present`."""
        *sets, kept = _aligned([*self._sets, present])
        return Span((each & kept).tobytes().rstrip(b"\0") for each in sets)

    def singles_out(self, new: Sequence[bytes], rules: Rules) -> bool:
        """Whether releasing `new` sets too would break the rule on differences."""
        new, old = [rows for rows in new if rows not in self._sets], len(self._sets)
        if not new or old + len(new) < 2:
            return False
        sets = _aligned([*self._sets, *new])
        gram = np.pad(self._gram, (0, len(sets) - len(self._gram)))
        for last in range(len(self._gram), len(sets)):
            gram[last, : last + 1] = gram[: last + 1, last] = size(sets[: last + 1] & sets[last])
        self._gram, sizes = gram[:old, :old], gram.diagonal()
        if (sizes[old:, None] + sizes[:old] - 2 * gram[old:, :old] < rules.difference).any():
            return True
        # A row's leverage is at most the count of sets over the least eigenvalue that is not zero.
        values = np.linalg.eigvalsh(gram)
        if len(sets) < rules.dominance * values[values > _ROUNDING * values[-1]].min(initial=np.inf):
            return False
        members = _memberships_of_lone_rows(sets)
        # A row that an approved model has exposed already is no reason to refuse every later one.
        before = _leverage(self._gram, members[:old])
        return bool(((_leverage(gram, members) >= rules.dominance) & (before < rules.dominance)).any())


def _memberships_of_lone_rows(sets: Words) -> Array:
    """Sets × rows. Rows that belong to just the same sets share their leverage, so only these can fail."""
    bits = sets.view(np.uint8)
    kinds = np.zeros(8 * bits.shape[1], np.int32)
    for each in bits:
        kinds = 2 * kinds + np.unpackbits(each)
        kinds = (np.cumsum(np.bincount(kinds) > 0, dtype=np.int32) - 1)[kinds]
    alone = np.flatnonzero((np.bincount(kinds) == 1)[kinds])
    return ((bits[:, alone // 8] >> (7 - alone % 8)) & 1).astype(np.float64)


def _aligned(sets: Sequence[bytes]) -> Words:
    rows = 8 * max(map(len, sets))
    return np.array([words(each, rows) for each in sets])


def _leverage(gram: Array, members: Array) -> Array:
    return np.einsum("ji,ji->i", np.linalg.pinv(gram, _ROUNDING, hermitian=True) @ members, members)
