"""The families on offer. A new one is a file here and a line in `_PLACES`."""

from pkgutil import resolve_name

from sitefit_shared.errors import InvalidJob, suggestion
from sitefit_shared.model.families.exponential import Exponential as Exponential
from sitefit_shared.model.families.gaussian import GAUSSIAN
from sitefit_shared.model.families.quantile import Quantile as Quantile
from sitefit_shared.model.loss import Loss

type Family = Exponential | Quantile

_PLACES = {
    "gaussian": "gaussian:GAUSSIAN",
    "binomial": "binomial:BINOMIAL",
    "poisson": "counts:POISSON",
    "gamma": "gamma:GAMMA",
    "negative_binomial": "counts:NEGATIVE_BINOMIAL",
    "quasibinomial": "binomial:QUASIBINOMIAL",
    "quasipoisson": "counts:QUASIPOISSON",
    "quantile": "quantile:QUANTILE",
}
FAMILIES: frozendict[str, Family] = frozendict(
    (name, resolve_name(f"{__name__}.{place}")) for name, place in _PLACES.items()
)
_KNOWN_AS = {"logistic": "binomial", "logit": "binomial", "linear": "gaussian", "normal": "gaussian"}


def family_named(name: str) -> Family:
    if meant := _KNOWN_AS.get(name.lower()):
        raise InvalidJob(f"There is no family '{name}'. For that model, use the family '{meant}'.")
    if name not in FAMILIES:
        raise InvalidJob(f"There is no family '{name}'. {suggestion(name, FAMILIES)}")
    return FAMILIES[name]


def family_of(loss: Loss) -> Family:
    family = family_named(loss.family)
    if loss.link not in family.links:
        raise InvalidJob(
            f"The {loss.family} family has no link '{loss.link}'. {suggestion(loss.link, family.links)}"
        )
    return family


def is_least_squares(loss: Loss) -> bool:
    """Whether the loss is exactly quadratic, so that a Gram matrix holds all there is to know."""
    return family_of(loss) is GAUSSIAN and loss.link == "identity"
