"""A job's first steps: survey the sites, and freeze the design that all of them then share."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from sitefit_coordinator.job import Job
from sitefit_coordinator.rounds import Rounds, pack
from sitefit_coordinator.sites import Sites
from sitefit_coordinator.survey import all_columns, sites_to_ask, survey
from sitefit_shared.errors import InvalidData, InvalidJob, PolicyRefusal, Unrecorded, first_ten
from sitefit_shared.model.design import Design
from sitefit_shared.model.expression import SITE
from sitefit_shared.model.families import family_named
from sitefit_shared.model.formula import Formula, read_formula
from sitefit_shared.model.selecting import require_rows, select
from sitefit_shared.solve.freezing import freeze
from sitefit_shared.wire.looking import Refused
from sitefit_shared.wire.masking import FEWEST_SITES
from sitefit_shared.wire.messages import Context, Selection, Surveyed


@dataclass(frozen=True)
class Enlisted:
    """The sites that hold a dataset, each with a pinned snapshot and the rows of one selection.

    `unmasked` says why sums cannot hide a site's share, or is None if they do.
    """

    rounds: Rounds
    selection: Selection
    surveys: Mapping[str, Surveyed]
    unmasked: str | None
    notes: tuple[str, ...]
    require_masking: bool
    seed: int

    @property
    def with_rows(self) -> dict[str, Surveyed]:
        return {site: each for site, each in self.surveys.items() if each.rows_used}

    def under(self, design: Design, family: str | None = None) -> Sites:
        """The same rows under a design. Without a family, the selection's weights do not count."""
        surveys = self.with_rows
        masks = self.rounds.run.masking and len(surveys) >= FEWEST_SITES
        context = Context(
            self.rounds.run.job_id,
            self.selection,
            design,
            family,
            {site: each.snapshot for site, each in surveys.items()},
            {site: each.public_key for site, each in surveys.items() if masks},
            self.seed,
        )
        return Sites(self.rounds, context, surveys, self.require_masking)


def enlist(
    rounds: Rounds,
    selection: Selection,
    sites: list[str] | None,
    require_masking: bool = False,
    seed: int = 0,
) -> Enlisted:
    run = rounds.run
    asked = sites_to_ask(run, sites)
    dataset, surveys = survey(rounds, asked, selection, named=bool(sites or run.pinned))
    run.on_pinned({site: each.snapshot for site, each in surveys.items()})
    empty = [site for site, each in surveys.items() if not each.rows_used]
    notes = require_rows(selection, surveys.values())
    notes += [f"Site {site} has no complete row that the job uses, and takes no part." for site in empty]
    if absent := [site for site in asked if site not in surveys]:
        notes.append(f"These sites have no dataset '{dataset}', and take no part: {', '.join(absent)}.")
    if waiting := [site for site, each in surveys.items() if each.holds_back]:
        notes.append(f"These sites hold back a few new rows until more arrive: {', '.join(waiting)}.")
    unmasked = None
    if not run.masking:
        unmasked = "the caller holds all the files"
    elif len(surveys) - len(empty) < FEWEST_SITES:
        unmasked = f"masking needs at least {FEWEST_SITES} sites with rows"
    elif SITE in selection.columns():
        unmasked = f"{SITE} shows each site's share of the sums"
    if unmasked and require_masking:
        raise InvalidJob(f"The job cannot meet 'require_masking': {unmasked}.")
    selection = replace(selection, dataset=dataset)
    return Enlisted(rounds, selection, surveys, unmasked, tuple(notes), require_masking, seed)


@dataclass(frozen=True)
class Session:
    enlisted: Enlisted
    sites: Sites
    notes: tuple[str, ...]

    def recorded(self, refusal: Unrecorded) -> PolicyRefusal:
        """Tell the sites that may be the cause. Sums do not show which of them withheld a step."""
        rounds, width = self.enlisted.rounds, self.sites.context.design.width
        models = {
            site: each.model
            for site, each in self.enlisted.with_rows.items()
            if each.model and (refusal.rule != "columns" or each.widest < width)
        }
        if not models:
            return refusal
        rounds.attempt(
            {site: rounds.envelope(pack([Refused(each, refusal.rule)])) for site, each in models.items()}
        )
        sites = first_ten([*models])
        command = f"`sitefit worker approve {next(iter(models.values()))}`"
        return PolicyRefusal(
            f"{refusal.detail} The stewards of {sites} can allow it with {command}.", refusal.site
        )


def selection_of(job: Job, rounds: Rounds) -> tuple[Formula, Selection]:
    formula = read_formula(job.formula)
    if formula.has_dot:
        sites = sites_to_ask(rounds.run, job.sites)
        formula = read_formula(job.formula, all_columns(rounds, sites, job.dataset, named=bool(job.sites)))
    return formula, select(
        formula, job.dataset, job.purpose, job.where, job.weights, job.complete_on, job.cluster
    )


def open_session(job: Job, rounds: Rounds) -> Session:
    formula, selection = selection_of(job, rounds)
    try:
        enlisted = enlist(rounds, selection, job.sites, job.require_masking, job.seed)
    except InvalidData as error:
        if not (formula.has_dot and error.site):
            raise
        advice = "'.' stands for every column that any site has; leave one out with '. - name'."
        raise InvalidData(f"{error.detail} {advice}", error.site) from None
    design, notes = freeze(
        formula, family_named(job.family), enlisted.with_rows, lambda design: enlisted.under(design).problem
    )
    if job.cluster and len(enlisted.with_rows) > 1:
        notes.append(f"Clusters lie within sites: one value of {job.cluster} at two sites is two clusters.")
    return Session(enlisted, enlisted.under(design, job.family), (*enlisted.notes, *notes))
