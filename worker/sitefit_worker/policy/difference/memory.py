"""What has been released of a dataset: sets of rows, and the cuts within them.

A set has a bit for each row of the dataset's universe. It ends at its last row, so it stays the same as
the universe grows.
"""

import zlib
from collections.abc import Collection, Mapping

import msgspec

from sitefit_shared.model.expression import Expression
from sitefit_worker.policy.difference.cuts import Cut
from sitefit_worker.policy.difference.span import Span
from sitefit_worker.policy.state import State

# Each set with the condition by which an analyst chose it, which sets stored in format 1 lack.
type Sets = Mapping[bytes, Expression | None]
type Within = Collection[tuple[Cut, bytes]]

_CUTS, _FILTERS = msgspec.msgpack.Decoder(Cut), msgspec.msgpack.Decoder(Expression)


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
            cuts = connection.execute("SELECT * FROM cuts ORDER BY rowid").fetchall()
        self.span = Span(sets.values())
        self._numbers = {rows: number for number, rows in sets.items()}
        self.sets = {rows: filters.get(number) for number, rows in sets.items()}
        # With whether each passed on this site's rows alone. If not, it must pass anew for every job.
        self.within = {
            (_CUTS.decode(cut), sets[number]): bool(alone) for number, cut, alone in cuts if number in sets
        }

    def remember(self, new: Sets, within: Mapping[tuple[Cut, bytes], bool]) -> None:
        numbers, encode = dict(self._numbers), msgspec.msgpack.encode
        with self._state.writing() as connection:
            for rows, condition in new.items():
                if rows not in numbers:
                    statement = "INSERT INTO row_sets VALUES (NULL, ?, ?) RETURNING number"
                    [(numbers[rows],)] = connection.execute(
                        statement, (self._dataset, zlib.compress(rows, 1))
                    )
                connection.execute("INSERT INTO filters VALUES (?, ?)", (numbers[rows], encode(condition)))
            connection.executemany(
                "INSERT INTO cuts VALUES (?, ?, ?)",
                [(numbers[rows], encode(cut), alone) for (cut, rows), alone in within.items()],
            )
        self._numbers = numbers
        self.span.extend([rows for rows in new if rows not in self.sets])
        self.sets |= new
        self.within |= within
