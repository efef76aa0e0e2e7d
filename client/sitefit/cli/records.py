"""Lets a command take a record in place of a list of options, so that commands can share them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from inspect import Parameter
from typing import Annotated, Any

import typer


def takes_records(command: Callable[..., None]) -> Callable[..., None]:
    """Each parameter that is a dataclass shows as an option for each field, and arrives as the record."""
    own = inspect.signature(command).parameters
    records: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }

    def gather(context: typer.Context, **options: Any) -> None:
        if context.invoked_subcommand:
            return
        options["context"] = context
        for name, record in records.items():
            options[name] = record(**{field.name: options[field.name] for field in fields(record)})
        command(**{name: options[name] for name in own})

    shown = [
        Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *[*(_options(records[name]) if name in records else [each]) for name, each in own.items()],
    ]
    wrapper: Any = functools.update_wrapper(gather, command)
    wrapper.__signature__ = inspect.Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in shown])
    wrapper.__annotations__ = {each.name: each.annotation for each in shown}
    return wrapper


def _options(record: Any) -> list[Parameter]:
    """Its own fields come before those that it inherits. The record itself says which are missing."""
    inherited = getattr(record.__base__, "__dataclass_fields__", {})
    return [
        Parameter(
            field.name,
            Parameter.KEYWORD_ONLY,
            default=None if field.default is MISSING else field.default,
            annotation=Annotated[
                field.type, typer.Option(f"--{field.name.replace('_', '-')}", help=field.doc)
            ],
        )
        for field in sorted(fields(record), key=lambda field: field.name in inherited)
        if field.name != "context"
    ]
