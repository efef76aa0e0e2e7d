"""Whether a site's rows may be split into folds or a sample, each of which must pass the rules alone."""

from collections.abc import Sequence

import numpy as np

from sitefit_shared.arrays import Flags
from sitefit_worker.engine.profile import Profile
from sitefit_worker.engine.rows import Rows
from sitefit_worker.engine.validity import column_profile, outcome_profile
from sitefit_worker.policy.leverage import isolating_term, made_columns
from sitefit_worker.policy.rules import dominated, small_cells
from sitefit_worker.policy.settings import Rules

# From this many rows, checking all of a part's columns would take longer than the fit itself.
_MANY_ROWS = 1000


def may_split(rules: Rules, rows: Rows, whole: Profile, pieces: Sequence[Flags], width: int) -> bool:
    sizes = [int(np.count_nonzero(piece)) for piece in pieces]
    fewest = min(sizes)
    if fewest < rules.rows or width > rules.widest(fewest):
        return False
    # Only a column with a common value, or with a row that is large beside a piece's sum, can fail.
    lumpy = (whole.commonest > fewest - rules.small_cells) | (
        100 * whole.largest > whole.total * fewest / rows.count
    )
    suspects = np.flatnonzero(lumpy & (whole.low < whole.high))
    for piece, size in zip(pieces, sizes, strict=True):
        for profile in (
            outcome_profile(rows, piece),
            column_profile(rows, suspects, piece) if suspects.size else None,
        ):
            if profile and (small_cells(rules, profile, size) | dominated(rules, profile)).any():
                return False
    return True


def hides_rows(rules: Rules, rows: Rows, whole: Profile, pieces: Sequence[Flags]) -> bool:
    """Whether no row has nearly all the leverage in its piece. This matters where a piece's sums leave."""
    design, fewest = rows.recipe.design, min(int(np.count_nonzero(piece)) for piece in pieces)
    every = fewest < _MANY_ROWS and design.width <= rules.widest(fewest)
    columns = np.arange(design.width) if every else np.flatnonzero(made_columns(design))
    # In a dozen rows, chance alone often gives one a leverage of 0.9, and nobody knows which row that is.
    most = 1 - (1 - rules.dominance) / 10
    return columns.size <= rules.widest(fewest) and not any(
        isolating_term(rows, whole, columns, most, piece) for piece in pieces
    )
