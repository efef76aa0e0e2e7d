"""The one place where a site's policy is enforced. Every request passes it before any row is summed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from sitefit_shared.errors import PolicyRefusal, UnknownContext, Unrecorded
from sitefit_shared.model.expression import SITE
from sitefit_shared.wire.looking import Refused
from sitefit_shared.wire.masking import FEWEST_SITES
from sitefit_shared.wire.messages import Context, Selection
from sitefit_shared.wire.sums import MomentSums
from sitefit_worker.engine.cohort import Cohort, gather
from sitefit_worker.engine.profile import Profile
from sitefit_worker.engine.rows import Rows
from sitefit_worker.engine.snapshot import Snapshot
from sitefit_worker.policy import approvals, audit
from sitefit_worker.policy.difference.cuts import Cuts, find_cuts, parts_of
from sitefit_worker.policy.difference.releases import Passed, Releases
from sitefit_worker.policy.rules import Breach, Inspector
from sitefit_worker.policy.settings import Policy, Rules
from sitefit_worker.policy.state import State
from sitefit_worker.source import Source


@dataclass(frozen=True)
class Clearance:
    """A cohort that has passed. `inspector` is None where no rule applies: an open site, an exempt model.

    `counted` holds the rows that the rule on differences goes by, and is None at an open site.
    """

    cohort: Cohort
    model: str = ""
    inspector: Inspector | None = None
    counted: Cohort | None = None
    was_refused: bool = False

    @property
    def rules(self) -> Rules | None:
        return self.inspector.rules if self.inspector else None


class Guard:
    def __init__(self, site: str, policy: Policy, folder: Path | None) -> None:
        self._site, self.policy, self._folder = site, policy, folder

    @cached_property
    def state(self) -> State:
        """Opened on first use, which an open site in the caller's own process never comes to."""
        return State(self._folder)

    @cached_property
    def _releases(self) -> Releases:
        return Releases(self.state, self._site)

    def record(
        self,
        caller: str,
        analyst: str,
        job: str,
        operation: str,
        outcome: audit.Outcome,
        detail: str,
        durable: bool,
    ) -> None:
        """Raises if the log cannot be written, so that nothing is released unrecorded."""
        if self._folder or self.policy.rules:
            audit.record(self.state, caller, analyst, job, operation, outcome, detail, durable)

    def snapshot(self, dataset: str, source: Source) -> Snapshot:
        offered = self.policy.offered(dataset, list(source.schema.columns))
        if not self.policy.rules:
            return Snapshot(dataset, source, offered, None)
        approvals.note_columns(self.state, dataset, offered)
        return self._releases.admit(dataset, source, offered, self.policy.rules.difference)

    def allow_operation(self, operation: str, masked: bool) -> None:
        """For the operations on a model's rows. Describing and surveying are always on offer."""
        if operation == "census":
            if not masked:
                raise PolicyRefusal("A census is released only under masking.")
        elif self.policy.operations is not None and operation not in self.policy.operations:
            raise PolicyRefusal(f"The operation '{operation}' is not on offer here. Choose another method.")
        if self.policy.masking.peers and not masked:
            raise _needs_masking("This is not one: ask for a pooled fit or summary on all its pinned peers")

    def allow_peers(self, context: Context, site: str) -> None:
        if context.peers and context.peers.get(site) != self.state.public_key:
            raise UnknownContext("The site's masking key has changed since the job began.")
        if context.peers and len(set(context.peers.values())) < FEWEST_SITES:
            raise PolicyRefusal(f"Masking needs at least {FEWEST_SITES} sites, each with a key of its own.")
        if pinned := self.policy.masking.keys:
            if set(context.peers.values()) != pinned | {self.state.public_key}:
                raise _needs_masking("Run the job on exactly the sites whose keys it has pinned")
            if SITE in context.selection.columns():
                raise _needs_masking(f"Leave out {SITE}, which would show its share")

    def clear(self, snapshot: Snapshot, selection: Selection, site: str, analyst: str) -> Clearance:
        """Select the rows, if the policy allows the selection."""
        rules = self.policy.rules
        if not rules:
            return Clearance(gather(snapshot, selection, site))
        standing = approvals.standing(self.state, selection, snapshot.dataset, analyst)
        if not standing.exempt and audit.refusals_today(self.state, analyst) >= self.policy.refusals_a_day:
            raise PolicyRefusal("This analyst has reached the daily limit on refusals. Try again tomorrow.")
        with self.refusing(standing.id):
            if self.policy.review and not standing.reviewed:
                raise Breach(approvals.REVIEW, "only models that the steward has approved run here")
            cohort = counted = gather(snapshot, selection, site)
            inspector = Inspector(rules, approvals.waivers(self.state, snapshot.dataset))
            if waived := {name for name in selection.complete() if inspector.is_waived("difference", [name])}:
                # Rows that lack only a waived column count as present.
                counted = gather(snapshot, _without(selection, waived), site)
            clearance = Clearance(
                cohort,
                standing.id,
                None if standing.exempt else inspector,
                counted,
                bool(standing.refused_by),
            )
            if clearance.inspector:
                inspector.check_cohort(cohort)
                if cohort.rows:
                    self._releases.check(counted, Cuts([], []), inspector, remember=False)
        return clearance

    def clear_design(
        self,
        clearance: Clearance,
        rows: Rows,
        columns: Profile,
        moments: Callable[[], MomentSums],
        release: bool,
        masked: bool,
    ) -> Passed:
        """With `release`, a design that passes has its row sets remembered, before any sum leaves."""
        if not (counted := clearance.counted):
            return Passed()
        cohort, design, inspector = clearance.cohort, rows.recipe.design, clearance.inspector
        with self.refusing(clearance.model):
            found = cohort.profile(parts := parts_of(design, cohort))
            if inspector:
                inspector.check_expressions(parts, found, rows.count)
                inspector.check_design(rows, columns, moments)
            # A site that pins its peers does not take the coordinator's word for a census.
            masked = masked and not self.policy.masking.peers and SITE not in cohort.selection.columns()
            cuts = find_cuts(design, cohort, columns, parts, found)
            passed = self._releases.check(counted, cuts, inspector, release, masked)
        if release and clearance.was_refused:
            approvals.note_refusal(self.state, clearance.model, None)
        return passed

    @contextmanager
    def refusing(self, model: str) -> Iterator[None]:
        """Record a refusal by a rule against its model, which is what lets the steward lift it."""
        try:
            yield
        except Breach as breach:
            rule, words = breach.rule, f"The rule '{breach.rule}' refuses this model: {breach.reason}."
        except Unrecorded as refusal:
            rule, words = refusal.rule, refusal.detail
        else:
            return
        approvals.note_refusal(self.state, model, rule)
        raise PolicyRefusal(f"{words} The steward can allow it with `sitefit worker approve {model}`.")

    def note_refused(self, notice: Refused) -> None:
        """Only a model that runs under the rules here can have been stopped by one."""
        standing = approvals.find(self.state, notice.model)
        if standing and not standing.exempt and (standing.reviewed or not self.policy.review):
            with self.refusing(notice.model):
                raise Breach(notice.rule, "the coordinator could not fit it within the rule, at some site")

    def close(self) -> None:
        if "state" in vars(self):
            self.state.close()


def _needs_masking(way_out: str) -> PolicyRefusal:
    return PolicyRefusal(f"This site releases only masked sums. {way_out}.")


def _without(selection: Selection, names: set[str]) -> Selection:
    required = tuple(name for name in (*selection.bare, *selection.required) if name not in names)
    return replace(selection, bare=(), required=required, optional=(*selection.optional, *names), factors=())
