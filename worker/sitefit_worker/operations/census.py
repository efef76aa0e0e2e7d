"""This site's part in deciding whether a subgroup's levels hide their rows in the total."""

from sitefit_shared.wire.census import Census, Tallied
from sitefit_worker.model import LocalModel
from sitefit_worker.operations import operation


@operation(Census)
def census(model: LocalModel, request: Census) -> Tallied:
    if request not in model.memo:
        model.memo[request] = model.passed.census()
    return Tallied.of(model.memo[request])
