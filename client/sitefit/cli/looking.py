"""`sitefit datasets`, `describe`, `crosstab` and `jobs`: what there is, before a fit or after."""

from typing import Annotated

import typer

from sitefit.cli.reaching import AsJson, BySite, CompleteRows, Coordinator, Rows, Sites, analyst_command, show
lazy from sitefit_coordinator.analysis.sheets import harmless


@analyst_command
def datasets(source: Sites) -> None:
    """List each site's datasets, with their rows and columns."""
    with source.reach() as federation:
        lines = [
            [dataset.name, held.site, f"{held.rows} rows", held.error or ", ".join(held.columns)]
            for dataset in federation.datasets()
            for held in dataset.sites
        ]
    _print(lines, "No site offers a dataset.")


@analyst_command
def describe(
    columns: Annotated[
        list[str] | None, typer.Argument(help="Columns or expressions; by default all.")
    ] = None,
    *,
    source: Sites,
    rows: Rows,
    by_site: BySite = False,
    as_json: AsJson = False,
) -> None:
    """Show columns' counts, means, quartiles and gaps."""
    with source.reach() as federation:
        show(federation.describe(*columns or (), by_site=by_site, **rows.given()), as_json)


@analyst_command
def crosstab(
    rows: Annotated[str, typer.Argument(help="A column, or an expression such as 'age > 65'.")],
    columns: Annotated[str, typer.Argument(help="Another.")],
    source: Sites,
    scope: CompleteRows,
    by_site: BySite = False,
    as_json: AsJson = False,
) -> None:
    """Count rows by the levels of two columns."""
    with source.reach() as federation:
        show(federation.crosstab(rows, columns, by_site=by_site, **scope.given()), as_json)


@analyst_command
def jobs(
    coordinator: Coordinator, limit: Annotated[int, typer.Option(min=1, max=500, help="How many.")] = 50
) -> None:
    """List your latest jobs at a coordinator, newest first."""
    with coordinator.connect() as sites:
        lines = [
            [job.id, job.status, f"{job.created:%Y-%m-%d %H:%M %Z}", str(job.request.get("formula"))]
            for job in sites.jobs(limit)
        ]
    _print(lines, "You have no jobs.")


def _print(rows: list[list[str]], if_none: str) -> None:
    lines = ("\t".join(harmless(" ".join(cell.split())) for cell in row) for row in rows)
    print("\n".join(lines) or if_none)
