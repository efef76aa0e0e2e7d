"""`sitefit plan`: how many sites averaging can bear."""

from typing import Annotated

import typer

from sitefit.cli.reaching import AsJson, analyst_command, given, show
lazy from sitefit_coordinator import planner
lazy from sitefit_coordinator.analysis.asking import validated


@analyst_command
def plan(
    rows: Annotated[int, typer.Option(help="N, over all sites.")],
    columns: Annotated[int, typer.Option(help="p, the intercept included.")],
    bound: Annotated[
        float, typer.Option(help="The most that the coefficients' summed squared error may be.")
    ],
    variance: Annotated[float, typer.Option(help="The noise's variance.")] = 1.0,
    trace: Annotated[
        float | None, typer.Option(help="The trace of the columns' inverse covariance; by default p.")
    ] = None,
    at: Annotated[int | None, typer.Option(metavar="SITES", help="Give errors and costs at so many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find how many sites averaging can bear, and the costs."""
    fields = given(rows=rows, columns=columns, bound=bound, variance=variance, trace=trace, sites=at)
    show(planner.plan(validated(planner.Planning, fields)), as_json)
