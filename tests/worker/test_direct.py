import msgspec
import numpy as np
import pytest
import statsmodels.formula.api as smf

from sitefit.cluster import local_cluster
from tests.fitting import clinic
from tests.processes import Api

FRAME = clinic(300)
ASKED = {"formula": "sick ~ ward + age", "family": "binomial"}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("direct") / "site.csv", index=False)
    with (
        local_cluster([path]) as cluster,
        Api(cluster.workers["site"].url, cluster.site_tokens["site"]) as api,
    ):
        yield api


def test_the_local_estimate_equals_statsmodels(worker):
    found, expected = (
        worker.post("/v1/estimate", json=ASKED).json(),
        smf.logit(ASKED["formula"], FRAME).fit(disp=0),
    )
    assert found["terms"] == list(expected.params.index)
    np.testing.assert_allclose(
        [found["estimates"], found["std_errors"]], [expected.params, expected.bse], rtol=1e-6
    )


def test_the_gradient_and_hessian_equal_statsmodels_in_either_encoding(worker):
    point, model = [0.1, 0.2, -0.3, -0.01], smf.logit(ASKED["formula"], FRAME)
    found = worker.post("/v1/hessian", json=ASKED | {"coefficients": point}).json()
    np.testing.assert_allclose(found["gradient"], -model.score(np.array(point)) / 300)
    np.testing.assert_allclose(found["hessian"], -model.hessian(np.array(point)) / 300)
    body, headers = (
        msgspec.msgpack.encode(ASKED | {"coefficients": point}),
        {"content-type": "application/vnd.msgpack"},
    )
    packed = msgspec.msgpack.decode(worker.post("/v1/gradient", content=body, headers=headers).content)
    assert packed["gradient"] == found["gradient"]


def test_a_point_of_the_wrong_length_is_told_the_terms(worker):
    reply = worker.post("/v1/gradient", json=ASKED | {"coefficients": [1]})
    assert (reply.status_code, "ward[T.north]" in reply.json()["detail"]) == (422, True)


def test_a_filter_that_leaves_no_row_is_explained_as_in_a_job(worker):
    reply = worker.post("/v1/estimate", json=ASKED | {"where": "ward == 'eest'"})
    assert "names the level 'eest'" in reply.json()["detail"]


def test_a_refusal_in_mid_fit_gives_the_model_s_id(worker):
    reply = worker.post("/v1/gradient", json=ASKED | {"coefficients": [-50_000, 0, 0, 1000]})
    assert all(words in reply.json()["detail"] for words in ("'effective_rows'", "worker approve"))
