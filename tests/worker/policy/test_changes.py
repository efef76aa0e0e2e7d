"""What a site remembers of its releases when its data, or the format of its state, changes."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sitefit_shared.errors import Incompatible, PolicyRefusal
from sitefit_worker.policy import approvals, audit
from sitefit_worker.policy.state import FORMAT, State
from tests.fitting import clinic, fit
from tests.worker.policy.test_stewardship import FRAME, restarted

OLD = pd.DataFrame({"id": range(40), "level": [number * number % 17 for number in range(40)]})
CHANGES = {
    "added": lambda frame: frame.assign(new=frame.id % 7),
    "dropped": lambda frame: frame.drop(columns="age"),
    "renamed": lambda frame: frame.rename(columns={"dose": "mg"}),
    "rescaled": lambda frame: frame.assign(age=12 * frame.age, dose=frame.dose / 1000),
    "relabelled": lambda frame: frame.assign(ward=frame.ward.replace("east", "E")),
    "partly filled": lambda frame: frame.assign(trials=frame.trials.mask(frame.id % 40 == 1, 0)),
    "added, shuffled, grown": lambda frame: (
        pd.concat([frame, clinic(9, 1).assign(id=500)]).assign(new=1).sample(frac=1, random_state=0)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_released_rows_are_still_known_when_columns_change(tmp_path, change):
    fit(restarted(tmp_path), "level ~ 1", where="id < 90")
    restarted(tmp_path, CHANGES[change](FRAME))
    sites = restarted(tmp_path, CHANGES[change](FRAME))
    with pytest.raises(PolicyRefusal, match="single out"):
        fit(sites, "level ~ 1", where="id < 91")
    assert fit(sites, "level ~ 1", where="id < 90").n == 90


def test_a_new_column_does_not_let_one_new_row_in(tmp_path):
    fit(restarted(tmp_path, FRAME[:100]), "level ~ 1")
    assert fit(restarted(tmp_path, FRAME[:101].assign(new=2.0)), "level ~ 1").n == 100


def test_other_people_s_rows_are_not_taken_for_recoded_ones(tmp_path):
    columns = ["sick", "smoke", "ward", "trials", "level"]
    fit(restarted(tmp_path, clinic(300)[columns]), "level ~ 1")
    assert fit(restarted(tmp_path, clinic(301, seed=1)[columns]), "level ~ 1").n == 301


def test_levels_survive_a_restart_and_new_rows_in_them_are_no_obstacle(tmp_path):
    frame = FRAME.assign(band=np.where(FRAME.id % 2, "odd", "even"))
    fit(restarted(tmp_path, frame[:100]), "level ~ band")
    sites = restarted(tmp_path, frame[:103].sample(frac=1, random_state=0))
    assert fit(sites, "level ~ band").n == 103
    with pytest.raises(PolicyRefusal, match="levels of band"):
        fit(sites, "level ~ band", where="id > 2")
    assert fit(restarted(tmp_path, FRAME[:103]), "level ~ 1", where="id > 50").n == 52


def test_a_state_of_format_1_opens_whole(tmp_path):
    (folder := tmp_path / "site1").mkdir()
    with closing(sqlite3.connect(folder / "site.db", autocommit=True)) as connection:
        connection.executescript(Path(__file__).with_name("site_format_1.sql").read_text())
        [(secret,)] = connection.execute("SELECT value FROM secrets WHERE name = 'masking'")
    with closing(State(folder)) as state:
        assert state.masking_key.private_bytes_raw() == secret
        assert [entry.outcome for entry in audit.verified(state)][-3:] == ["refused", "approved", "approved"]
        assert approvals.all_waivers(state) == [("data", "dominance", "level")]
    for frame in (OLD, OLD.assign(new=OLD.id % 3)):
        sites = restarted(tmp_path, frame)
        with pytest.raises(PolicyRefusal, match="single out"):
            fit(sites, "level ~ 1", where="id < 21")
    assert fit(sites, "level ~ I(id == 3)").converged


def test_rows_released_in_format_1_do_not_make_missing_values_a_filter(tmp_path):
    frame = FRAME.assign(room=FRAME.id // 10, gappy=FRAME.trials.mask(FRAME.id % 30 == 7))
    fit(restarted(tmp_path, frame), "level ~ gappy")
    with closing(sqlite3.connect(tmp_path / "site1" / "site.db", autocommit=True)) as connection:
        connection.executescript("DROP TABLE filters; DROP TABLE cuts; PRAGMA user_version = 1")
    for formula in ("level ~ C(room) + gappy", "level ~ C(room)"):
        assert fit(restarted(tmp_path, frame), formula).converged


def test_a_state_of_a_later_format_is_refused(tmp_path):
    with closing(State(tmp_path)) as state, state.connected() as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(Incompatible, match="format"):
        State(tmp_path)
