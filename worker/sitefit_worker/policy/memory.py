"""What has been released of a dataset: sets of rows, and the cuts within them.

A set has a bit for each row of the dataset's universe. It ends at its last row, so it stays the same as
the universe grows.
"""

import zlib
from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np

from sitefit_shared.arrays import Array
from sitefit_shared.model.expression import Expression
from sitefit_worker.engine.cohort import Bits
from sitefit_worker.policy.cuts import Cut
from sitefit_worker.policy.settings import Rules
from sitefit_worker.policy.state import State

# Each set with the condition by which an analyst chose it, which sets stored in format 1 lack.
type Sets = Mapping[bytes, Expression | None]
type Within = Collection[tuple[Cut, bytes]]

_CUTS, _FILTERS = msgspec.json.Decoder(Cut), msgspec.json.Decoder(Expression)


class RowMemory:
    """Not safe between threads."""

    def __init__(self, state: State, dataset: str) -> None:
        self._state, self._dataset = state, dataset
        with state.connected() as connection:
            query = "SELECT number, bits FROM row_sets WHERE dataset = ? ORDER BY number"
            sets = {number: zlib.decompress(bits) for number, bits in connection.execute(query, (dataset,))}
            filters = {
                number: _FILTERS.decode(each) for number, each in connection.execute("SELECT * FROM filters")
            }
            cuts = connection.execute("SELECT * FROM cuts").fetchall()
        self._numbers = {rows: number for number, rows in sets.items()}
        self.sets = {rows: filters.get(number) for number, rows in sets.items()}
        self.within = dict.fromkeys(
            (_CUTS.decode(cut), sets[number]) for number, cut in cuts if number in sets
        )

    def remember(self, new: Sets, within: Within) -> None:
        numbers, encode = dict(self._numbers), msgspec.json.encode
        with self._state.writing() as connection:
            for rows, condition in new.items():
                statement = "INSERT INTO row_sets VALUES (NULL, ?, ?) RETURNING number"
                [(numbers[rows],)] = connection.execute(statement, (self._dataset, zlib.compress(rows, 1)))
                connection.execute("INSERT INTO filters VALUES (?, ?)", (numbers[rows], encode(condition)))
            connection.executemany(
                "INSERT INTO cuts VALUES (?, ?)", [(numbers[rows], encode(cut)) for cut, rows in within]
            )
        self._numbers = numbers
        self.sets |= new
        self.within |= dict.fromkeys(within)


def among(sets: Sequence[bytes], present: bytes) -> list[bytes]:
    """The sets as they would be had there only ever been the rows `present`."""
    return [np.bitwise_and(*_aligned([rows, present])).tobytes().rstrip(b"\0") for rows in sets]


def singles_out(old: list[bytes], sets: list[bytes], rules: Rules) -> bool:
    """Whether releasing `sets` beside the `old` ones would break the rule on differences."""
    new = [rows for rows in sets if rows not in old]
    differences = (np.bitwise_count(np.bitwise_xor(*_aligned([a, b]))).sum() for a in new for b in old)
    return any(count < rules.difference for count in differences) or _isolates(old, new, rules.dominance)


def _isolates(old: list[bytes], new: list[bytes], most: float) -> bool:
    """Whether new sets raise some row's leverage, in the span of all the sets' indicators, to `most`.

    Rows that belong to just the same sets share their leverage, so only a row alone in that can.
    """
    if not new or len(old) + len(new) < 2:
        return False
    sets = _aligned([*old, *new])
    kinds = np.zeros(8 * sets.shape[1], np.int32)
    for bits in sets:
        kinds = 2 * kinds + np.unpackbits(bits)
        kinds = (np.cumsum(np.bincount(kinds) > 0, dtype=np.int32) - 1)[kinds]
    alone = np.flatnonzero((np.bincount(kinds) == 1)[kinds])
    if not alone.size:
        return False
    members = ((sets[:, alone // 8] >> (7 - alone % 8)) & 1).astype(np.float64)
    gram = np.array([np.bitwise_count(sets & bits).sum(axis=1) for bits in sets], np.float64)
    # A row that an approved model has exposed already is no reason to refuse every later one.
    before = _leverage(gram[: len(old), : len(old)], members[: len(old)])
    return bool(((_leverage(gram, members) >= most) & (before < most)).any())


def _aligned(sets: list[bytes]) -> Bits:
    size = max(map(len, sets))
    return np.frombuffer(b"".join(bits.ljust(size, b"\0") for bits in sets), np.uint8).reshape(
        len(sets), size
    )


def _leverage(gram: Array, members: Array) -> Array:
    return np.einsum("ji,ji->i", np.linalg.pinv(gram, 1e-13, hermitian=True) @ members, members)
