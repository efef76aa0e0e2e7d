"""How a fit is stored, and that stores of earlier formats still open.

In `format_1` are a SQLite dump and Redis DUMPs of stores that commit 5edfbb0 wrote, and its HTTP answers.
"""

import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import redis

from sitefit_coordinator.result import Covariance, Fitted
from sitefit_coordinator.stores.contract import encode
from tests.coordinator.serving.inprocess import blank_fit
from tests.processes import Lab, needs_redis

pytestmark = pytest.mark.anyio
OLD = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("size", [0, 1, 2, 60])
def test_a_covariance_is_stored_as_a_triangle_and_served_as_a_matrix(size):
    half = np.random.default_rng(size).normal(size=(size, size))
    terms, matrix = [f"x{j}" for j in range(size)], half + half.T
    stored = encode(blank_fit().model_copy(update={"covariance": Covariance.of(terms, matrix)}))
    assert len(base64.b64decode(json.loads(stored)["covariance"]["packed"])) == 4 * size * (size + 1)
    assert b"matrix" not in stored
    served = Fitted.model_validate_json(stored).covariance.model_dump_json()
    assert json.loads(served) == {"terms": terms, "matrix": matrix.tolist()}
    assert Covariance.model_validate_json(served).matrix == matrix.tolist()


async def answers_as_before(served, kind):
    before = json.loads((OLD / "answers.json").read_text())[kind]
    place = f"/v1/jobs/{before['id']}"
    assert [job["id"] for job in (await served.api.get("/v1/jobs")).json()["jobs"]] == [before["id"]]
    assert (await served.api.get(f"{place}/model")).json() == before
    assert (await served.api.get(f"{place}/result")).json() == before["fitted"]["result"]
    assert (await served.api.get(f"{place}/covariance")).json() == before["fitted"]["covariance"]
    row = {"rows": [{"x1": 0, "x2": 0}]}
    (await served.api.post(f"{place}/predictions", json=row)).raise_for_status()
    assert (await served.api.post("/v1/jobs?wait=30", json={"formula": "y ~ x"})).status_code == 200


async def test_sqlite_of_format_1_opens_whole_and_is_marked_2(rig):
    with closing(sqlite3.connect(rig.folder / "jobs.db")) as database:
        database.executescript((OLD / "jobs.sql").read_text())
        await answers_as_before((await rig.coordinator(state=rig.folder))[1], "sqlite")
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


@needs_redis
async def test_redis_of_format_1_opens_whole_and_is_marked_2(rig):
    url = rig.enter_context(Lab(rig.folder)).redis().url
    with redis.from_url(url) as client:
        for key, dumped in json.loads((OLD / "redis.json").read_text()).items():
            client.restore(key, 0, base64.b64decode(dumped))
        assert client.get("sitefit:format") == b"1"
        await answers_as_before((await rig.coordinator(store=url))[1], "redis")
        assert client.get("sitefit:format") == b"2"
