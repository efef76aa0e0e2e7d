"""What the table of methods says about each one, and the checks that follow from it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, model_validator

from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.sites import Sites
from sitefit_shared.errors import InvalidJob, suggestion
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import FAMILIES, is_least_squares
from sitefit_shared.model.penalties import KINDS, PENALTIES
from sitefit_shared.solve.problem import Fit

NONE = "none"
LINEAR = ("gaussian",)
QUANTILE = ("quantile",)
ANY_PENALTY = (NONE, *PENALTIES)
PENALISED_LOSS = (NONE, *KINDS)
SPARSE = tuple(kind for kind in KINDS if kind != "ridge")

MOST_ROUNDS = 1000
type Rounds = Annotated[int, Field(ge=1, le=MOST_ROUNDS)]


class Options(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True):
    """A method's options. `name` has no default, so that it is never left out of what a steward reviews."""

    name: str

    @model_validator(mode="before")
    @classmethod
    def _known_options(cls, given: Any) -> Any:
        known = [option for option in cls.model_fields if option != "name"]
        for option in given if isinstance(given, dict) else ():
            if option not in cls.model_fields:
                hint = suggestion(str(option), known) if known else "It takes none."
                raise InvalidJob(f"The method '{given.get('name')}' has no option '{option}'. {hint}")
        return given

    def check(self, estimator: Estimator) -> None:
        """Refuse what has no meaning with these particular options."""


@dataclass(frozen=True)
class Cost:
    """A typical job, set-up included. One site sends and is sent so many p-vectors and p × p triangles."""

    rounds: int
    vectors_up: float
    vectors_down: float = 0
    triangles_up: float = 0


@dataclass(frozen=True)
class Method:
    """`families` is None for all. `linear_cost` replaces `cost` for least squares, where they differ.

    `masked` says that only sums leave the sites. The other flags say which of a job's fields it takes.
    """

    run: Callable[[Model, Sites, Any], Fit]
    options: type[Options]
    cost: Cost
    families: Collection[str] | None = None
    penalties: Collection[str] = (NONE,)
    masked: bool = True
    submodel: bool = False
    inference: bool = False
    robust: bool = True
    linear_cost: Cost | None = None

    @property
    def name(self) -> str:
        return get_args(self.options.model_fields["name"].annotation)[0]

    def check(self, estimator: Estimator, require_masking: bool) -> None:
        if objection := self._objection(estimator, require_masking):
            raise InvalidJob(f"The method '{self.name}' {objection}, or use the method 'pooled'.")

    def _objection(self, estimator: Estimator, require_masking: bool) -> str | None:
        penalty = estimator.penalty
        if estimator.loss.family not in (self.families or FAMILIES):
            return f"is for the family {' or '.join(self.families or ())}. Change the family"
        if self.families == LINEAR and not is_least_squares(estimator.loss):
            return "needs the identity link. Leave 'link' out"
        if (penalty.kind if penalty else NONE) not in self.penalties:
            if not (kinds := [kind for kind in self.penalties if kind != NONE]):
                return "takes no penalty. Leave it out"
            fault = f"takes no penalty {penalty.kind}" if penalty else "needs a penalty"
            return f"{fault}. Choose from {', '.join(kinds)}"
        if penalty and self.penalties == SPARSE and (penalty.l1_ratio == 0 or (penalty.power or 0) > 1):
            return "needs a penalty that sets coefficients to zero. Take the lasso"
        for asked, allowed, what in (
            (estimator.submodel, self.submodel, "takes no 'submodel'"),
            (estimator.inference, self.inference, "takes no 'inference'"),
            (estimator.covariance != "classical", self.robust, "has no robust 'covariance'"),
            (require_masking, self.masked, "needs each site's own answer, so cannot meet 'require_masking'"),
        ):
            if asked and not allowed:
                return f"{what}. Leave that out"
        return None
