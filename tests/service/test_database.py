import sqlite3
import threading
from contextlib import closing

from sitefit_service.database import open_database


def test_a_file_that_another_process_is_creating_is_waited_for(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db", autocommit=True, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (finishing := threading.Timer(0.1, other.execute, ["COMMIT"])).start()
        try:
            with closing(open_database(tmp_path / "new.db", 7, "CREATE TABLE t (x)")) as connection:
                pragmas = ("user_version", "journal_mode", "synchronous", "fullfsync")
                found = [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas]
        finally:
            finishing.join()
    assert found == [7, "wal", 2, 1]
