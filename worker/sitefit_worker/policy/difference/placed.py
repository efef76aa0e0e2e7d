"""Between sets of a dataset's universe, which are stored, and the rows of one snapshot, which are read."""

import numpy as np

from sitefit_shared.arrays import Indices
from sitefit_shared.model import functions
from sitefit_shared.model.expression import Expression
from sitefit_shared.model.table import spelling_key
from sitefit_worker.engine.cohort import Bits
from sitefit_worker.engine.snapshot import Snapshot
from sitefit_worker.policy.difference.cells import Cells, Words, cells_of, crossed, values_of, words
from sitefit_worker.policy.difference.cuts import Celled


class Placed:
    """Where a snapshot's rows stand in the universe (None: at their own positions), and their cells."""

    def __init__(self, rows: int, places: Indices | None, site: str) -> None:
        self._rows, self._places, self.site = rows, places, site
        self._own: dict[bytes, Words] = {}
        self._cells: dict[tuple[Expression, ...], Cells] = {}
        self._sizes: dict[tuple[Celled, bytes], Indices] = {}

    def row_set(self, used: Bits | None) -> bytes:
        """From bits on the snapshot's rows (None: all of them)."""
        count, places = self._rows, self._places
        if used is None and places is None:
            return b"\xff" * (count // 8) + np.packbits(np.ones(count % 8, bool)).tobytes()
        if places is not None:
            flags = np.zeros(places.max(initial=0) + 1, bool)
            flags[places if used is None else places[np.unpackbits(used, count=count).view(bool)]] = True
            used = np.packbits(flags)
        return np.asarray(used).tobytes().rstrip(b"\0")

    def own(self, rows: bytes) -> Words:
        """The way back, less the rows that the snapshot lacks."""
        if rows not in self._own:
            bits, places = rows[: -(-self._rows // 8)], self._places
            if places is not None:
                flags = np.unpackbits(np.frombuffer(rows, np.uint8), count=places.max(initial=0) + 1)
                bits = np.packbits(flags[places]).tobytes()
            self._own[rows] = words(bits, self._rows)
        return self._own[rows]

    def cells(self, snapshot: Snapshot, factors: tuple[Expression, ...]) -> Cells:
        if factors not in self._cells:
            self._cells[factors] = (
                cells_of(values_of(snapshot, factors[0], self.site))
                if len(factors) == 1
                else crossed(
                    self.cells(snapshot, factors[:-1]), self.cells(snapshot, factors[-1:]), self._rows
                )
            )
        return self._cells[factors]

    def names(self, snapshot: Snapshot, levels: Celled) -> list[str]:
        """Each cell's values, which are read off its first row."""
        cells = self.cells(snapshot, levels.factors)
        numbers, firsts = np.unique(cells.numbered(self._rows), return_index=True)
        names = [""] * cells.cells
        for factor in levels.factors:
            text = functions.text_of(factor, snapshot.schema)
            for number, value in zip(
                numbers.tolist(), values_of(snapshot, factor, self.site)[firsts].tolist(), strict=True
            ):
                if number:
                    names[number - 1] += repr(spelling_key(text.levels[int(value)]) if text else value + 0.0)
        return names

    def sizes(self, snapshot: Snapshot, levels: Celled, rows: bytes) -> Indices:
        if (levels, rows) not in self._sizes:
            self._sizes[levels, rows] = self.cells(snapshot, levels.factors).counts(self.own(rows)[None])[0]
        return self._sizes[levels, rows]
