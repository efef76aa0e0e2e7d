"""Codes that look like numbers never merge unseen, and amounts never split."""

import numpy as np
import polars as pl
import pytest

from sitefit.inprocess import InProcess
from sitefit_shared.errors import DataChanged, InvalidData
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import blocks
from tests.fitting import column, fit

LONG = [10**17 + 1, 10**17 + 2, 10**17 + 3]
CLUSTERED = {"covariance": {"cluster": "g"}}


def frame(codes, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame({"y": random.normal(size=12 * len(codes)).round(3), "g": codes * 12})


@pytest.fixture
def sites(tmp_path):
    def sites(*codes, suffix="csv", **options):
        catalogues = {}
        for number, own in enumerate(codes):
            path = tmp_path / f"{number}.{suffix}"
            getattr(frame(own, number), f"write_{suffix}".replace("xlsx", "excel"))(path)
            catalogues[f"site{number}"] = Catalogue.from_specs([str(path)], **options)
        return InProcess(catalogues)

    return sites


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("codes", [["250.1", "401.9", "250.10"], ["2139", "10001", "02139"]])
def test_codes_that_share_a_number_serve_only_as_numbers(sites, suffix, codes):
    network = sites(codes, suffix=suffix)
    for formula, fields in [
        ("y ~ C(g)", {}),
        (f'y ~ I(g == "{codes[0]}")', {}),
        ("y ~ 1", CLUSTERED),
        ("y ~ 1", {"where": f'g == "{codes[0]}"'}),
    ]:
        with pytest.raises(InvalidData, match=r"differ only in zeros.* (line|row) [34]\b") as refusal:
            fit(network, formula, **fields)
        assert codes[0] not in refusal.value.detail
    slope = np.polyfit([*map(float, codes)] * 12, frame(codes)["y"], 1)[0]
    assert column(fit(network, "y ~ g"))["g"] == pytest.approx(slope)
    assert len(fit(network, "y ~ C(I(g))").coefficients) == 2


@pytest.mark.parametrize(
    ("codes", "levels"),
    [
        ([["0.5", "1.5", "1.50", "2", "2.0"]], ["1.5", "2"]),
        ([["01", "02", "2", "12"]], ["2", "12"]),
        ([["0.1", "0.10", "0.2"]], ["0.2"]),
        ([["1.50", "2.0", "0.25"], ["1.5", "2"]], ["1.5", "2"]),
        ([["1.10", "2.30"], ["1.1", "2.3"]], ["2.3"]),
        ([["02139", "10001"], ["2139", "10001"]], ["10001"]),
        ([["250.10", "401.9"], ["250.10", "486"]], ["401.9", "486"]),
    ],
)
def test_numbers_that_are_merely_spelled_otherwise_are_one_level(sites, codes, levels):
    assert [*column(fit(sites(*codes), "y ~ C(g)")).index[1:]] == [f"C(g)[T.{level}]" for level in levels]


@pytest.mark.parametrize(
    ("codes", "suffix"),
    [
        ([["250.10", "401.9"], ["250.1", "401.9"]], "csv"),
        ([LONG[:1], LONG[1:2]], "csv"),
        ([LONG[:1], LONG[1:2]], "parquet"),
    ],
)
def test_codes_do_not_merge_across_sites(sites, codes, suffix):
    with pytest.raises(InvalidData, match="the same as a number at site"):
        fit(sites(*codes, suffix=suffix), "y ~ C(g)")


@pytest.mark.parametrize("kind", ["csv", "parquet", "list", "array"])
def test_long_identifiers_stay_apart(sites, kind):
    if kind in ("csv", "parquet"):
        network = sites(LONG, suffix=kind)
    else:
        network = {"site": {"y": frame(LONG)["y"], "g": LONG * 12 if kind == "list" else np.array(LONG * 12)}}
    expected = column(fit({"site": frame(["a", "b", "c"])}, "y ~ 1", **CLUSTERED), "std_error")
    assert column(fit(network, "y ~ 1", **CLUSTERED), "std_error").equals(expected)
    assert [*column(fit(network, "y ~ C(g)")).index[1:]] == [f"C(g)[T.{code}]" for code in LONG[1:]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_large_amounts_are_numbers(sites, suffix):
    amounts = [10**17, 2 * 10**17, 4 * 10**17]
    slope = np.polyfit(np.array(amounts * 12, float), frame(amounts)["y"], 1)[0]
    assert column(fit(sites(amounts, suffix=suffix), "y ~ g"))["g"] == pytest.approx(slope, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        (["1.23457E+11", "5.55556E+11"], {}),
        ([1e17, 2e17], {"suffix": "parquet"}),
        ([1234567890123450, 5234567890123450], {"suffix": "xlsx"}),
        (LONG, {"suffix": "parquet", "memory_limit": 2000}),
    ],
)
def test_codes_that_were_rounded_are_refused(sites, codes, options):
    with pytest.raises(InvalidData, match="more digits than a number keeps"):
        fit(sites(codes, **options), "y ~ 1", **CLUSTERED)


def test_a_late_code_is_seen_but_never_in_a_newer_file(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1024)
    (path := tmp_path / "a.csv").write_text("g;h\n" + "250,1;1\n" * 500 + "250,10;1\n")
    table = Catalogue.from_specs([str(path)]).open("data").schema
    assert "line 502" in table.column("g").coding(()).clash
    path.write_text("g;h\n1;1\n")
    with pytest.raises(DataChanged):
        table.column("h").coding(())
