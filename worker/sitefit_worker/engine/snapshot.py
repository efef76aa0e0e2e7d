"""A snapshot as jobs see it: only the columns on offer, under the names that a job gives them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from sitefit_shared.arrays import Flags
from sitefit_shared.model.expression import SITE, Call, Expression, columns_in
from sitefit_shared.model.functions import numbers
from sitefit_shared.model.table import Column, Numbers, Table, Text
from sitefit_worker.engine.profile import Profile, of_columns
from sitefit_worker.source import Source


class Snapshot:
    """`admitted` marks the rows that jobs may use, if a policy holds any back."""

    def __init__(
        self, dataset: str, source: Source, offered: Collection[str], admitted: Flags | None
    ) -> None:
        self.dataset, self.source, self.admitted = dataset, source, admitted
        self.schema = Table({name: source.schema.columns[name] for name in offered}, 0)

    @cached_property
    def _profiles(self) -> tuple[Mapping[str | None, int], Profile]:
        names = [name for name, column in self.schema.columns.items() if isinstance(column, Numbers)]
        whole = reduce(Profile.merge, self.source.map(partial(_profile_part, names), names))
        return {name: position for position, name in enumerate([*names, None])}, whole

    @cached_property
    def gapless(self) -> frozenset[str]:
        """The numeric columns that have no missing value."""
        positions, whole = self._profiles
        missing = np.isnan(whole.low).tolist()
        return frozenset(
            name for name, position in positions.items() if name is not None and not missing[position]
        )

    def profile(self, names: Sequence[str | None]) -> Profile:
        """Of numeric columns, on all rows. None stands for a column of ones."""
        positions, whole = self._profiles
        return whole.take(np.array([positions[name] for name in names], np.intp))

    def naming(self, names: Iterable[str], site: str) -> Naming:
        own = {name: self.schema.resolve(name) for name in names if name != SITE}
        for name in own.values():
            self.schema.column(name)
        return Naming(own, site if SITE in names else None)

    def map[T](self, function: Callable[[Table, int], T], naming: Naming) -> Iterator[T]:
        return self.source.map(partial(_renamed, function, naming), set(naming.own.values()))


@dataclass(frozen=True)
class Naming:
    """A job's names for columns, with the site's `own`. `site` is set if the job uses `_site`."""

    own: Mapping[str, str]
    site: str | None

    def only(self, expressions: Iterable[Expression | None]) -> Naming:
        """Just the columns that these read, so that a site that streams decodes no others."""
        names = {*columns_in(each) for each in expressions if each is not None}
        return Naming({name: own for name, own in self.own.items() if name in names}, self.site)

    def in_own_names(self, expression: Expression) -> Expression:
        """Without brackets too, so that any two spellings of it are equal."""
        match expression:
            case str():
                return self.own.get(expression, expression)
            case Call("(" | "I", (inner,)):
                return self.in_own_names(inner)
            case Call(function, arguments):
                return Call(function, tuple(map(self.in_own_names, arguments)))
        return expression

    def apply(self, part: Table) -> Table:
        columns: dict[str, Column] = {name: part.columns[own] for name, own in self.own.items()}
        if self.site is not None:
            columns[SITE] = Text(np.zeros(part.rows, np.int32), (self.site,))
        return Table(columns, part.rows)


def _profile_part(names: Sequence[str], part: Table, start: int) -> Profile:
    return of_columns([*(numbers(name, part) for name in names), np.ones(part.rows)])


def _renamed[T](function: Callable[[Table, int], T], naming: Naming, part: Table, start: int) -> T:
    return function(naming.apply(part), start)
