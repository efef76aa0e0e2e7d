"""`sitefit demo` and `sitefit example`: something to try with no data of your own."""

import sys
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer

from sitefit.cli.reaching import analyst_command
lazy from sitefit.cluster import local_cluster
lazy from sitefit.example import write_clinics
lazy from sitefit.remote import connect

FORMULA = "readmitted ~ age + bmi + smoker + treated + ward"


@analyst_command
def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Keep the services up until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The coordinator's; 0 picks a free one.")] = 0,
) -> None:
    """Start three sites on generated data, and fit a model."""
    print("Starting a coordinator and three clinics, each with its own generated rows …", file=sys.stderr)
    with (
        TemporaryDirectory(prefix="sitefit-demo-") as folder,
        local_cluster(write_clinics(Path(folder)), port=port) as cluster,
        connect(cluster.url, cluster.token) as coordinator,
    ):
        print(f"\n{coordinator.fit(FORMULA, family='binomial').summary()}\n")
        print("That is the fit on all the rows together, though no row left its clinic.")
        if not serve:
            print("To explore the pages and the API, run: sitefit demo --serve")
            return
        print(
            f"\nOpen {cluster.url} and sign in with the token below. The API is at {cluster.url}/docs\n\n"
            f"export SITEFIT_URL={cluster.url} SITEFIT_TOKEN={cluster.token}\n"
            f"sitefit fit 'days ~ age + treated' --family poisson\n\nCtrl-C stops everything.",
            flush=True,
        )
        cluster.wait()


@analyst_command
def example(folder: Annotated[Path, typer.Argument(help="Where to write them.")]) -> None:
    """Write the three CSV files of the demo and the tutorial."""
    print(*write_clinics(folder), sep="\n")
