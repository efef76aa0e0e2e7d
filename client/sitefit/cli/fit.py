"""`sitefit fit` and `sitefit compare`: one job, from flags or a file, to a table."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from sitefit.cli.afterwards import check_report, export
from sitefit.cli.reaching import AsJson, CompleteRows, Sites, analyst_command, given, show
from sitefit_shared.errors import InvalidJob

Formula = Annotated[str | None, typer.Argument(help="In R's notation, such as 'y ~ x + z'.")]


@dataclass(frozen=True, kw_only=True)
class JobFlags(CompleteRows):
    job: Path | None = field(default=None, doc="A JSON file of further fields. Flags override it.")
    family: str | None = field(default=None, doc="gaussian (the default), binomial, poisson, quantile, …")
    link: str | None = field(default=None, doc="By default, R's for the family.")
    quantile: float | None = field(default=None, doc="Which quantile to fit. It implies that family.")
    bandwidth: str | None = field(default=None, doc="Smooths a quantile fit: a number, or auto.")
    weights: str | None = field(default=None, doc="A column of weights.")
    covariance: str | None = field(default=None, doc="classical (the default), HC0 or HC1.")
    cluster: str | None = field(default=None, doc="Cluster-robust errors by this column.")
    confidence: float | None = field(default=None, doc="The intervals' level; 0.95 by default.")
    penalty: str | None = field(default=None, doc="ridge, lasso, elastic_net, adaptive, scad, mcp, …")
    strength: str | None = field(default=None, doc="The penalty's: a number, cv (the default) or bic.")
    inference: str | None = field(default=None, doc="debiased gives a penalised fit intervals.")
    require_masking: bool = field(default=False, doc="Refuse to run unmasked.")
    seed: int | None = field(default=None, doc="Varies folds and subsamples.")

    def fields(self, formula: str | None) -> dict[str, Any]:
        if self.cluster and self.covariance:
            raise InvalidJob("--cluster is itself a covariance. Leave out --covariance.")
        fields = _read_job(self.job) if self.job else {}
        flags = vars(self) | {
            "formula": formula,
            "bandwidth": _number_or_word(self.bandwidth),
            "covariance": {"cluster": self.cluster} if self.cluster else self.covariance,
            "penalty": _overlaid(
                fields.get("penalty"), kind=self.penalty, strength=_number_or_word(self.strength)
            ),
            "require_masking": self.require_masking or None,
        }
        fields |= given(**flags | dict.fromkeys(["job", "cluster", "strength"]))
        if self.strength and "kind" not in fields["penalty"]:
            raise InvalidJob("--strength belongs to a penalty. Add one, as in --penalty lasso.")
        if "formula" not in fields:
            raise InvalidJob("Give a formula first, as in: sitefit fit 'y ~ x' --data a.csv b.csv")
        if taken := fields.keys() & {"self", "progress", "methods"}:
            raise InvalidJob(f"A job has no field '{min(taken)}'. Take it out of {self.job}.")
        return fields


@analyst_command
def fit(
    formula: Formula = None,
    *,
    source: Sites,
    flags: JobFlags,
    method: Annotated[str | None, typer.Option(help="How sites are combined; pooled by default.")] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="JOB", help="A finished job, as a warm start.")
    ] = None,
    progress: Annotated[bool | None, typer.Option(help="By default, shown in a terminal.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what would stop the job.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a .html or .csv file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model through a coordinator, or across your files."""
    fields = flags.fields(formula)
    fields |= given(method=_overlaid(fields.get("method"), name=method), start_from=start_from)
    if report:
        check_report(report, [*(source.data or ()), *filter(None, [flags.job])])
    with source.reach() as federation:
        if dry_run:
            show(outlook := federation.dry_run(**fields), as_json)
            raise typer.Exit(not outlook.ready)
        fitted = federation.fit(**fields, progress=progress)
        print(fitted.result.model_dump_json(indent=2, ensure_ascii=True) if as_json else fitted.summary())
        if federation.keeps_jobs and not as_json:
            print(f"Job: {fitted.id}")
        if report:
            export(fitted, report)


@analyst_command
def compare(
    formula: Formula = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(metavar="METHOD...", help="Names, or JSON with options. By default, all that apply."),
    ] = None,
    *,
    source: Sites,
    flags: JobFlags,
    as_json: AsJson = False,
) -> None:
    """Show what each method costs, and how near it comes."""
    fields, rivals = flags.fields(formula), [*map(_method, methods)] if methods else None
    with source.reach() as federation:
        show(federation.compare(**fields, methods=rivals), as_json)


def _method(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith("{") else text
    except (ValueError, RecursionError) as error:
        raise InvalidJob(
            f'A method with options is JSON, such as {{"name": "dane", "rounds": 2}}: {error}.'
        ) from None


def _read_job(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidJob(f"{path} must hold a job as JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise InvalidJob(f'{path} must hold a JSON object, such as {{"family": "binomial"}}.')
    return fields


def _number_or_word(text: str | None) -> float | str | None:
    with suppress(ValueError):
        return None if text is None else float(text)
    return text


def _overlaid(filed: Any, **flags: Any) -> Any:
    """A file's object with the flags' values in it. The first flag names what a bare string stands for."""
    if not (changes := given(**flags)):
        return None
    return (filed if isinstance(filed, dict) else given(**{next(iter(flags)): filed})) | changes
