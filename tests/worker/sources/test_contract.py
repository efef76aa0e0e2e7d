"""What every kind of source promises."""

import asyncio
import datetime
import os
from contextlib import closing

import distributed
import numpy as np
import polars as pl
import pytest

from sitefit_shared.errors import DataChanged, InvalidData, SiteUnavailable
from sitefit_shared.model.table import Text
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import read_table
from sitefit_worker.sources import cluster
from sitefit_worker.sources.footer import largest_row_group
from sitefit_worker.sources.memory import MemorySource
from tests.worker.intake.contents import contents

ROWS = 3000
LIMIT = 500_000


def frame(seed=0):
    random = np.random.default_rng(seed)
    late = ROWS - 2
    return pl.DataFrame(
        {
            " x ": pl.Series(random.normal(size=ROWS)).scatter([5, late], None),
            "*": random.integers(0, 9, ROWS),
            "flag": random.random(ROWS) < 0.5,
            "city": ["Leeds"] * 1000 + ["leeds "] * (late - 1000) + ["Bath", None],
            "grade": pl.Series(random.choice(["1", "2"], ROWS), dtype=pl.Categorical),
            "digits": ["1,234"] * late + ["0,5", "NA"],
            "stray": ["1"] * late + ["lost", "2"],
            "day": [datetime.date(2024, 1, 1 + row % 9) for row in range(ROWS)],
            "list": [[1]] * ROWS,
        }
    )


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def scheduler():
    with local_cluster(2) as running:
        yield running.scheduler_address


@pytest.fixture
def path(tmp_path):
    return tmp_path / "site.parquet"


@pytest.fixture(params=["memory", "streamed", "one row group", "dask"])
def kind(request):
    return request.param


@pytest.fixture
def serve(kind, path, request):
    def serve(frame):
        frame.write_parquet(path, row_group_size=ROWS if kind == "one row group" else 700)
        catalogue = Catalogue.from_specs(
            [str(path)],
            memory_limit=None if kind == "memory" else LIMIT,
            dask=request.getfixturevalue("scheduler") if kind == "dask" else None,
        )
        request.addfinalizer(catalogue.close)
        return catalogue

    return serve


def test_parts_add_up_to_the_whole_table(serve, kind, path):
    catalogue = serve(frame())
    source, whole = catalogue.open("data"), read_table(path)
    names = [name for name in whole.columns if name != "list"]
    parts = list(source.map(lambda part, start: (part, start, os.getpid()), names))
    assert (source.resident is not None) == (len(parts) == 1) == (kind == "memory")
    assert all((pid != os.getpid()) == (kind == "dask") for _, _, pid in parts)
    assert [start for _, start, _ in parts] == np.cumsum(
        [0] + [part.rows for part, _, _ in parts[:-1]]
    ).tolist()
    pieces = [contents(part) for part, _, _ in parts]
    for name in names:
        assert [value for piece in pieces for value in piece[name]] == contents(whole)[name]
        if isinstance(column := whole.column(name), Text):
            for table in (source.schema, *(part for part, _, _ in parts)):
                assert (table.column(name).levels, table.column(name).doubt) == (column.levels, column.doubt)
    assert source.rows == source.schema.rows == ROWS
    assert catalogue.reading("data").columns == Catalogue.from_specs([str(path)]).reading("data").columns


def test_keys_and_fingerprint_do_not_depend_on_the_kind_of_source(serve, path):
    source = serve(frame().with_columns(id=pl.format("P{}", pl.int_range(ROWS)))).open("data")
    whole = MemorySource(read_table(path))
    assert np.array_equal(source.row_keys(), whole.row_keys()) and source.fingerprint == whole.fingerprint


def test_rows_are_counted_with_no_columns_and_with_no_rows(serve):
    assert sum(serve(frame()).open("data").map(lambda part, start: part.rows, [])) == ROWS
    assert list(serve(frame().clear()).open("data").map(lambda part, start: part.rows, ["x"])) == [0]


def test_an_error_in_the_function_arrives_as_itself(serve):
    source = serve(frame()).open("data")
    with pytest.raises(InvalidData, match="no column 'absent'"):
        list(source.map(lambda part, start: part.column("absent"), ["X"]))
    with pytest.raises(InvalidData, match="has the type List"):
        list(source.map(lambda part, start: part.column("list"), ["list"]))


def test_a_replaced_file_is_never_mixed_in(serve, kind, path):
    catalogue = serve(frame())
    source = catalogue.open("data")
    totals = source.map(lambda part, start: np.nansum(part.column("x").values), ["x"])
    first = next(totals)
    frame(1).write_parquet(path.with_name("new"))
    path.with_name("new").replace(path)
    if kind == "memory":
        assert first + sum(totals) == pytest.approx(frame()[" x "].sum())
    else:
        with pytest.raises(DataChanged):
            list(totals)
    assert catalogue.open("data").fingerprint != source.fingerprint


def test_a_streamed_identifier_is_refused_rather_than_held(path):
    frame().with_columns(id=pl.format("P{}", pl.int_range(ROWS))).write_parquet(path)
    with pytest.raises(InvalidData, match="too many distinct values"):
        Catalogue.from_specs([str(path)], memory_limit=LIMIT).open("data").schema.column("id")


@pytest.mark.parametrize("size", [100, 1500, ROWS])
def test_row_groups_are_measured(path, size):
    frame().write_parquet(path, row_group_size=size, statistics="full")
    assert largest_row_group(path) == size


def test_dask_workers_of_another_release_are_refused(scheduler, path, monkeypatch):
    monkeypatch.setattr(cluster, "release", lambda: "0.0")
    frame().write_parquet(path)
    catalogue = Catalogue.from_specs([str(path)], dask=scheduler)
    with closing(catalogue), pytest.raises(SiteUnavailable, match="Install the same"):
        catalogue.open("data")


def test_a_cluster_without_workers_or_scheduler_gives_a_message(path, monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.5)
    frame().write_parquet(path)
    with local_cluster(0) as idle:
        catalogue = Catalogue.from_specs([str(path)], dask=idle.scheduler_address)
        with pytest.raises(SiteUnavailable, match="Dask"):
            catalogue.open("data")
        idle.scheduler.handlers["ncores"] = lambda workers: asyncio.Event().wait()  # It stops answering.
        with pytest.raises(SiteUnavailable, match="Dask"):
            catalogue.open("data")
    with pytest.raises(SiteUnavailable, match="Dask"):
        catalogue.open("data")
    catalogue.close()
