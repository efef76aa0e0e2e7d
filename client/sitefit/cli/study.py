"""`sitefit study`: the papers' experiments."""

from pathlib import Path
from typing import Annotated
lazy import os

import typer

from sitefit.cli.reaching import analyst_command
from sitefit.studies import STUDIES
lazy from sitefit.studies.running import Settings, run_study
lazy from sitefit_coordinator.analysis.sheets import as_text


@analyst_command
def study(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(STUDIES)}.")],
    quick: Annotated[bool, typer.Option("--quick", help="A few repeats, in under a minute.")] = False,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=100_000, help="In place of the study's own.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Processes; by default one a core, or with --quick one."),
    ] = None,
    # Not SITEFIT_DATA, which names a worker's files.
    data: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, envvar="SITEFIT_STUDY_DATA", help="For prediction and subsamples."
        ),
    ] = None,
    outcome: Annotated[
        str | None,
        typer.Option(help="The file's outcome column. Without it: no header, and the outcome first."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where tables and plots go; by default study-NAME.")
    ] = None,
) -> None:
    """Rerun a paper's experiment, and write tables and plots."""
    workers = workers or (1 if quick else os.process_cpu_count() or 1)
    report = run_study(
        name, Settings(quick, seed, repeats, workers, data, outcome), out or Path(f"study-{name}")
    )
    print(as_text(report.sheets()))
