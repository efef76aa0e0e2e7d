"""The rules themselves. A refusal names the rule and the term, and never a count or a value."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sitefit_shared.arrays import Flags
from sitefit_shared.model.expression import Expression, columns_in, label
from sitefit_shared.model.table import spelling_key
from sitefit_shared.wire.sums import MomentSums
from sitefit_worker.engine.cohort import Cohort
from sitefit_worker.engine.profile import Profile
from sitefit_worker.engine.rows import Rows
from sitefit_worker.policy.leverage import isolating_term, made_columns, sources
from sitefit_worker.policy.settings import Rules


class Breach(Exception):
    """A rule that a request breaks. The guard turns it into a refusal."""

    def __init__(self, rule: str, reason: str) -> None:
        super().__init__(reason)
        self.rule, self.reason = rule, reason


def small_cells(rules: Rules, profile: Profile, rows: int) -> Flags:
    """Columns in which all rows but a few share one value, as a rare indicator's do."""
    others = rows - np.array([profile.at_low, profile.at_high, profile.zeros])
    return ((others > 0) & (others < rules.small_cells)).any(axis=0)


def dominated(rules: Rules, profile: Profile) -> Flags:
    """Columns of which one row holds most of the absolute sum. Infinities are left to another check."""
    return (
        (profile.largest >= rules.dominance * profile.total)
        & (profile.total > 0)
        & np.isfinite(profile.total)
    )


@dataclass(frozen=True)
class Inspector:
    """The rules as they apply to one dataset, less the `waivers`: pairs of a rule and a column."""

    rules: Rules
    waivers: frozenset[tuple[str, str]]

    def is_waived(self, rule: str, columns: Iterable[str]) -> bool:
        """Only if it is waived for every column that a term reads."""
        return all((rule, spelling_key(name)) in self.waivers for name in columns)

    def check_cohort(self, cohort: Cohort) -> None:
        self.check_expressions(cohort.conditions, cohort.sifted, cohort.complete)
        if 0 < cohort.rows < self.rules.rows:
            raise Breach(
                "rows", "too few of the site's rows are in use. Widen 'where', or drop a column with gaps"
            )
        for name, tally in cohort.levels.items():
            rare = min(tally.counts.values(), default=cohort.rows or np.inf) < self.rules.small_cells
            if rare and not self.is_waived("small_cells", columns_in(tally.expression)):
                raise Breach(
                    "small_cells", f"a level of {name} has too few rows. Merge levels, or leave it out"
                )

    def check_design(self, rows: Rows, columns: Profile, moments: Callable[[], MomentSums]) -> None:
        """`moments` gives the design's unweighted Gram matrix, which the job's first round needs anyway."""
        design = rows.recipe.design
        self._check(
            columns, rows.count, lambda j: design.names[j], lambda j: sources(design, design.term_of[j])
        )
        self._check_leverage(rows, columns, moments)

    def check_expressions(self, parts: Sequence[Expression], profile: Profile, rows: int) -> None:
        if parts:
            self._check(profile, rows, lambda j: label(parts[j]), lambda j: columns_in(parts[j]))

    def _check(
        self, profile: Profile, rows: int, name: Callable[[int], str], read: Callable[[int], list[str]]
    ) -> None:
        for rule, flags, reason in (
            (
                "small_cells",
                small_cells(self.rules, profile, rows),
                "sets too few rows apart. Use wider groups",
            ),
            (
                "dominance",
                dominated(self.rules, profile),
                "is dominated by one row. Transform it, or leave it out",
            ),
        ):
            for column in np.flatnonzero(flags).tolist():
                if not self.is_waived(rule, read(column)):
                    raise Breach(rule, f"{name(column)} {reason}")

    def _check_leverage(self, rows: Rows, profile: Profile, moments: Callable[[], MomentSums]) -> None:
        """On all columns, or in a wide design on as many of the likely ones as a Hessian could have."""
        design, widest = rows.recipe.design, self.rules.widest(rows.count)
        watched = np.ones(design.width, bool)
        if design.width > widest:
            made = made_columns(design)
            choices = (made | (profile.commonest >= self.rules.small_cells), made)
            watched = next((each for each in choices if each.sum() <= widest), ~watched)
        if self.waivers:
            read = [sources(design, term) for term in range(len(design.layout))]
            waived = np.array([bool(names) and self.is_waived("dominance", names) for names in read])
            watched &= ~waived[design.term_of]
        if term := isolating_term(
            rows, profile, np.flatnonzero(watched), self.rules.dominance, whole=moments
        ):
            raise Breach(
                "dominance", f"one row has nearly all the leverage on {term}. Simplify or transform it"
            )
