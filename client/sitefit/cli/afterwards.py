"""`sitefit predict`, `evaluate` and `report`: using a job that a coordinator has finished."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from sitefit.cli.reaching import AsJson, BySite, Coordinator, Rows, analyst_command, show
from sitefit_shared.errors import InvalidJob, InvalidSetting
lazy from sitefit.results import FitResult

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A finished job's id.")]


@analyst_command
def predict(
    job: JobId,
    rows: Annotated[Path, typer.Argument(help="A file of new rows. It stays on this machine.")],
    coordinator: Coordinator,
    interval: Annotated[
        Literal["confidence", "prediction"], typer.Option(help="For the mean, or for a new row.")
    ] = "confidence",
    scale: Annotated[Literal["response", "link"], typer.Option(help="Of the estimates.")] = "response",
) -> None:
    """Print predictions and intervals for new rows, as CSV."""
    with coordinator.connect() as sites:
        table = sites.result(job).predict(rows, interval=interval, scale=scale).by_column()
    csv.writer(sys.stdout, lineterminator="\n").writerows([list(table), *zip(*table.values(), strict=True)])


@analyst_command
def evaluate(
    job: JobId, coordinator: Coordinator, rows: Rows, by_site: BySite = False, as_json: AsJson = False
) -> None:
    """Score a model at the sites, by default on its own rows."""
    with coordinator.connect() as sites:
        show(sites.result(job).evaluate(by_site=by_site, **rows.given()), as_json)


@analyst_command
def report(
    job: JobId,
    file: Annotated[Path, typer.Argument(help="Where to write it: a name that ends in .html or .csv.")],
    coordinator: Coordinator,
) -> None:
    """Write a job's result as one self-contained file."""
    check_report(file)
    with coordinator.connect() as sites:
        export(sites.result(job), file)


def check_report(path: Path, inputs: Sequence[str | Path] = ()) -> None:
    """Before the fit, which may be long. An input may be a folder, whose files are datasets."""
    if path.suffix.lower() not in (".html", ".htm", ".csv"):
        raise InvalidSetting(f"A report is HTML or CSV. Give {path} a name that ends in .html or .csv.")
    if not path.parent.is_dir():
        raise InvalidSetting(f"There is no folder '{path.parent}' to write the report in.")
    read = {
        Path(spelled).resolve() for each in inputs for spelled in (each, str(each).partition("=")[2] or each)
    }
    if path.resolve() in read or (path.suffix.lower() == ".csv" and path.parent.resolve() in read):
        raise InvalidJob(f"--report would overwrite or join the inputs, as {path}. Give another name.")


def export(fitted: FitResult, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        fitted.to_csv(path)
    else:
        fitted.to_html(path)
