"""The options by which commands reach sites: a coordinator's address, or files."""

import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from sitefit.cli.groups import app
from sitefit.cli.records import takes_records
from sitefit_shared.errors import InvalidSetting, SitefitError
lazy from sitefit.federation import Federation
lazy from sitefit.files import local
lazy from sitefit.remote import Connection, connect
lazy from sitefit_coordinator.analysis.finding import Finding
lazy from sitefit_coordinator.analysis.sheets import harmless

INTERRUPTED = 130

BySite = Annotated[bool, typer.Option("--by-site", help="Also show each site's own figures.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


@dataclass(frozen=True, kw_only=True, repr=False)
class Coordinator:
    url: str | None = field(default=None, doc="The coordinator's address; by default, on this machine.")
    token: str | None = field(default=None, doc="Your token for the coordinator.")
    ca: Path | None = field(default=None, doc="The certificate authority to trust, if it is private.")

    def connect(self) -> Connection:
        return connect(self.url, self.token, ca=self.ca)


@dataclass(frozen=True, kw_only=True, repr=False)
class Sites(Coordinator):
    context: typer.Context
    data: list[str] | None = field(default=None, doc="Your own files, each as one site.")

    def reach(self) -> Federation:
        """A flag wins over a variable. Between two variables, the coordinator wins."""
        typed = {
            name
            for name in ("data", "url")
            if getattr(self.context.get_parameter_source(name), "name", None) == "COMMANDLINE"
        }
        if len(typed) > 1:
            raise InvalidSetting("Give --url for a coordinator or --data for your own files, not both.")
        return local(self.data) if self.data and ("data" in typed or not self.url) else self.connect()


@dataclass(frozen=True, kw_only=True)
class Rows:
    dataset: str | None = field(default=None, doc="The dataset, if the sites offer several.")
    sites: list[str] | None = field(default=None, doc="Only these sites.")
    where: str | None = field(default=None, doc="A row condition, such as 'age >= 18'.")

    def given(self) -> dict[str, Any]:
        return given(**vars(self))


@dataclass(frozen=True, kw_only=True)
class CompleteRows(Rows):
    complete_on: list[str] | None = field(default=None, doc="More columns that a row must have.")


class _Analysis(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Lets `--data A B C` stand for `--data A --data B --data C`, as a shell's `*.csv` needs."""
        lists = {*each.opts for each in self.params if each.param_type_name == "option" and each.multiple}
        spelled: list[str] = []
        flag = None
        for argument in args:
            if argument.startswith("-"):
                flag = name if (name := argument.partition("=")[0]) in lists else None
            elif flag and "~ " in argument:
                flag = None  # A formula, which may follow the files.
            elif flag and spelled[-1] != flag:
                spelled.append(flag)
            spelled.append(argument)
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: Any) -> Any:
        """An error may quote a site's column or level, which must not steer the terminal."""
        # A short command spends most of its time importing, which makes many objects and no garbage.
        usual = gc.get_threshold()
        gc.set_threshold(100_000)
        try:
            return super().invoke(ctx)
        except SitefitError as error:
            raise type(error)(harmless(error.detail), error.site) from None
        except KeyboardInterrupt as interrupt:
            print(*getattr(interrupt, "__notes__", ["Interrupted."]), file=sys.stderr)
            raise typer.Exit(INTERRUPTED) from None
        finally:
            gc.set_threshold(*usual)


def analyst_command(function: Callable[..., None]) -> None:
    app.command(cls=_Analysis)(takes_records(function))


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def show(finding: Finding, as_json: bool) -> None:
    print(finding.model_dump_json(indent=2, ensure_ascii=True) if as_json else finding)
