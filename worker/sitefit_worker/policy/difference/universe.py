"""Every row that a dataset has held, in order of arrival, so that a row stays itself as the data changes.

A row is known by the key of its content. When a column is added, dropped or recoded, keys change, and
rows are matched to those of the last snapshot by their marks: short keys of a few bands of columns.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from sitefit_shared.arrays import Flags, Indices
from sitefit_shared.errors import InvalidData
from sitefit_shared.model.table import Numbers, Table, Text
from sitefit_worker.policy.state import State
from sitefit_worker.source import Source
from sitefit_worker.sources.keys import row_keys

type Keys = NDArray[np.uint64]
type Bands = Sequence[Sequence[str]]

_PIECE = 1 << 20
# The most varied columns come first, in narrow bands, so that recoding many categories spoils only the last.
_BANDS = (slice(0, 1), slice(1, 2), slice(2, 4), slice(4, 16))
_MARKED = np.dtype([("place", "<u4"), ("marks", "<u4", len(_BANDS))])
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, 1 + len(_BANDS), dtype=np.uint64)
_CANDIDATES = 64
_GLANCE = 4096


class Universe:
    """Not safe between threads."""

    def __init__(self, state: State, dataset: str) -> None:
        self._state, self._dataset = state, dataset

    def admit(self, source: Source, together: int) -> tuple[Indices | None, Flags | None]:
        """Each row's place in the universe (None: its own position), and the rows admitted (None: all).

        New rows are held back until there are `together` of them.
        """
        keys, known, grown = source.row_keys(), 0, True
        for piece in self._pieces():
            grown = grown and np.array_equal(piece, keys[known : known + piece.size])
            known += piece.size
        if grown:
            places, fresh, universe = None, np.zeros(keys.size, bool), keys[:known]
            fresh[known:] = True
        else:
            universe = np.concatenate(list(self._pieces()))
            places = _find(keys, universe)
            rows, former = self._recoded(source, places, together)
            places[rows], universe[former] = former, keys[rows]
            fresh = places < 0
            places[fresh] = known + np.arange(np.count_nonzero(fresh))
        admitted = ~fresh if known and 0 < np.count_nonzero(fresh) < together else None
        if admitted is None:
            universe = keys if grown else np.append(universe, keys[fresh])
        if source.rows and (universe.size > known or self._last()[0] != source.fingerprint):
            self._store_keys(universe)
            self._store_marks(source, places, universe.size)
        return places, admitted

    def _recoded(self, source: Source, places: Indices, together: int) -> tuple[Indices, Indices]:
        """The rows without a place that are rows of the last snapshot in other columns, and their places.

        Fewer than `together` are corrected rows, which must count as removed: their change would show.
        """
        rows, bands = np.flatnonzero(places < 0), self._last()[1]
        if rows.size < together or not bands:
            return rows[:0], rows[:0]
        with self._state.connected() as connection:
            query = "SELECT marks FROM row_marks WHERE dataset = ? ORDER BY piece"
            pieces = [piece for (piece,) in connection.execute(query, (self._dataset,))]
        last = np.frombuffer(b"".join(pieces), _MARKED)
        gone = last[~np.isin(last["place"], places)]
        if gone.size < together:
            return rows[:0], rows[:0]
        whole = [number for number, band in enumerate(bands) if band and _has_all(source.schema, band)]
        readable = [band if number in whole else [] for number, band in enumerate(bands)]
        now = np.concatenate(list(_marks(source, readable)))[rows]
        for kept in (list(each) for size in range(len(whole), 0, -1) for each in combinations(whole, size)):
            found = _find(_joined(now[:, kept]), _joined(gone["marks"][:, kept]))
            matched = found >= 0
            if np.count_nonzero(matched) < max(together, min(rows.size, gone.size) / 2):
                continue
            # Other people's rows match too in columns of few values, but not in the same order.
            telling = 2 * np.unique(_joined(last["marks"][:, kept])).size >= last.size
            if telling or (rows.size >= 10 * together and np.mean(np.diff(found[matched]) > 0) > 0.95):
                return rows[matched], gone["place"][found[matched]].astype(np.intp)
        return rows[:0], rows[:0]

    def _pieces(self) -> Iterator[Keys]:
        with self._state.connected() as connection:
            query = "SELECT keys FROM row_keys WHERE dataset = ? ORDER BY piece"
            for (piece,) in connection.execute(query, (self._dataset,)):
                yield np.frombuffer(piece, "<u8")

    def _last(self) -> tuple[str, list[list[str]]]:
        """The fingerprint and the bands of the snapshot whose marks are stored."""
        with self._state.connected() as connection:
            query = "SELECT fingerprint, bands FROM marked WHERE dataset = ?"
            fingerprint, bands = connection.execute(query, (self._dataset,)).fetchone() or ("", "[]")
        return fingerprint, json.loads(bands)

    def _store_keys(self, universe: Keys) -> None:
        with self._state.writing() as connection:
            for table in ("row_keys", "row_marks", "marked"):
                connection.execute(f"DELETE FROM {table} WHERE dataset = ?", (self._dataset,))
            for first in range(0, universe.size, _PIECE):
                piece = universe[first : first + _PIECE].astype("<u8").data
                connection.execute("INSERT INTO row_keys VALUES (?, ?, ?)", (self._dataset, first, piece))

    def _store_marks(self, source: Source, places: Indices | None, known: int) -> None:
        """Piece by piece, so that other jobs can log meanwhile. They count once `marked` names them."""
        bands, start = _bands(source), 0
        for marks in _marks(source, bands):
            marked, stop = np.empty(len(marks), _MARKED), start + len(marks)
            marked["marks"] = marks
            marked["place"] = np.arange(start, stop) if places is None else places[start:stop]
            # Rows that are held back have no place yet.
            marked = marked[marked["place"] < known]
            for first in range(0, marked.size, _PIECE):
                with self._state.writing(durable=False) as connection:
                    row = (self._dataset, start + first, marked[first : first + _PIECE].data)
                    connection.execute("INSERT INTO row_marks VALUES (?, ?, ?)", row)
            start = stop
        with self._state.writing() as connection:
            named = (self._dataset, source.fingerprint, json.dumps(bands))
            connection.execute("INSERT INTO marked VALUES (?, ?, ?)", named)


def _has_all(table: Table, names: Sequence[str]) -> bool:
    try:
        return all(map(table.column, names))
    except InvalidData:
        return False


def _bands(source: Source) -> Bands:
    columns = source.schema.columns
    names = [name for name, column in columns.items() if isinstance(column, Numbers | Text)][:_CANDIDATES]
    variety = next(source.map(partial(_variety, names), names))
    ranked = sorted((name for name in names if variety[name] > 1), key=lambda name: -variety[name])
    return [ranked[band] for band in _BANDS]


def _variety(names: Sequence[str], part: Table, start: int) -> dict[str, int]:
    glanced = slice(None, None, 1 + part.rows // _GLANCE)
    return {
        name: np.unique((column.codes if isinstance(column, Text) else column.values)[glanced]).size
        for name, column in zip(names, map(part.column, names), strict=True)
    }


def _marks(source: Source, bands: Bands) -> Iterator[NDArray[np.uint32]]:
    return source.map(partial(_mark_part, bands), [*band for band in bands])


def _mark_part(bands: Bands, part: Table, start: int) -> NDArray[np.uint32]:
    tables = (Table({name: part.column(name) for name in band}, part.rows) for band in bands)
    return np.stack([row_keys(table).astype(np.uint32) for table in tables], axis=1)


def _joined(marks: NDArray[np.uint32]) -> Keys:
    return marks.astype(np.uint64) @ _MULTIPLIERS[: marks.shape[1]]


def _find(keys: Keys, among: Keys) -> Indices:
    """Each key's position in `among`, or −1. Equal keys are told apart by the order in which they come."""
    keys, among = _distinct(keys), _distinct(among)
    order = np.argsort(among)
    found = order[np.minimum(np.searchsorted(among, keys, sorter=order), among.size - 1)]
    return np.where(among[found] == keys, found, -1)


def _distinct(keys: Keys) -> Keys:
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    result = np.empty_like(keys)
    result[order] = ordered + (np.arange(keys.size) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    return result
