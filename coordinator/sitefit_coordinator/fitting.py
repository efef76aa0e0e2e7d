"""A job from start to end: survey, design, fit, publish."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sitefit_coordinator.job import Job
from sitefit_coordinator.methods import run_method
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.network import Run
from sitefit_coordinator.publishing import publish
from sitefit_coordinator.result import Fitted
from sitefit_coordinator.rounds import Rounds
from sitefit_coordinator.session import open_session
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob, UnknownContext, Unrecorded
from sitefit_shared.model.design import Design


def run_job(job: Job, run: Run, earlier: Fitted | None = None) -> Fitted:
    """`earlier` is what the job in `start_from` left behind."""

    def on_pinned(fingerprints: Mapping[str, str]) -> None:
        run.on_pinned(fingerprints)
        rounds.run = replace(rounds.run, pinned=fingerprints)

    rounds = Rounds(replace(run, on_pinned=on_pinned))
    try:
        return _attempt(job, rounds, earlier)
    except UnknownContext:
        # A site came back with a new masking key. Starting over gives every pair new masks.
        return _attempt(job, rounds, earlier)


def _attempt(job: Job, rounds: Rounds, earlier: Fitted | None) -> Fitted:
    session = open_session(job, rounds)
    design = session.sites.context.design
    model = Model(design, job.estimator, _start(job, design, earlier) if earlier else None)
    try:
        return publish(job, session, run_method(model, session.sites, job.method))
    except Unrecorded as refusal:
        raise session.recorded(refusal) from None


def _start(job: Job, design: Design, earlier: Fitted) -> Array:
    """The earlier coefficients by name, and zero for new terms."""
    if (link := job.estimator.loss.link) != earlier.result.link:
        raise InvalidJob(
            f"'start_from' names a fit with the {earlier.result.link} link, not {link}. Leave it out."
        )
    known = {row.term: row.estimate or 0.0 for row in earlier.result.coefficients}
    return np.array([known.get(name, 0.0) for name in design.names])
