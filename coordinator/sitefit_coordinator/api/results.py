"""What a job produced, and what it cost."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Response
from pydantic import Field

from sitefit_coordinator.analysis.overview import as_csv
from sitefit_coordinator.api.dependencies import Jobs, TheFit, TheJob
from sitefit_coordinator.desk import result_of
from sitefit_coordinator.ledger import Communication, Round
from sitefit_coordinator.result import Covariance, PathPoint, Result
from sitefit_shared.errors import NotFound

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])


class Ledger(Communication, frozen=True):
    ledger: list[Round] = Field(description="Each round, with every site's part in it.")


@router.get("/result", response_model=Result, responses={200: {"content": {"text/csv": {}}}})
async def read_result(
    record: TheJob,
    format: Literal["json", "csv"] | None = None,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Result | Response:
    """The result as JSON, or its coefficients as CSV, chosen by `format` or else by `Accept`."""
    result = result_of(record)
    if format == "csv" or (format is None and "text/csv" in accept):
        disposition = {"Content-Disposition": f'attachment; filename="{record.id}.csv"'}
        return Response(as_csv(result), media_type="text/csv", headers=disposition)
    return result


@router.get("/covariance")
async def read_covariance(fitted: TheFit) -> Covariance:
    """The covariance matrix of the estimates."""
    if fitted.covariance is None:
        raise NotFound("This fit has no covariance matrix: its method or penalty justifies none.")
    return fitted.covariance


@router.get("/path")
async def read_path(fitted: TheFit) -> list[PathPoint]:
    """The penalty strengths that were tried, each with its score and coefficients."""
    if fitted.path is None:
        raise NotFound('This fit has no path. A penalty whose strength is "cv" or "bic" makes one.')
    return fitted.path


@router.get("/communication")
async def read_communication(record: TheJob, jobs: Jobs) -> Ledger:
    """The rounds so far: for each, the operation, and each site's bytes and seconds."""
    rounds = await jobs.rounds(record)
    return Ledger(**Communication.of(rounds).model_dump(), ledger=rounds)
