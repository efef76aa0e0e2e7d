import csv
import gzip
import io
import random

import numpy as np
import pytest

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.table import Numbers, Text, Unreadable
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import blocks, limits, read_table, records
from tests.worker.intake.contents import contents, values

CLEAN = "age,dose,city,smoke\n34,0.5,Genève,1\n51,-1250.25,Köln,0\n29,,Genève,0\n62,3,New York,1\n"
EXPECTED = {
    "age": [34, 51, 29, 62],
    "dose": [0.5, -1250.25, None, 3],
    "city": ["Genève", "Köln", "Genève", "New York"],
    "smoke": [1, 0, 0, 1],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def quoted(text, separator=","):
    return "".join(separator.join(f'"{c}"' for c in line.split(",")) + "\n" for line in text.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(content, name="site.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return read


@pytest.fixture(params=["narrow", "wide"])
def either_route(request, monkeypatch):
    monkeypatch.setattr(records, "_WIDE", 0 if request.param == "wide" else 10**9)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "spaces": quoted(CLEAN, "  "),
    "decimal commas": GERMAN,
    "quoted decimal commas": quoted(CLEAN).replace(".", ","),
    "thousands commas": CLEAN.replace("-1250.25", '"-1,250.25"'),
    "thousands points": GERMAN.replace("1250", "1.250"),
    "thousands spaces": GERMAN.replace("1250", "1\u202f250"),
    "declared separator": "sep=;\n" + GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("è", "e\u0300", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "titles": "Ward 3\nExported 5 May, by hand\n\n" + CLEAN,
    "padded titles": "Ward 3,,,\nYear:,2026,,\n,,,\n" + CLEAN,
    "comments": "# a, b, c, d\n" + CLEAN.replace("\n29", "\n# checked\n29"),
    "commented header": "# " + CLEAN,
    "group labels": "Patient,,Place,Habit\n" + CLEAN,
    "empty rows": CLEAN.replace("\n29", "\n\n,,,\n  \n29") + ",,,\n\n",
    "footnote": CLEAN + "\nSource: the ward's register\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separator in rows": CLEAN.replace("\n", ",\n").replace("smoke,", "smoke"),
    "trailing separator in header": CLEAN.replace("smoke", "smoke,"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , ").replace("\n", "\xa0\n").replace("New ", "New  "),
    "quotes": quoted(CLEAN),
    "padded quotes": quoted(CLEAN, " , "),
    "line break in a cell": CLEAN.replace("New York", '"New\nYork"'),
    "true and false": CLEAN.replace("e,1", "e,TRUE").replace("n,0", "n,False"),
    "1.0 beside 1": CLEAN.replace("e,1", "e,1.0").replace("34", "3.4e1"),
    "full-width digits": GERMAN.replace("34", "３４"),
    "a real minus": CLEAN.replace("-", "−"),
    **{
        f"missing as {w}": CLEAN.replace(",,", f",{w},") for w in ("NA", "N/A", "NULL", "?", ".", "Na", "nan")
    },
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(read, either_route, content):
    assert contents(read(content)) == EXPECTED


def test_gzipped_text_is_read(read):
    assert contents(read(gzip.compress(GERMAN.encode("cp1252")), "site.csv.gz")) == EXPECTED


def test_valid_utf8_is_never_taken_for_windows_1252(read):
    assert values(read("x,y\n−1.25,1\n0.5,2\n−12,3\n").column("x")) == [-1.25, 0.5, -12]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1\n2\n", {"x": [1, 2]}),
        ("full name\nAnn Lee\nBo Li\n", {"full name": ["Ann Lee", "Bo Li"]}),
        (",x\n0,5\n1,6\n", {"column_1": [0, 1], "x": [5, 6]}),
        ("Site,Leeds\nYear,2020\n\nx,y\n1,2\n", {"x": [1], "y": [2]}),
        ("land,2001,2002\nPeru,1,2\n", {"land": ["Peru"], "2001": [1], "2002": [2]}),
        ("x,y\n", {"x": [], "y": []}),
        ("x,y", {"x": [], "y": []}),
        ("x,y\nNA,NA\n1,\n", {"x": [None, 1], "y": [None, None]}),
        ("x,y\ninf,yes\n-Inf,no\n", {"x": [np.inf, -np.inf], "y": ["yes", "no"]}),
        ("x,y\n1,5'11\"\n2,6'\n", {"x": [1, 2], "y": ["5'11\"", "6'"]}),
        ("x,y\nNa,None\nK,Some\n", {"x": ["Na", "K"], "y": ["None", "Some"]}),
        ("x,y\n1.234,2\n987,3\n", {"x": [1.234, 987], "y": [2, 3]}),
        ("x;y\n1.234;0,5\n987;1\n", {"x": [1234, 987], "y": [0.5, 1]}),
        ("x;y\n1,234;0,5\n987;1\n", {"x": [1.234, 987], "y": [0.5, 1]}),
        ("x\ty\n1,234\t1\n1,234,567\t1\n", {"x": [1234, 1234567], "y": [1, 1]}),
        ("n,g\n1,f\n2,m\n\n3+,m\n1,m\n", {"n": ["1", "2", "3+", "1"], "g": ["f", "m", "m", "m"]}),
        ("x,op\n1,partial\n2,partial\n4,total\n", {"x": [1, 2, 4], "op": ["partial", "partial", "total"]}),
        ("g,x\nx^2,1\ny,2\n", {"g": ["x^2", "y"], "x": [1, 2]}),  # Polars takes "x^" for a zlib header.
        ("*,^x$\n1,a\n", {"*": [1], "^x$": ["a"]}),
    ],
)
def test_small_and_odd_tables(read, either_route, content, expected):
    assert contents(read(content)) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        ("1,2.5\n3,4\n", "Add a header"),
        ("P001,23,57\nP002,31,60\n", "Add a header"),
        ("Secret,23,5,80\nAnn,31,6,70\n", "Add a header"),
        ("x,y\nkg,cm\n1,2\n3,4\n", "units"),
        (CLEAN + "70,1", "Line 6 has 2 cells.*partly written"),
        (CLEAN.replace("51,", ""), "Line 3 has 3 cells"),
        (quoted(CLEAN).replace('"51",', ""), "Line 3 has 3 cells"),
        (CLEAN.replace("Köln", "Secret, DE"), "Line 3 has 5 cells"),
        (CLEAN.replace("\n", ",\n").replace("Köln,0,", "Secret, DE,0"), "Line 3 has 5 cells"),
        (CLEAN.replace(",0\n", ',"Secret\n'), "Line 3 has a quoted cell"),
        (CLEAN + "\0\0\0\0", "Line 6 has zero bytes"),
        (CLEAN + "Total,-1246.75,,2\n", "line 6, holds totals"),
        (CLEAN + "176,,Total,2\n", "line 6, holds totals"),
        ("g,x,y\n" + "a,1,2\n" * 12 + ",12,24\n", "line 14, holds totals"),
        (b"x,y\n\x81\x8d,1\n", "not text"),
        ("x," * 100_001 + "y\n", "100,000 columns"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_broken_file_is_refused_without_quoting_a_cell(read, either_route, content, words):
    with pytest.raises(InvalidData, match=f"Cannot read 'site.csv'.*{words}") as refusal:
        read(content)
    assert "Secret" not in refusal.value.detail


def test_a_cut_or_swollen_gzip_file_is_refused(read, monkeypatch):
    with pytest.raises(InvalidData, match="partly written"):
        read(gzip.compress(CLEAN.encode())[:-12], "site.csv.gz")
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(InvalidData, match="unpacks to more"):
        read(gzip.compress(b"x,y\n" + b"1,2\n" * 500_000), "site.csv.gz")


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "see notes", "3"], "numbers, but also text, first at line 3"),
        (["1", "2", "-"], "numbers, but also text, first at line 4"),
        (["true", "unknown", "false"], "numbers, but also text, first at line 3"),
        (["not done"] * 9 + ["1.5", "2.5", "3.5"], "numbers, but also text, first at line 2"),
        (["a", "b", "#REF!"], "spreadsheet's error, first at line 4"),
        (["1.5", "(4.9)", "2.5-"], "may or may not be negative, first at line 3"),
        (["2024-01-05", "2024-02-06"], "dates or times, first at line 2"),
        (["05.01.2024", "06.01.2024"], "dates or times"),
        (["5 May 2024", "6 May 2024"], "dates or times"),
        ([f"{n} kg" for n in range(60, 80)], "units or signs"),
    ],
)
def test_a_column_that_is_nearly_numbers_is_doubted(read, cells, words):
    table = read("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    column = table.column("x")
    assert isinstance(column, Text) and words in column.doubt and "'x'" in column.doubt
    assert not any(cell in column.doubt for cell in cells if len(cell) > 1)
    assert values(column) == cells and isinstance(table.column("y"), Numbers)


@pytest.mark.parametrize("cells", [["10 mg", "20 mg"], ["20-29", "30-39"], ["a", "b", "c", "1"], ["T", "F"]])
def test_an_ordinary_factor_is_not_doubted(read, cells):
    assert read("x,y\n" + "".join(f"{cell},1\n" for cell in cells)).column("x").doubt is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('x,y\n987,1\n"1,234",2\n', "decimals or thousands, first at line 3"),
        ("x;y\n987;1\n1.234;2\n", "decimals or thousands, first at line 3"),
        ("x\ty\n987\t1\n1.234\t2\n", "decimals or thousands, first at line 3"),
        ("x;y\n0.5;1\n0,5;2\n", "mixes decimal points and decimal commas"),
        ("x,y\nAA,1\nAa,2\naa,3\n", "differ only in letter case, first at line 3"),
        ("x,y\nAaBb,1\naabb,2\n", "differ only in letter case"),
        ("x,y, x\n1,2,3\n", "more than once"),
    ],
)
def test_an_ambiguous_column_fails_only_its_own_jobs(read, content, words):
    table = read(content)
    assert isinstance(table.columns["x"], Unreadable) and words in table.columns["x"].reason
    assert isinstance(table.column("y"), Numbers)


def test_a_late_level_is_not_lost(read):
    assert values(read("g,x\n" + "a,1\n,1\n" * 1500 + "b,1\n").column("g"))[-3:] == ["a", None, "b"]


def test_spellings_merge_to_the_commonest(read):
    table = read("a,b,c\nWhite,No,M\nwhite ,no,m\n white,no,F\nBLACK,yes,M\n")
    assert contents(table) == {
        "a": ["white", "white", "white", "BLACK"],
        "b": ["no", "no", "no", "yes"],
        "c": ["M", "M", "F", "M"],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_late_rows_are_not_misread(read, either_route, monkeypatch, encoding):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)
    table = read(("a,b,c,d,e\n" + "007,1,,1,1\n" * 1500 + "\né,2.5,word,NA,true\n").encode(encoding))
    assert "line 1503" in table.column("a").doubt
    assert {name: (column[0], column[-1]) for name, column in contents(table).items()} == {
        "a": ("007", "é"),
        "b": (1, 2.5),
        "c": (None, "word"),
        "d": (1, None),
        "e": (1, 1),
    }


def test_a_late_decimal_comma_settles_earlier_points(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)
    table = read("a;b\n" + "1.234;1\n" * 1000 + "5;0,5\n")
    assert (values(table.column("a"))[0], values(table.column("b"))[-1]) == (1234, 0.5)


@pytest.mark.parametrize("seed", range(12))
def test_blocks_may_end_anywhere(read, either_route, monkeypatch, seed):
    choose = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2 * choose.randrange(100, 400))
    words = ["plain", "", "Zürich", 'say "hi"', "a,b;c", "two\nlines"][: choose.choice([3, 6])]
    rows = [[n, choose.choice(words), choose.choice([n / 8, None])] for n in range(150)]
    text = io.StringIO()
    csv.writer(text, delimiter=choose.choice(",;\t")).writerows(
        [["n", "word", "x"], [0, "plain", 0.5], *rows]
    )
    table = contents(read(text.getvalue().encode(choose.choice(["utf-8", "utf-16", "cp1252"]))))
    assert list(zip(*table.values(), strict=True))[1:] == [
        (n, w.replace("\n", " ") or None, x) for n, w, x in rows
    ]


@pytest.mark.parametrize("form", ["{},1", "{} ,1", "{};0,5"])
def test_numbers_are_correctly_rounded(read, either_route, form):
    written = [
        "9007199254740993",
        "2.2250738585072011e-308",
        "1.00000000000000011102230246251565404236316680908203126",
    ]
    written += [f"{x:.25e}" for x in np.random.default_rng(1).lognormal(sigma=40, size=300)]
    mark, header = (",", "x;y\n") if ";" in form else (".", "x,y\n")
    table = read(header + "".join(form.format(cell.replace(".", mark)) + "\n" for cell in written))
    assert values(table.column("x")) == [float(cell) for cell in written]


def test_the_steward_sees_how_a_file_was_read(tmp_path):
    (tmp_path / "a.csv").write_bytes(("Ward 3\n\n" + GERMAN.replace("51", "see notes")).encode("cp1252"))
    reading = Catalogue.from_specs([str(tmp_path)]).reading("a")
    assert reading.lines()[:6] == [
        "Format: delimited text",
        "Encoding: Windows-1252",
        "Separator: semicolon",
        "Decimal mark: comma",
        "Header: line 3",
        "Size: 4 rows, 4 columns",
    ]
    assert "  dose: numbers, 1 missing" in reading.lines()
    assert "first at line 5" in reading.lines()[7] and "'see notes'" in reading.lines()[7]
