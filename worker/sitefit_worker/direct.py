"""The worker's own routes for its local estimate, gradient and Hessian. They pass the same policy."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Request
from msgspec.structs import replace
from pydantic import BaseModel, Field, FiniteFloat

from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidData, InvalidJob, suggestion
from sitefit_shared.model.design import Design
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Quantile, family_named, family_of
from sitefit_shared.model.formula import read_formula
from sitefit_shared.model.loss import Loss
from sitefit_shared.model.selecting import require_rows, select
from sitefit_shared.solve.fit import fit
from sitefit_shared.solve.freezing import freeze
from sitefit_shared.solve.objective import Summed, Wanted
from sitefit_shared.solve.search import effective_rows_refusal
from sitefit_shared.wire.messages import Context
from sitefit_worker.either_encoding import EitherEncoding
from sitefit_worker.model import LocalModel
from sitefit_worker.site import Site

router = APIRouter(prefix="/v1", tags=["this site alone"], route_class=EitherEncoding)


class Question(BaseModel, frozen=True, extra="forbid"):
    """The fields mean what they do in a job. Send JSON, or the same as MessagePack."""

    formula: str = Field(examples=["y ~ x"])
    dataset: str | None = None
    where: str | None = None
    weights: str | None = None
    family: str = "gaussian"
    link: str | None = None
    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.5
    bandwidth: Annotated[FiniteFloat, Field(gt=0)] | None = None


class QuestionAtPoint(Question, frozen=True):
    coefficients: list[FiniteFloat] | None = Field(
        None, description="In the order of `terms`; zeros by default."
    )
    theta: Annotated[FiniteFloat, Field(gt=0)] = Field(1.0, description="The negative binomial's shape.")


class LocalAnswer(BaseModel, frozen=True):
    terms: list[str]
    n: int


class LocalEstimate(LocalAnswer, frozen=True):
    estimates: list[float | None]
    std_errors: list[float | None]


class LocalGradient(LocalAnswer, frozen=True):
    """Of the mean loss over this site's rows."""

    loss: float
    gradient: list[float]


class LocalHessian(LocalGradient, frozen=True):
    hessian: list[list[float]]


@router.post("/estimate")
def estimate(question: Question, request: Request) -> LocalEstimate:
    """Fit the model on this site's rows alone."""

    def answer(model: LocalModel, loss: Loss) -> LocalEstimate:
        found = fit(model.problem, Estimator(loss, question.bandwidth))
        variances = (
            np.full(model.design.width, np.nan) if found.covariance is None else found.covariance.diagonal()
        )
        return LocalEstimate(
            terms=list(model.design.names),
            n=model.rows.count,
            estimates=_listed(found.coefficients),
            std_errors=_listed(np.sqrt(variances)),
        )

    return _ask(request, question, "estimate", answer)


@router.post("/gradient")
def gradient(question: QuestionAtPoint, request: Request) -> LocalGradient:
    """The mean loss and its gradient at the given coefficients."""
    return LocalGradient(**_ask(request, question, "derivatives", partial(_derive, question, 1)))


@router.post("/hessian")
def hessian(question: QuestionAtPoint, request: Request) -> LocalHessian:
    """The same, with the Hessian."""
    return LocalHessian(**_ask(request, question, "derivatives", partial(_derive, question, 2)))


def _derive(question: QuestionAtPoint, order: int, model: LocalModel, loss: Loss) -> dict[str, Any]:
    names = list(model.design.names)
    point = np.zeros(len(names)) if question.coefficients is None else np.array(question.coefficients)
    if point.size != len(names):
        raise InvalidJob(f"Give {len(names)} coefficients, one for each of: {', '.join(names[:50])}.")
    if isinstance(family_of(loss), Quantile) and question.bandwidth is None:
        raise InvalidJob("The check loss has no derivatives. Give a 'bandwidth'.")
    # A wide gradient is as many equations in the rows as a wide Hessian is, when anyone may choose the point.
    model.require_width(len(names), "so many columns")
    loss = replace(loss, bandwidth=question.bandwidth or 0.0, shape=question.theta)
    found = Summed(model.problem, loss).at(point, Wanted(order=order))
    if found.withheld or found.widened:
        raise effective_rows_refusal()
    if not np.isfinite(found.loss):
        raise InvalidData("These coefficients give means outside the family's range. Choose others.")
    fields = {"terms": names, "n": model.rows.count, "loss": found.loss, "gradient": found.gradient.tolist()}
    return fields if found.hessian is None else fields | {"hessian": found.hessian.tolist()}


def _ask[T](
    request: Request, question: Question, operation: str, answer: Callable[[LocalModel, Loss], T]
) -> T:
    site: Site = request.app.state.site
    caller, job = request.state.caller, uuid.uuid4().hex
    with site.audited(caller, caller, job, operation) as entry:
        purpose = question.model_dump_json(exclude_defaults=True, exclude={"coefficients"})
        entry.detail = f"[{purpose[:2000]}] through {request.url.path}"
        site.guard.allow_operation(operation, masked=False)
        family = family_named(question.family)
        loss = Loss(question.family, question.link or family.links[0], quantile=question.quantile)
        family_of(loss)
        offered = site.holdings.names()
        if (dataset := site.holdings.choose(question.dataset, offered)) is None:
            raise InvalidJob(
                f"Name one of this site's datasets. {suggestion(question.dataset or '', offered)}"
            )
        formula = read_formula(question.formula, list(site.holdings.snapshot(dataset).schema.columns))
        selection = select(formula, dataset, purpose, question.where, question.weights)
        survey = site.survey(selection, job, caller, None, keyed=False)
        require_rows(selection, [survey])

        def prepare(design: Design, family: str | None) -> LocalModel:
            return site.prepare(Context(job, selection, design, family, {site.name: survey.snapshot}), caller)

        design, _ = freeze(formula, family, {site.name: survey}, lambda design: prepare(design, None).problem)
        with site.guard.refusing(survey.model):
            return answer(prepare(design, question.family), loss)


def _listed(values: Array) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]
