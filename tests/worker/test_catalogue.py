import gzip
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from sitefit_shared.errors import DataChanged, InvalidData, InvalidSetting
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import delimited, table_from_frame
from sitefit_worker.policy.settings import PRESETS
from sitefit_worker.site import Site


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    return tmp_path / "a.csv"


def test_datasets_are_named_by_their_specs(file, tmp_path):
    (tmp_path / "b.2026.csv.gz").write_bytes(gzip.compress(b"x\n1\n"))
    (tmp_path / "year=2026.csv").write_text("x\n1\n")
    for ignored in (".hidden.csv", "~$book.xlsx", ".~lock.a.csv#", "notes.pdf", "README.txt", "a.csv.part"):
        (tmp_path / ignored).write_text("x\n1\n")
    catalogue = Catalogue.from_specs([str(tmp_path), str(tmp_path / "year=2026.csv"), f"named={file}"])
    assert catalogue.names() == ["a", "b.2026", "data", "named", "year=2026"]
    assert {catalogue.open(name).rows for name in catalogue.names()} == {1}
    with pytest.raises(InvalidData, match="Did you mean 'named'"):
        catalogue.open("namd")


@pytest.mark.parametrize(
    "specs", [["{0}.gone"], ["a={0}.gone"], ["{0}", "{0}"], ["a={0.parent}"], [""], ["x" * 5000]]
)
def test_bad_specs_stop_the_start(file, specs):
    with pytest.raises(InvalidSetting):
        Catalogue.from_specs([spec.format(file) for spec in specs])


def test_a_bad_file_fails_alone_until_it_is_mended(file, tmp_path, caplog):
    (tmp_path / "b.csv").write_text("x,y\n1,2\n3")
    catalogue = Catalogue.from_specs([str(tmp_path)])
    Site("a", catalogue, PRESETS["open"]).holdings.load()
    assert "Line 3" in caplog.text and catalogue.open("a").rows == 1
    with pytest.raises(InvalidData, match="Line 3"):
        catalogue.open("b")
    (tmp_path / "b.csv").write_text("x,y\n1,2\n3,4\n")
    assert catalogue.open("b").rows == 2


def test_files_may_come_and_go(file, tmp_path):
    catalogue = Catalogue.from_specs([str(tmp_path)])
    held = catalogue.open("a")
    fingerprint = held.fingerprint
    file.rename(tmp_path / "b.csv")
    assert catalogue.names() == ["b"] and catalogue.open("a", fingerprint) is held
    del held
    with pytest.raises(DataChanged):
        catalogue.open("a", fingerprint)
    (tmp_path / "b.tsv").write_text("x\n1\n")
    with pytest.raises(InvalidData, match=r"'b\.csv' and 'b\.tsv'"):
        catalogue.open("b")


def test_an_old_snapshot_lives_as_long_as_a_job_holds_it(file):
    catalogue = Catalogue.from_specs([str(file)])
    old = catalogue.open("data")
    fingerprint = old.fingerprint
    file.write_text("x,y\n1,2\n3,4\n")
    assert catalogue.open("data").rows == 2 and catalogue.open("data", fingerprint) is old
    del old
    with pytest.raises(DataChanged):
        catalogue.open("data", fingerprint)


@pytest.mark.parametrize("policy", ["open", "default"])
def test_rows_that_no_job_holds_are_let_go_before_new_ones_are_read(file, monkeypatch, policy):
    holdings = Site("a", Catalogue.from_specs([str(file)]), PRESETS[policy]).holdings
    old = weakref.ref(holdings.snapshot("data").source)
    snapshot, seen, sniff = weakref.ref(holdings.snapshot("data")), [], delimited.sniff
    assert snapshot() is not None
    monkeypatch.setattr(delimited, "sniff", lambda block: seen.append(old()) or sniff(block))
    file.write_text("x,y\n1,2\n3,4\n")
    assert holdings.snapshot("data").source.rows == 2 and seen == [None]


def test_a_fingerprint_survives_a_restart_and_a_rewrite(file):
    fingerprint = Catalogue.from_specs([str(file)]).open("data").fingerprint
    file.write_text("y;x\n2;1,0\n")
    assert Catalogue.from_specs([str(file)]).open("data", fingerprint).rows == 1


def test_a_file_that_changes_while_it_is_read_is_refused(file, monkeypatch):
    sniff = delimited.sniff

    def sniff_while_a_writer_appends(block):
        with file.open("a") as writer:
            writer.write("3,4\n")
        return sniff(block)

    catalogue = Catalogue.from_specs([str(file)])
    with monkeypatch.context() as patch:
        patch.setattr(delimited, "sniff", sniff_while_a_writer_appends)
        with pytest.raises(InvalidData, match="changed while"):
            catalogue.open("data")
    assert catalogue.open("data").rows == 2


def test_threads_share_one_read(file, tmp_path):
    catalogue = Catalogue.from_specs([str(tmp_path)])
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(catalogue.open, ["a"] * 32))) == 1


def test_datasets_share_the_memory_limit(tmp_path):
    frame = pl.DataFrame({"x": np.arange(10_000.0)})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_parquet(tmp_path / "b.parquet")
    pl.concat([frame] * 10).write_csv(tmp_path / "c.csv")
    catalogue = Catalogue.from_specs([str(tmp_path)], memory_limit=900_000)
    assert catalogue.open("a").resident is not None and catalogue.open("b").resident is None
    with pytest.raises(InvalidData, match="Convert it to Parquet"):
        catalogue.open("c")


def test_tables_are_served_as_given():
    table = table_from_frame({"x": [1, None]})
    catalogue = Catalogue.from_tables({"a": table})
    assert catalogue.open("a", catalogue.open("a").fingerprint).resident is table
    with pytest.raises(DataChanged):
        catalogue.open("a", "another")
