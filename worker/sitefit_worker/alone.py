"""A site's rows, or a subsample of them, for a fit of which only the answer leaves the site."""

from collections.abc import Sequence

import numpy as np

from sitefit_shared.arrays import Flags
from sitefit_shared.wire.sums import Part
from sitefit_worker.engine.frame import Pass
from sitefit_worker.engine.rows import Rows
from sitefit_worker.model import LocalModel
from sitefit_worker.policy.parts import may_split
from sitefit_worker.policy.rules import Breach


class _Some(Rows):
    def __init__(self, whole: Rows, chosen: Flags) -> None:
        self.cohort, self.recipe = whole.cohort, whole.recipe
        self._whole, self._chosen, self.count = whole, chosen, int(np.count_nonzero(chosen))

    def run[T](self, work: Pass[T], chosen: Flags | None = None) -> T | None:
        flags = self._chosen.copy()
        flags[self._chosen] = True if chosen is None else chosen
        return self._whole.run(work, flags)


class Alone(LocalModel):
    """The same model and rules, except that it may always be split into folds: none is released."""

    def __init__(self, model: LocalModel, chosen: Flags | None = None) -> None:
        vars(self).update(vars(model), memo={})
        if chosen is not None:
            self.require_subsamples([chosen])
            self.rows = _Some(model.rows, chosen)
            for cached in ("plain_moments", "lots"):
                vars(self).pop(cached, None)

    def _may_split(self, part: Part) -> bool:
        return part.kind != "sample" or super()._may_split(part)

    def require_subsamples(self, subsamples: Sequence[Flags]) -> None:
        """A fit on a subsample, beside the fit on all rows, tells as much about the rest as about itself."""
        if not self.rules:
            return
        rests = [~chosen for chosen in subsamples if not chosen.all()]
        for pieces, width in ((subsamples, self.design.width), (rests, 1)):
            if pieces and not may_split(self.rules, self.rows, self._profile, pieces, width):
                with self._guard.refusing(self.id):
                    raise Breach(
                        "rows",
                        "a subsample, or what it leaves, is too small to pass the rules alone. "
                        "Take about half the rows, or use the method 'average'",
                    )
