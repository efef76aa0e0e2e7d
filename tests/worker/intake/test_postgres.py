import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from sitefit_shared.errors import InvalidData, InvalidSetting
from sitefit_shared.model.table import Unreadable
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import origin, postgres, read_table
from sitefit_worker.policy.settings import PRESETS
from sitefit_worker.site import Site
from tests.worker.intake.contents import contents

PASSWORD = "opensesame"
SETUP = """
CREATE TYPE grade AS ENUM ('1', '2');
CREATE TABLE visits (x float8, n numeric, flag boolean, city text, grade grade);
INSERT INTO visits VALUES (0.1234567890123456, 0.1, true, 'Genève', '1'), ('Infinity', NULL, NULL, NULL, '2');
CREATE SCHEMA ward;
CREATE TABLE ward."odd ""name"" 100%" AS SELECT 1 AS x;
CREATE SEQUENCE counter;
"""


@pytest.fixture(scope="module")
def url():
    path = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
    if not (initdb := shutil.which("initdb", path=path)):
        pytest.skip("PostgreSQL is not installed.")
    # PostgreSQL will not run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--no-sync",
            "-U",
            "steward",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
        )
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            url = f"postgresql://steward:{PASSWORD}@127.0.0.1:{port}/postgres"
            execute(url, SETUP)
            yield url
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def execute(url, statement):
    with psycopg.connect(url) as connection:
        connection.execute(statement)


def test_a_table_is_read_exactly(url):
    assert contents(read_table(f"{url}#table=visits")) == {
        "x": [0.1234567890123456, float("inf")],
        "n": [0.1, None],
        "flag": [1, None],
        "city": ["Genève", None],
        "grade": ["1", "2"],
    }


def test_a_query_is_read(url):
    query = (
        "SELECT 7 % 4 AS x, now() AS day, ARRAY[1] AS list, 1::money AS fee FROM visits WHERE city LIKE 'G%';"
    )
    table = read_table(f"{url}#query={query}")
    assert contents(table)["x"] == [3] and "dates" in table.column("day").doubt
    assert isinstance(table.columns["list"], Unreadable) and isinstance(table.columns["fee"], Unreadable)
    assert read_table(f"{url}#query=SELECT * FROM visits WHERE false").rows == 0


def test_types_that_only_seem_to_be_numbers_or_levels_are_refused(url):
    table = read_table(f"{url}#query=SELECT 'visits'::regclass AS a, 'x'::bytea AS b")
    assert all(isinstance(column, Unreadable) for column in table.columns.values())


def test_long_identifiers_keep_their_digits(url, monkeypatch):
    monkeypatch.setattr(postgres, "_BATCH_CELLS", 2)
    codes = ["7", "8", "100000000000000001", "100000000000000002"]
    table = read_table(f"{url}#query=SELECT unnest(ARRAY[{', '.join(codes)}]) AS id")
    assert contents(table) == {"id": codes}


def test_a_locked_table_gives_a_message(url, monkeypatch):
    monkeypatch.setattr(postgres, "WAIT_SECONDS", 0.1)
    with psycopg.connect(url) as other:
        other.execute("LOCK visits")
        with pytest.raises(InvalidData, match="locked the table"):
            read_table(f"{url}#table=visits")


def test_a_tables_name_is_only_ever_a_name(url):
    assert contents(read_table(f'{url}#table=ward.odd "name" 100%')) == {"x": [1]}
    for name in ("visits WHERE flag", 'visits"; DROP TABLE visits; --', "visits#query=SELECT 1"):
        with pytest.raises(InvalidData, match="UndefinedTable"):
            read_table(f"{url}#table={name}")


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM visits RETURNING x", "SELECT 1; COMMIT; DELETE FROM visits", "SELECT nextval('counter')"],
)
def test_a_query_cannot_write(url, query):
    with pytest.raises(InvalidData, match="cannot write"):
        read_table(f"{url}#query={query}")
    assert read_table(f"{url}#table=visits").rows == 2


def test_no_failure_shows_a_password_or_a_value(url, caplog):
    specs = {
        "wrong": url.replace(PASSWORD, PASSWORD + "2") + "#table=visits",
        "garbled": url.replace(PASSWORD, PASSWORD + "%zz") + "#table=visits",
        "cast": f"{url}#query=SELECT city::int FROM visits",
    }
    catalogue = Catalogue.from_specs([f"{name}={spec}" for name, spec in specs.items()])
    Site("a", catalogue, PRESETS["open"]).holdings.load()
    assert len(caplog.records) == 3 and PASSWORD not in caplog.text and "Genève" not in caplog.text
    for spec in (url, url.replace("//", "/"), url.replace("postgresql", "mysql"), f"a=password={PASSWORD}"):
        with pytest.raises(InvalidSetting) as refusal:
            Catalogue.from_specs([spec])
        assert PASSWORD not in refusal.value.detail


def test_new_rows_are_noticed(url, monkeypatch):
    monkeypatch.setattr(origin, "DATABASE_REFRESH_SECONDS", 1e-6)
    execute(url, "CREATE TABLE growing AS SELECT 1 AS x")
    catalogue = Catalogue.from_specs([f"{url}#table=growing"])
    first = catalogue.open("data")
    execute(url, "INSERT INTO growing VALUES (2)")
    assert (catalogue.open("data").rows, catalogue.open("data", first.fingerprint).rows) == (2, 1)
