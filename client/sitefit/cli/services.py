"""Starting services: `sitefit worker`, `sitefit coordinator` and `sitefit up`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sitefit.cli.groups import app, worker
from sitefit.cli.records import takes_records
from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_worker.settings import WorkerSettings
lazy from sitefit.cluster import local_cluster
lazy from sitefit_coordinator.app import serve as serve_coordinator
lazy from sitefit_worker.app import serve as serve_worker


@worker.callback(invoke_without_command=True, no_args_is_help=False)
@takes_records
def run_worker(settings: WorkerSettings) -> None:
    serve_worker(settings)


@app.command()
@takes_records
def coordinator(settings: CoordinatorSettings) -> None:
    """Serve the API that runs jobs across the enrolled sites."""
    serve_coordinator(settings)


@app.command()
def up(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="A file or folder for each site.")],
    policy: Annotated[
        str, typer.Option(help="default, open, review, or the path of a TOML file.")
    ] = "default",
    port: Annotated[
        int, typer.Option(help="The coordinator's port; 0 picks a free one.")
    ] = CoordinatorSettings.port,
    outbound: Annotated[bool, typer.Option("--outbound", help="Have the workers dial out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the address and token as JSON.")] = False,
) -> None:
    """Start a coordinator and a worker for each PATH.

    All run on this machine, with temporary state.
    """
    with local_cluster(paths, policy=policy, port=port, outbound=outbound) as cluster:
        if as_json:
            print(json.dumps({"url": cluster.url, "token": cluster.token}), flush=True)
        else:
            print(
                f"Sites: {', '.join(cluster.workers)}\nThe API is described at {cluster.url}/docs\n\n"
                f"export SITEFIT_URL={cluster.url} SITEFIT_TOKEN={cluster.token}\n\nCtrl-C stops everything.",
                flush=True,
            )
        cluster.wait()
