import datetime
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.table import Unreadable
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import read_table, table_from_frame
from tests.worker.intake.contents import contents, values

COLUMNS = {"x": [0.1234567890123456, None, 1e-20, -4.0], "city": ["Genève", "Köln", None, "Köln"]}


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for position, row in enumerate(rows):
                sheet.write_row(position, 0, row)
    return path


WRITERS = {
    "parquet": lambda path: pl.DataFrame(COLUMNS).write_parquet(path),
    "xlsx": lambda path: write_workbook(path, a=[list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]),
    "dta": lambda path: pd.DataFrame(COLUMNS).to_stata(path, write_index=False, version=118),
    "sav": lambda path: pyreadstat.write_sav(pd.DataFrame(COLUMNS), str(path)),
    "zsav": lambda path: pyreadstat.write_sav(pd.DataFrame(COLUMNS), str(path), compress=True),
    "sas7bdat": lambda path: pyreadstat.write_sas7bdat(pd.DataFrame(COLUMNS), str(path)),
    "xpt": lambda path: pyreadstat.write_xport(pd.DataFrame(COLUMNS), str(path)),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"site [1].{suffix}")
    assert contents(read_table(path)) == COLUMNS


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_half_written_file_is_refused(tmp_path, suffix, share):
    WRITERS[suffix](path := tmp_path / f"site.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole)) - (40 if suffix == "dta" and share else 0)])
    with pytest.raises(InvalidData, match=f"Cannot read 'site.{suffix}'"):
        read_table(path)


@pytest.mark.parametrize("name", ["a.sas7bdat", "a.xls", "a.parquet", "a.parquet.gz", "a.docx"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    (tmp_path / name).write_text("x,y\n" + "1,2\n" * 500)
    with pytest.raises(InvalidData, match="Cannot read"):
        read_table(tmp_path / name)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_a_column_is_a_factor_if_all_its_values_have_labels(tmp_path, write):
    path = tmp_path / f"site.{write.__name__[-3:]}"
    frame = pd.DataFrame({"sex": [1, 2, None], "pain": [1, 3, 4], "twin": [1, 2, 3]})
    labels = {"sex": {1: "male", 2: "female"}, "pain": {4: "worst"}, "twin": {1: "a", 2: "A", 3: "NA"}}
    write(frame, str(path), variable_value_labels=labels)
    assert contents(read_table(path)) == {
        "sex": ["male", "female", None],
        "pain": [1, 3, 4],
        "twin": ["a (1)", "A (2)", "NA (3)"],
    }


@pytest.mark.parametrize(
    ("code", "label"), [(42, "Don't know"), (999, "verweigert"), (-1, "trifft nicht zu")]
)
def test_a_code_for_no_answer_does_not_pass_for_a_number(tmp_path, code, label):
    frame, path = pl.DataFrame({"age": [30, code, 41, None]}), tmp_path / "a.dta"
    pyreadstat.write_dta(frame, str(path), variable_value_labels={"age": {code: label}})
    column = read_table(path).column("age")
    assert "no answer" in column.doubt and values(column) == ["30", str(code), "41", None]
    assert f"{code} ({label})" in "".join(Catalogue.from_specs([str(path)]).reading("data").lines())


def test_values_that_spss_declares_missing_are_missing(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"age": [30, 99]}), str(tmp_path / "a.sav"), missing_ranges={"age": [99]}
    )
    assert contents(read_table(tmp_path / "a.sav")) == {"age": [30, None]}


def test_a_workbook_as_people_keep_it(tmp_path):
    day = datetime.date(2024, 1, 5)
    rows = [
        ["Ward 3"],
        [],
        [None, " x ", "flag", "day", "stray"],
        [None, 1 / 3, True, day, 1],
        [],
        [None, "2,5", 0, day, "see notes"],
        [None, "NA", "FALSE", None, 3],
        [],
        [None, "Source: the register"],
    ]
    table = read_table(write_workbook(tmp_path / "a.xlsx", cover=[["About"], ["Made by", "us"]], data=rows))
    assert list(table.columns) == ["x", "flag", "day", "stray"]
    assert values(table.column("x")) == [pytest.approx(1 / 3, rel=1e-15), 2.5, None]
    assert values(table.column("flag")) == [1, 0, 0]
    assert "dates" in table.column("day").doubt
    assert "row 6" in table.column("stray").doubt


@pytest.mark.parametrize("suffix", ["xls", "xlsb", "ods"])
def test_other_kinds_of_workbook_are_read_whatever_their_names(tmp_path, suffix):
    """LibreOffice wrote two of these files, and pyxlsbwriter the .xlsb."""
    table = read_table(
        Path(__file__).with_name("workbooks").joinpath(f"ward.{suffix}").copy(tmp_path / "a.xls")
    )
    assert list(contents(table).items())[:4] == [
        ("x", [0.1234567890123, None, -4]),
        ("city", ["Genève", "Köln", "Köln"]),
        ("flag", [1, 0, 1]),
        ("day", ["2024-01-05 00:00:00", "2024-02-06 00:00:00", None]),
    ]


def test_a_broken_formula_is_no_missing_value(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for row, cells in enumerate([["id", "ratio", "broken"], [1, 0.5, 0.5], [2], [3, 2, 2]]):
            sheet.write_row(row, 0, cells)
        for cell, error in {"B3": "#DIV/0!", "C3": "#REF!", "B5": "#VALUE!"}.items():
            sheet.write_formula(cell, "=0", value=error)
    table = read_table(path)
    assert values(table.column("ratio")) == [0.5, None, 2]
    assert "spreadsheet's error, first at row 3" in table.column("broken").doubt


def test_a_cell_that_is_merged_down_a_column_speaks_for_its_rows(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("B2", ["ward", "x"])
        sheet.write_column("C3", [1, 2, 3])
        sheet.merge_range("B3:B4", "east")
    assert contents(read_table(path)) == {"ward": ["east", "east", None], "x": [1, 2, 3]}


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD1048576", "x")
    with pytest.raises(InvalidData, match="stray cell"):
        read_table(path)


def test_numbers_among_a_workbook_s_text_keep_the_spellings_that_stored_keys_have(tmp_path):
    rows = [["id", "x"], *enumerate([1 / 3, 1e-7, 20, "lost"])]
    column = read_table(write_workbook(tmp_path / "a.xlsx", a=rows)).columns["x"]
    assert column.levels == ("0.0000001", "0.333333333", "20", "lost")


def test_text_in_a_workbook_is_not_taken_for_a_stored_number(tmp_path):
    rows = [["x", "y"], ["1.200", 1.234], [0.5, 2]]
    assert (
        "decimals or thousands" in read_table(write_workbook(tmp_path / "a.xlsx", a=rows)).columns["x"].reason
    )
    settled = read_table(write_workbook(tmp_path / "b.xlsx", a=[*rows, [3, "0,5"]]))
    assert contents(settled) == {"x": [1200, 0.5, 3], "y": [1.234, 2, 0.5]}


def test_of_several_sheets_one_must_be_named(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", one=[["x", "y"], [1, 2], [3, 4]], two=[["x", "y"], [5, 6], [7, 8]]
    )
    with pytest.raises(InvalidData, match="2 sheets"):
        read_table(path)
    with pytest.raises(InvalidData, match="Did you mean 'two'"):
        read_table(f"{path}#sheet=twoo")
    assert contents(read_table(f"{path}#sheet=two")) == {"x": [5, 7], "y": [6, 8]}


def test_polars_types():
    table = table_from_frame(
        pl.DataFrame(
            {
                "flag": [True, None],
                "decimal": [Decimal("0.1"), Decimal("123456789.123456789")],
                "digits": ["1", "2.0"],
                "category": pl.Series(["1", "2"], dtype=pl.Categorical),
                "nothing": [None, None],
                "day": [datetime.date(2024, 1, 5), None],
                "list": [[1], [2]],
            }
        )
    )
    assert isinstance(table.columns["list"], Unreadable) and "dates" in table.column("day").doubt
    assert list(contents(table).values())[:5] == [
        [1, None],
        [0.1, 123456789.123456789],
        [1, 2],
        ["1", "2"],
        [None, None],
    ]


def test_pandas_types():
    frame = pd.DataFrame(
        {
            "whole": pd.array([1, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "word": ["a", None],
            "mixed": [1, "NA"],
            "category": pd.Categorical([1.0, None]),
            7: np.array([1, 2], np.uint8),
            "time": pd.to_datetime(["2024-01-05", None]),
        }
    )
    table = table_from_frame(frame)
    assert "dates" in table.column("time").doubt
    assert list(contents(table).values())[:6] == [
        [1, None],
        [1, None],
        ["a", None],
        [1, None],
        ["1", None],
        [1, 2],
    ]


def test_a_mapping_is_copied():
    x = np.array([[1.0, 9.0], [2.0, 9.0]])
    table = table_from_frame(
        {" x": x[:, 0], "g": np.array(["a", "b"]), "h": ["a", float("nan")], "n": range(2)}
    )
    x[:] = 0
    assert contents(table) == {"x": [1, 2], "g": ["a", "b"], "h": ["a", None], "n": [0, 1]}


@pytest.mark.parametrize(
    "frame", [{}, [1, 2], {"x": 1}, {"x": "ab"}, {"x": [1], "y": [1, 2]}, {"x": np.eye(2)}]
)
def test_what_is_not_a_table_is_refused(frame):
    with pytest.raises(InvalidData):
        table_from_frame(frame)


def test_a_catalogue_of_tables_does_not_load_polars():
    code = (
        "from sitefit_worker.catalogue import Catalogue\n"
        "import sys, numpy; from sitefit_shared.model.table import *\n"
        "Catalogue.from_tables({'a': Table({'x': Numbers(numpy.ones(3))}, 3)}).open('a').fingerprint\n"
        "assert not {'polars', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
