"""A job's design on this site's rows, cleared by the policy: what every operation on rows is given."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from sitefit_shared import limits
from sitefit_shared.arrays import Array, Flags
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model import functions
from sitefit_shared.model.design import expression_of
from sitefit_shared.model.families import family_named
from sitefit_shared.solve.problem import Problem
from sitefit_shared.wire.messages import Context, digest
from sitefit_shared.wire.sums import Moments, MomentSums, Part, View
from sitefit_worker.coded import quoted_sides, require_distinct
from sitefit_worker.engine import kernels, validity
from sitefit_worker.engine.frame import Pass, Recipe
from sitefit_worker.engine.lots import Lots
from sitefit_worker.engine.rows import Rows, add
from sitefit_worker.operations import answer
from sitefit_worker.policy.guard import Clearance, Guard
from sitefit_worker.policy.parts import hides_rows, may_split
from sitefit_worker.policy.rules import Breach


class LocalModel:
    """`rules` is None where none applies. `memo` holds what an operation works out once per model."""

    def __init__(
        self, context: Context, site: str, clearance: Clearance, guard: Guard, rehearsal: bool
    ) -> None:
        self.context, self.design, self.site = context, context.design, site
        self.id, self.rules, self._guard = clearance.model, clearance.rules, guard
        self.memo: dict[Any, Any] = {}
        design, selection = context.design, context.selection
        derived = [expression_of(each) for each in design.variables if not isinstance(each, str)]
        for expression in (design.outcome, design.offset or 0.0, *derived):
            functions.check(expression)
        require_distinct(clearance.cohort, quoted_sides([design.outcome, design.offset, *derived]))
        weights = selection.weights if context.family else None
        self.rows = rows = Rows(clearance.cohort, Recipe(design, weights, selection.cluster))
        outcome = validity.outcome_profile(rows)
        if outcome is None or not rows.count or not design.width:
            raise InvalidJob("The model has no rows or no columns at this site.")
        self._profile = validity.design_profile(rows)
        validity.require_valid(
            rows, family_named(context.family) if context.family else None, self._profile, outcome
        )
        self.passed = guard.clear_design(
            clearance, rows, self._profile, lambda: self.plain_moments, not rehearsal, bool(context.peers)
        )

    @property
    def widest(self) -> int:
        return self.rules.widest(self.rows.count) if self.rules else limits.DESIGN_COLUMNS

    @cached_property
    def plain_moments(self) -> MomentSums:
        """Unweighted, with the Gram matrix. The leverage check and a job's first round share this pass."""
        found = self.rows.run(Pass(partial(kernels.moments, Moments(), False), add, View()))
        assert found is not None
        return found

    @property
    def problem(self) -> Problem:
        """This site's rows alone, under the same rules as any other request."""
        weighted = self.rows.recipe.weights is not None
        return Problem(
            self.design,
            self.rows.count,
            lambda asked: [answer(self, each) for each in asked],
            self.widest,
            weighted,
        )

    def require_width(self, width: int, what: str = "a Hessian of so many columns") -> None:
        if width > self.widest:
            with self._guard.refusing(self.id):
                raise Breach(
                    "columns", f"the site has too few rows for {what}. Use fewer terms, or a penalty"
                )

    def generator(self, purpose: str) -> np.random.Generator:
        """Under rules, draws come from the site's secret and are fixed for these rows, whatever the seed."""
        cohort = self.rows.cohort
        seed = f"{self.context.seed} {self.site}".encode()
        if self._guard.policy.rules:
            seed = (
                self._guard.state.dealing_secret + cohort.snapshot.source.fingerprint.encode() + cohort.digest
            )
        return np.random.default_rng(int.from_bytes(digest(seed + purpose.encode())))

    @cached_property
    def lots(self) -> Lots:
        return Lots(self.rows.count, self.rules.difference if self.rules else 1, self.generator("lots"))

    def chosen(self, part: Part | None) -> tuple[Flags | None, float]:
        """A part's rows (None: all), and what its sums are multiplied by."""
        if part is None:
            return None, 1.0
        if not (0 <= part.index < part.count <= limits.FOLDS):
            raise InvalidJob(f"A part must be one of at most {limits.FOLDS}.")
        key = (part.kind == "sample", part.count, part.width)
        if key not in self.memo:
            self.memo[key] = self._may_split(part)
        if self.memo[key]:
            fold = self.lots.fold(part.index, part.count)
            scale = self.rows.count / np.count_nonzero(fold) if part.kind == "sample" else 1.0
            return ~fold if part.kind == "rest" else fold, float(scale)
        # A site that cannot split joins one fold whole, and is its own sample.
        if (doubt := self.passed.doubt) and part.kind != "sample":
            # That fold may hold no other site's rows, and a census speaks only for the total.
            with self._guard.refusing(self.id):
                raise Breach(doubt.rule, doubt.reason)
        joined = sorted(self.context.snapshots).index(self.site) % part.count == part.index
        if part.kind == "sample" or joined == (part.kind == "fold"):
            return None, 1.0
        return np.zeros(self.rows.count, bool), 1.0

    def _may_split(self, part: Part) -> bool:
        if part.kind == "sample":
            sample = self.lots.fold(0, part.count)
            if part.index or np.count_nonzero(sample) < 500:
                return False
            pieces = [sample, ~sample]
        else:
            pieces = [self.lots.fold(index, part.count) for index in range(part.count)]
        return not self.rules or (
            may_split(self.rules, self.rows, self._profile, pieces, part.width)
            and hides_rows(
                self.rules, self.rows, self._profile, pieces[: 1 if part.kind == "sample" else None]
            )
        )

    def check_view(self, view: View, *points: Array | None, hessian: bool) -> None:
        """Refuse a view or a point of the wrong shape, and a Hessian that is too wide for the rows."""
        columns, size = view.columns, self.design.width
        valid = True
        if columns is not None:
            valid = columns.dtype.kind == "i" and columns.size > 0 and columns[0] >= 0 and columns[-1] < size
            valid, size = valid and bool((columns[1:] > columns[:-1]).all()), columns.size
        valid = valid and (view.centre is None or view.centre.shape == (size,))
        valid = valid and (view.matrix is None or (view.matrix.ndim == 2 and len(view.matrix) == size))
        width = view.width(self.design.width) if valid else 0
        if not valid or any(point is not None and point.shape[-1] != width for point in points):
            raise InvalidJob(f"The request does not fit the design, which has {self.design.width} columns.")
        if hessian:
            if width > limits.HESSIAN_COLUMNS or (view.part and width > view.part.width):
                raise InvalidJob(
                    f"A Hessian may have {limits.HESSIAN_COLUMNS:,} columns, and no more than its part's."
                )
            self.require_width(width)
