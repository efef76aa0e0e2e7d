import numpy as np
import pytest
import statsmodels.formula.api as smf

from tests.fitting import clinic, column, fit


def with_towns(rows=3000, towns=60):
    frame = clinic(rows)
    random = np.random.default_rng(1)
    names = np.array([f"t{number:02}" for number in range(towns)])
    return frame.assign(town=random.choice(names, rows), family=np.arange(rows) // 10)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("classical", {}),
        ("HC1", {"cov_type": "HC1"}),
        ({"cluster": "family"}, {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(3000) // 10}}),
    ],
)
def test_leaving_out_the_cells_between_levels_changes_nothing(ours, theirs):
    frame, formula = with_towns(), "level ~ ward + town + smoke + smoke:ward"
    result, truth = fit(frame, formula, covariance=ours), smf.ols(formula, frame).fit(**theirs)
    for field, values in (("estimate", truth.params), ("std_error", truth.bse)):
        np.testing.assert_allclose(np.sort(column(result, field)), np.sort(values), rtol=1e-8)


def test_the_bytes_of_a_factor_grow_with_its_levels_and_not_with_their_square():
    few, many = (fit(with_towns(towns=towns), "level ~ town").communication for towns in (20, 80))
    assert many.bytes_up < 5 * few.bytes_up
