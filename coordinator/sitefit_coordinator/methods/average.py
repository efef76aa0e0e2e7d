from typing import Literal

from pydantic import Field

from sitefit_coordinator.methods.local import asking, has_variances, mean_of
from sitefit_coordinator.methods.method import ANY_PENALTY, Cost, Method, Options
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.powell import OF_INFORMATION, OF_MEAN, recalibrated
from sitefit_coordinator.sites import Sites
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.solve.problem import Fit
from sitefit_shared.wire.estimates import Weighting


class Average(Options, frozen=True):
    """The mean of the sites' own estimates."""

    name: Literal["average"]
    weighting: Weighting = Field("rows", description="'precision' is fixed-effect meta-analysis.")

    def check(self, estimator: Estimator) -> None:
        if self.weighting == "precision" and not has_variances(estimator):
            raise InvalidJob(
                "The weighting 'precision' needs standard errors, which this penalty or 'submodel' does not "
                "give. Use the weighting 'rows'."
            )


class SubsampledAverage(Options, frozen=True):
    """The mean of the sites' own estimates, less its bias as measured on subsamples."""

    name: Literal["subsampled_average"]
    ratio: float = Field(0.5, gt=0, lt=1, description="The share of each site's rows in its subsample.")


def average(model: Model, sites: Sites, options: Average) -> Fit:
    """Σ w_k θ_k: AVGM in Zhang et al. (2012)."""
    asked = asking(model, sites)
    request = asked.with_(weighting=options.weighting)
    mean = mean_of(sites.sum(request), sites.problem.rows, request, asked.notes)
    return recalibrated(
        mean, model.estimator.loss, sites, OF_INFORMATION if options.weighting == "precision" else OF_MEAN
    )


def subsampled_average(model: Model, sites: Sites, options: SubsampledAverage) -> Fit:
    """(θ̄ − r θ̄_r) / (1 − r), which cancels the bias of order 1 / n_k: their SAVGM."""
    request = asking(model, sites).with_(ratio=options.ratio)
    mean = mean_of(sites.sum(request), sites.problem.rows, request)
    return recalibrated(mean, model.estimator.loss, sites, bias=0)


AVERAGE = Method(average, Average, Cost(2, 2), penalties=ANY_PENALTY, submodel=True)
SUBSAMPLED_AVERAGE = Method(subsampled_average, SubsampledAverage, Cost(2, 2), penalties=("none", "ridge"))
