"""Ways of combining sites. A new one is a file here and a line in `_PLACES`.

The table drives a job's validation, OpenAPI, the planner and the table in docs/methods.md.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from pydantic import BeforeValidator, Field

from sitefit_coordinator.methods.method import Method, Options
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.pooled import Pooled
from sitefit_coordinator.sites import Sites
from sitefit_shared.errors import InvalidJob, suggestion
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.solve.problem import Fit

_PLACES = (
    "pooled:POOLED",
    "average:AVERAGE",
    "average:SUBSAMPLED_AVERAGE",
    "median:MEDIAN",
    "kl:KL",
    "pmle:PMLE",
    "weighted_ridge:WEIGHTED_RIDGE",
    "debiased_average:DEBIASED_AVERAGE",
    "vote:VOTE",
    "vote:DEBIASED_VOTE",
    "steps:ONE_STEP",
    "steps:DQR",
    "admm:ADMM",
    "surrogate:CSL",
    "surrogate:DANE",
    "surrogate:CEASE",
    "surrogate:RSQR",
)
METHODS: frozendict[str, Method] = frozendict(
    (method.name, method) for method in (resolve_name(f"{__name__}.{place}") for place in _PLACES)
)
DEFAULT_METHOD = Pooled(name="pooled")


def _named(given: Any) -> Any:
    given = {"name": given} if isinstance(given, str) else given
    if isinstance(given, dict) and (name := str(given.get("name"))) not in METHODS:
        raise InvalidJob(f"There is no method '{name}'. {suggestion(name, METHODS)}")
    return given


if TYPE_CHECKING:
    MethodChoice = Options
else:
    _WITH_OPTIONS = Annotated[
        Union[*(each.options for each in METHODS.values())], Field(discriminator="name")
    ]
    MethodChoice = Annotated[
        _WITH_OPTIONS, BeforeValidator(_named, json_schema_input_type=Literal[*METHODS] | _WITH_OPTIONS)
    ]


def check_method(options: Options, estimator: Estimator, require_masking: bool) -> None:
    """Refuse a combination that has no meaning."""
    METHODS[options.name].check(estimator, require_masking)
    options.check(estimator)


def run_method(model: Model, sites: Sites, options: Options) -> Fit:
    return METHODS[options.name].run(model, sites, options)
