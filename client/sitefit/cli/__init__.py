"""The `sitefit` command.

Every module here is imported at start, and adds its commands to the groups in `sitefit.cli.groups`. So
each takes whatever is slow to load with `lazy import`. Every option is also a SITEFIT_ variable.
"""

import atexit
import gc
import importlib
import pkgutil
import sys
from typing import Any

import typer

from sitefit.cli.groups import app
from sitefit_shared.errors import SitefitError

EXIT_CODES = frozendict(
    invalid_job=2, invalid_setting=2, no_coordinator=2, policy_refusal=3, site_unavailable=4
)
"""Any other failure gives 1."""


def command() -> Any:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    root: Any = typer.main.get_command(app)
    root.commands = dict(sorted(root.commands.items()))
    return _with_variables(root)


def _with_variables(root: Any) -> Any:
    for parameter in root.params:
        if parameter.param_type_name == "option" and not parameter.is_eager and parameter.envvar is None:
            flag = max(parameter.opts, key=len)
            parameter.envvar = f"SITEFIT_{flag.lstrip('-').replace('-', '_').upper()}"
    for child in getattr(root, "commands", {}).values():
        _with_variables(child)
    return root


def main() -> None:
    """This is the one place where errors become a message and an exit code."""
    # Python's last collection walks every module that was loaded, only to free memory that the exit frees.
    atexit.register(gc.freeze)
    try:
        command()(prog_name="sitefit")
    except SitefitError as error:
        print(f"Error: {error.detail}", file=sys.stderr)
        sys.exit(EXIT_CODES.get(error.code, 1))
    except OSError as error:
        print(
            f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}",
            file=sys.stderr,
        )
        sys.exit(1)
