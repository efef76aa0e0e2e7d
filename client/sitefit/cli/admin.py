"""An admin's commands: enrolling sites, deleting old jobs, and making certificates."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sitefit.cli.groups import app, group
from sitefit.cli.reaching import Coordinator
from sitefit.cli.records import takes_records
lazy from sitefit.admin import Admin
lazy from sitefit.api import LOCAL, segment
lazy from sitefit_service.certificates import issue_certificate

sites = group("Enrol, list and remove a coordinator's sites.")
app.add_typer(sites, name="site")


def _admin(at: Coordinator) -> Admin:
    return Admin(at.url, at.token, at.ca)


@sites.command()
@takes_records
def add(
    name: Annotated[str, typer.Argument(help="The site's name.")],
    at: Coordinator,
    address: Annotated[
        str | None, typer.Option(help="The worker's URL. Without it, the site dials out.")
    ] = None,
    site_token: Annotated[str | None, typer.Option(help="The token that the worker printed.")] = None,
) -> None:
    """Enrol a site. For one that dials out, print its one-time code."""
    code = _admin(at).enrol(name, address, site_token)
    if code:
        command = f"sitefit worker --join {at.url or LOCAL} --code CODE"
        print(f"Give the site this code, for `{command}`:", file=sys.stderr)
    print(code or f"Enrolled {name}.")


@sites.command("list")
@takes_records
def show(at: Coordinator) -> None:
    """List the sites, and whether each answers."""
    for site in _admin(at).call("GET", "/v1/sites"):
        health = f"up, release {site['version']}" if site["reachable"] else f"down. {site['detail']}"
        print(site["name"], site["url"] or "dials out", health, sep="\t")


@sites.command()
@takes_records
def remove(name: str, at: Coordinator) -> None:
    """Leave a site out of later jobs."""
    _admin(at).call("DELETE", f"/v1/sites/{segment(name)}")
    print(f"Removed {name}. It takes no part in later jobs.")


@app.command()
@takes_records
def prune(
    days: Annotated[float, typer.Argument(min=0, help="Keep the jobs that ended within this many days.")],
    at: Coordinator,
) -> None:
    """Delete a coordinator's old jobs and their results."""
    deleted = _admin(at).call("DELETE", f"/v1/jobs?older_than_days={days:f}")["deleted"]
    print(f"Deleted {deleted} {'job' if deleted == 1 else 'jobs'}.")


@app.command()
def certificate(
    hosts: Annotated[
        list[str], typer.Argument(metavar="HOST...", help="One service's names and IP addresses.")
    ],
    folder: Annotated[Path, typer.Option(help="Where the authority lives, and files go.")] = Path(
        ".sitefit/tls"
    ),
) -> None:
    """Make a TLS certificate.

    A private authority signs it, and is created on first use.
    """
    public, private = issue_certificate(folder, hosts)
    print(f"Serve with:  --tls-cert {public} --tls-key {private}\nTrust with:  --ca {folder / 'ca.pem'}")
