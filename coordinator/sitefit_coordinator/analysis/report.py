"""A whole result on one page, which the coordinator serves and which also stands alone as a file."""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files

lazy from matplotlib.figure import Figure

from sitefit_coordinator.analysis.finding import Finding
from sitefit_coordinator.analysis.inflation import inflation
from sitefit_coordinator.analysis.markup import TEMPLATES
from sitefit_coordinator.analysis.overview import (
    MANY_TERMS,
    coefficient_sheet,
    site_sheet,
    statistic_sheets,
)
from sitefit_coordinator.analysis.plots import as_svg, plots_of
from sitefit_coordinator.analysis.ratios import ratios
from sitefit_coordinator.analysis.sheets import Sheet, byte_size, counted, number
from sitefit_coordinator.analysis.stored import StoredFit
from sitefit_coordinator.analysis.wald import wald_tests
from sitefit_coordinator.result import Result
from sitefit_shared.errors import InvalidJob

STYLE = files("sitefit_coordinator.analysis") / "templates" / "style.css"


@dataclass(frozen=True)
class Picture:
    title: str
    source: str


@dataclass(frozen=True)
class Layout:
    result: Result
    settings: Sequence[str]
    headlines: Mapping[str, str]
    coefficients: Sheet
    pictures: Sequence[Picture]
    sheets: Sequence[Sheet]


def embedded(title: str, figure: Figure) -> Picture:
    return Picture(title, f"data:image/svg+xml;base64,{base64.b64encode(as_svg(figure).encode()).decode()}")


def lay_out(stored: StoredFit, address: Callable[[str], str] | None = None) -> Layout:
    """`address` says where a plot of some name is served. Without it, plots are embedded."""
    result, spent = stored.fitted.result, stored.fitted.result.communication
    sheets = statistic_sheets(result)
    extras: list[Callable[[], Finding]] = [lambda: ratios(result)]
    if len(stored.design.terms) <= MANY_TERMS:
        extras += [lambda: wald_tests(stored), lambda: inflation(stored)]
    for extra in extras:
        with suppress(InvalidJob):
            sheets += [sheet for sheet in extra().sheets() if sheet.rows]
    others = stored.request.keys() - {"formula", "family", "link", "method", "dataset"}
    return Layout(
        result,
        [
            f"{result.family}, {result.link} link",
            f"method: {_setting(stored.request.get('method', result.method))}",
            f"dataset: {stored.fitted.dataset}",
            *(f"{name}: {_setting(stored.request[name])}" for name in sorted(others) if stored.request[name]),
        ],
        {
            "Rows": number(result.n),
            "Sites": number(len(result.sites)),
            "Rounds": number(spent.rounds),
            "Sent": byte_size(spent.bytes_up + spent.bytes_down),
            "Time in rounds": f"{spent.seconds:.2f} s",
            "Sums": "Masked" if result.masked else "Not masked",
        },
        coefficient_sheet(result),
        [
            Picture(plot.title, address(name)) if address else embedded(plot.title, plot.draw(stored))
            for name, plot in plots_of(stored).items()
        ],
        [*sheets, site_sheet(result)],
    )


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(
            _setting(each) if name in ("name", "kind") else f"{name} {_setting(each)}"
            for name, each in value.items()
            if each is not None
        )
    if isinstance(value, list):
        return ", ".join(map(str, value)) if len(value) <= 8 else counted(len(value), "name")
    return str(value)


def report(stored: StoredFit, findings: Sequence[Finding] = ()) -> str:
    """One file that needs no network. `findings`, such as an evaluation, follow the result."""
    more = [sheet for finding in findings for sheet in finding.sheets()]
    return TEMPLATES.get_template("report.html").render(
        layout=lay_out(stored), more=more, job_id=stored.id, style=STYLE.read_text("utf-8")
    )
