"""A few thousand rows of a design, and the products that sums are made of."""

from dataclasses import dataclass

import numpy as np

from sitefit_shared.arrays import Array, Indices


@dataclass(frozen=True, slots=True)
class Coded:
    """A term with many levels, which has one entry a row: `values[i]` in column `positions[i]`."""

    positions: Indices
    values: Array


@dataclass(frozen=True, slots=True)
class Block:
    """X', held as `dense` (columns × rows) and `coded`. `places` are the dense columns' positions."""

    dense: Array
    width: int
    coded: tuple[Coded, ...] = ()
    places: Indices | None = None

    def times(self, points: Array) -> Array:
        """Xβ, for one point or for each row of a matrix of them."""
        if not self.coded:
            return points @ self.dense
        result = points[..., self.places] @ self.dense
        for term in self.coded:
            result += points[..., term.positions] * term.values
        return result

    def sums(self, weights: Array) -> Array:
        """X'w."""
        if not self.coded:
            return self.dense @ weights
        return self._spread(self.dense @ weights, [term.values * weights for term in self.coded])

    def squares(self, weights: Array) -> Array:
        """The diagonal of X'WX."""
        dense = np.square(self.dense) @ weights
        return self._spread(dense, [term.values**2 * weights for term in self.coded]) if self.coded else dense

    def gram(self, weights: Array | None = None, *, last_use: bool = False) -> Array:
        """X'WX, for weights that are not negative. `last_use` allows the block to be overwritten."""
        if weights is None:
            return self._gram(self.dense, 1.0)
        if not self.coded and 2 * np.count_nonzero(weights) < weights.size:
            rows = np.flatnonzero(weights)
            return Block(self.dense.take(rows, axis=1), self.width).gram(weights[rows], last_use=True)
        root = np.sqrt(weights)
        overwrite = last_use and self.dense.flags.writeable
        return self._gram(np.multiply(self.dense, root, out=self.dense if overwrite else None), root)

    def quadratic(self, matrix: Array) -> Array:
        """x'Mx for each row, where M is symmetric."""
        own = matrix[np.ix_(self.places, self.places)] if self.places is not None else matrix
        result = np.einsum("ji,ji->i", own @ self.dense, self.dense)
        for term in self.coded:
            across = np.einsum("ij,ji->i", matrix[:, self.places][term.positions], self.dense)
            within = sum(matrix[term.positions, other.positions] * other.values for other in self.coded)
            result += term.values * (2 * across + within)
        return result

    def array(self) -> Array:
        """All of X', dense."""
        if not self.coded:
            return self.dense
        result = np.zeros((self.width, self.dense.shape[1]))
        result[self.places] = self.dense
        for term in self.coded:
            result[term.positions, np.arange(term.values.size)] += term.values
        return result

    def _spread(self, dense: Array, coded: list[Array]) -> Array:
        result = np.zeros(self.width)
        result[self.places] = dense
        for term, values in zip(self.coded, coded, strict=True):
            result += np.bincount(term.positions, values, self.width)
        return result

    def _gram(self, scaled: Array, root: Array | float) -> Array:
        # NumPy sees a matrix times its own transpose, and calls the symmetric rank-k update.
        dense = scaled @ scaled.T
        if self.places is None:
            return dense
        result = np.zeros((self.width, self.width))
        result[np.ix_(self.places, self.places)] = dense
        for term in self.coded:
            values = term.values * root
            for place, column in zip(self.places, scaled, strict=True):
                across = np.bincount(term.positions, values * column, self.width)
                result[place] += across
                result[:, place] += across
            result.flat[:: self.width + 1] += np.bincount(term.positions, values * values, self.width)
            for other in self.coded:
                if other is not term:
                    cells = term.positions * self.width + other.positions
                    np.add.at(result.reshape(-1), cells, values * other.values * root)
        return result
