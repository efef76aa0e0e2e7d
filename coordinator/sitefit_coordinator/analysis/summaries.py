"""Counts, means, quantiles and gaps of columns.

A site remembers every set of rows that it has summed, and refuses a later set that differs by a row or two.
So named columns are summarised on the rows that their model would use, and unnamed ones only where no
model's rows can lie that near. Gaps are counted without releasing any set.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sitefit_coordinator.analysis.asking import Offered, Scoped, ask_apart, find_dataset, is_guarded, singly
from sitefit_coordinator.analysis.finding import Finding, columns_of
from sitefit_coordinator.analysis.gaps import GapCounts
from sitefit_coordinator.analysis.looking import Looked, crossed, needs, read_column
from sitefit_coordinator.analysis.quantiles import guarded_quantiles, smoothed_quantiles
from sitefit_coordinator.analysis.sheets import ABSENT, Sheet, counted, number, percent
from sitefit_coordinator.job import Name
from sitefit_coordinator.network import Run
from sitefit_coordinator.rounds import Rounds
from sitefit_coordinator.session import Enlisted
from sitefit_shared.errors import InvalidData, InvalidJob, PolicyRefusal, SitefitError, suggestion
from sitefit_shared.model.design import Design, Factor, expression_of
from sitefit_shared.model.expression import SITE, columns_in, fills_gaps
from sitefit_shared.model.formula import read_condition
from sitefit_shared.model.table import spelling_key
from sitefit_shared.model.transforms import AsIs
from sitefit_shared.wire.looking import Gapped, Gaps
from sitefit_shared.wire.sums import Moments

MOST_COLUMNS = 200
MOST_REFUSALS = 5
SHOWN_LEVELS = 20


class Describing(Scoped, frozen=True):
    columns: list[Name] = Field(
        [], max_length=MOST_COLUMNS, description="Columns or expressions. A row counts if it has them all."
    )
    quantiles: list[Annotated[float, Field(ge=0.01, le=0.99)]] = Field([0.25, 0.5, 0.75], max_length=20)


class ColumnSummary(BaseModel, frozen=True):
    column: str
    site: str | None = Field(description="Null for all the sites together.")
    n: int | None = Field(default=None, description="The rows that the statistics describe.")
    missing: int | None = Field(default=None, description="Among all the dataset's rows, whatever `where`.")
    missing_share: float | None = None
    missing_exact: bool = Field(default=True, description="If false, both are upper bounds.")
    mean: float | None = None
    sd: float | None = None
    quantiles: list[float | None] | None = None
    levels: dict[str, int] | None = None
    withheld: str | None = Field(default=None, description="Why statistics are lacking.")


class Description(Finding, frozen=True):
    dataset: str
    quantiles: list[float]
    columns: list[ColumnSummary]
    notes: list[str]

    def by_column(self) -> dict[str, list[Any]]:
        table = columns_of(ColumnSummary, self.columns)
        del table["quantiles"], table["levels"]
        for place, share in enumerate(self.quantiles):
            table[_head(share)] = [row.quantiles[place] if row.quantiles else None for row in self.columns]
        return table

    def sheets(self) -> list[Sheet]:
        by_site = any(row.site for row in self.columns)
        labels = ["Column", "Site"][: 1 + by_site]
        figures, levels = [], []
        for row in self.columns:
            names = [row.column, row.site or "all"][: 1 + by_site]
            gaps = f"{'' if row.missing_exact else '≤ '}{number(row.missing)} ({percent(row.missing_share)})"
            # Quantiles are rounded already, and more zeros would claim more than is known.
            values = [number(row.mean, 4), number(row.sd, 4)]
            values += [ABSENT if each is None else f"{each:,.12g}" for each in row.quantiles or ()]
            figures.append(
                [
                    *names,
                    "" if row.n is None else number(row.n),
                    "" if row.missing is None else gaps,
                    *([""] * (2 + len(self.quantiles)) if row.mean is None else values),
                ]
            )
            counts = list((row.levels or {}).items())
            if len(counts) > SHOWN_LEVELS:
                counts.sort(key=lambda pair: -pair[1])
                rest = counts[SHOWN_LEVELS:]
                counts[SHOWN_LEVELS:] = [
                    (f"({counted(len(rest), 'other')})", sum(count for _, count in rest))
                ]
            levels += [
                [*names, level, number(count), percent(count / (row.n or 1))] for level, count in counts
            ]
        header = [*labels, "Rows", "Missing", "Mean", "SD", *map(_head, self.quantiles)]
        notes = [f"{row.column}: {row.withheld}" for row in self.columns if row.withheld] + self.notes
        found = [Sheet(f"Dataset {self.dataset}", header, figures, list(dict.fromkeys(notes)), len(labels))]
        if levels:
            found.append(Sheet("Levels", [*labels, "Level", "Rows", "Share"], levels, labels=len(labels) + 1))
        return found


def _head(share: float) -> str:
    return f"{100 * share:g}%"


def describe(question: Describing, run: Run) -> Description:
    rounds = Rounds(run)
    offered = find_dataset(rounds, question.dataset, question.sites)
    named = [read_column(text, offered) for text in dict.fromkeys(question.columns)]
    known = {spelling_key(name) for name in [*offered.columns, SITE]}
    for name in needs(named) + (columns_in(read_condition(question.where)) if question.where else []):
        if spelling_key(name) not in known:
            raise InvalidJob(f"No site has a column '{name}'. {suggestion(name, offered.columns)}")
    answers = ask_apart(rounds, dict.fromkeys(offered.sites, Gaps(offered.dataset)), Gapped)
    gaps = GapCounts(answers)
    notes = offered.notes + [each.detail for each in answers.values() if isinstance(each, SitefitError)]
    shared = sorted({*columns_in(each.expression) for each in named if not fills_gaps(each.expression)})
    columns = named or [AsIs(name, name) for name in offered.columns]
    allowed = {each.label for each in named}
    if not named and len(columns) <= MOST_COLUMNS:
        allowed = gaps.harmless(offered.columns, question.where)
    if len(allowed) < len(columns):
        notes.append(
            "For the statistics that are blank, name the columns of your model. They are then taken on that "
            "model's rows, and so cannot get it refused."
        )
    if len(shared) > 1 and any(gaps.count(name, None).get("missing") for name in shared):
        notes.append(
            "The statistics are of the rows that have all these columns, as a model of them would use."
        )
    if question.where:
        notes.append("Gaps are counted among all rows, whatever 'where'.")
    summaries, refusals = [], 0
    for column in columns:
        found: dict[str | None, dict[str, Any]] = {}
        if refusals == MOST_REFUSALS:
            notes.append("Later columns were not asked for, since sites limit refusals. Name them apart.")
        elif column.label in allowed:
            # A column that a site refuses, or cannot read, does not hold up the others.
            try:
                found.update(_summarise(rounds, offered, column, shared, question, notes))
            except (PolicyRefusal, InvalidData) as error:
                found.setdefault(None, {})["withheld"] = error.detail
                refusals += isinstance(error, PolicyRefusal)
        for site in [None, *(offered.sites if question.by_site else ())]:
            missing = gaps.count(column.expression, site) if isinstance(column.expression, str) else {}
            summaries.append(ColumnSummary(column=column.label, site=site, **missing, **found.get(site, {})))
    return Description(
        dataset=offered.dataset,
        quantiles=question.quantiles,
        columns=summaries,
        notes=[*dict.fromkeys(notes)],
    )


def _summarise(
    rounds: Rounds,
    offered: Offered,
    column: Looked,
    shared: list[str],
    question: Describing,
    notes: list[str],
) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """The statistics of all sites together, and then of each."""
    purpose = f"A summary of {column.label}{', by site' * question.by_site}"
    others = [name for name in shared if name != column.expression]
    enlisted, design, more = crossed(rounds, offered, [column], purpose, question.where, others)
    notes += more
    yield None, _statistics(enlisted, design, question.quantiles)
    for site, alone in singly(enlisted).items() if question.by_site else ():
        yield site, _statistics(alone, design, question.quantiles)


def _statistics(enlisted: Enlisted, design: Design, shares: list[float]) -> dict[str, Any]:
    variable = design.variables[0]
    if isinstance(variable, Factor):
        counts = [
            round(count) for count in enlisted.under(design).sum(Moments(gram=False)).sums[:-1].tolist()
        ]
        return {"n": sum(counts), "levels": dict(zip(variable.levels, counts, strict=True))}
    problem = enlisted.under(Design.additive(outcome=expression_of(variable))).problem
    rows = problem.rows
    mean = float(problem.ask(Moments(gram=False)).sums[-1]) / rows
    # A second pass about the mean keeps the digits of a spread that is small beside it.
    about = problem.ask(Moments(gram=False, shift=mean))
    drift = float(about.sums[-1]) / rows
    mean, sd = mean + drift, math.sqrt(max(about.squares[-1] - rows * drift**2, 0) / max(rows - 1, 1))
    read_off = guarded_quantiles if is_guarded(enlisted) else smoothed_quantiles
    quantiles = read_off(problem, shares, mean, sd if sd > 1e-12 * abs(mean) else 0.0)
    return {"n": rows, "mean": mean, "sd": sd if rows > 1 else None, "quantiles": quantiles}
