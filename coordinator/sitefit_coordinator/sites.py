"""The handle through which a method reaches the sites. It has two verbs: `sum` and `each`."""

import secrets
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from sitefit_coordinator.rounds import Packed, Rounds, answers, garbled, pack, read
from sitefit_shared.arrays import Array
from sitefit_shared.errors import CensusNeeded, InvalidData, InvalidJob, SitefitError, UnknownContext
from sitefit_shared.solve.problem import Problem
from sitefit_shared.wire import masking
from sitefit_shared.wire.census import Census
from sitefit_shared.wire.codec import encode
from sitefit_shared.wire.layout import Layout
from sitefit_shared.wire.messages import Context, Surveyed, digest
from sitefit_shared.wire.sums import Sum


class Sites:
    """The sites that have rows, under one design. `rows` gives each one's count, in name order."""

    def __init__(
        self, rounds: Rounds, context: Context, surveys: Mapping[str, Surveyed], require_masking: bool = False
    ) -> None:
        self.rows = {name: surveys[name].rows_used for name in sorted(surveys)}
        self.context, self._rounds, self._require_masking = context, rounds, require_masking
        self._definition = encode(context)
        self._id = digest(self._definition)
        self._told: set[str] = set()
        self._hidden: bool | None = None
        self._rings = list(masking.RINGS) if context.peers else [0]
        weighted = context.family is not None and context.selection.weights is not None
        tightest = min(surveys, key=lambda name: surveys[name].widest)
        self.problem = Problem(
            context.design,
            sum(self.rows.values()),
            self.sum_all,
            surveys[tightest].widest,
            weighted,
            len(surveys),
            tightest,
        )

    def sum[R](self, request: Sum[R]) -> R:
        """The sum of the sites' replies, masked wherever the job is."""
        return self.sum_all([request])[0]

    def sum_all(self, requests: Sequence[Sum[Any]]) -> list[Any]:
        """Several sums in one round."""
        layouts = [Layout(request, self.context.design) for request in requests]
        edges = [0, *accumulate(layout.length for layout in layouts)]
        total = self._total(pack(requests), edges[-1])
        return [layout.unflatten(total[start:]) for layout, start in zip(layouts, edges, strict=False)]

    def _total(self, requests: Packed, length: int) -> Array:
        while True:
            limbs = self._rings[0]
            bodies = answers(self._attempt(dict.fromkeys(self.rows, requests), limbs))
            if not limbs:
                return np.sum([_vector(*each, length) for each in bodies.items()], axis=0)
            for site, body in bodies.items():
                if len(body) != masking.masked_size(length, limbs):
                    raise garbled(site)
            misfits, total = masking.unmask(list(bodies.values()), limbs)
            if misfits == 0:
                return total
            if misfits not in range(len(bodies) + 1):
                raise garbled(None)
            if len(self._rings) == 1:
                raise InvalidData(
                    "A sum is too large or too small to mask: a column's scale must lie between about 1e-30 "
                    "and 1e30. Rescale it in the formula, as in I(x / 1e40)."
                )
            del self._rings[0]

    def each[R](self, request: Any, reply: type[R]) -> dict[str, R]:
        """Each site's own reply, which cannot be masked.

        A mapping from sites to requests asks only those sites, each its own question.
        """
        asked = request if isinstance(request, Mapping) else dict.fromkeys(self.rows, request)
        if self._require_masking:
            raise InvalidJob("This method needs each site's own answer, so it cannot meet 'require_masking'.")
        packed = {id(each): pack([each]) for each in {id(each): each for each in asked.values()}.values()}
        bodies = answers(self._attempt({site: packed[id(each)] for site, each in asked.items()}, 0))
        found = {}
        for site, body in bodies.items():
            if hasattr(asked[site], "blank"):
                layout = Layout(asked[site], self.context.design)
                found[site] = layout.unflatten(_vector(site, body, layout.length))
            else:
                found[site] = read(site, body, reply)
        return found

    def _attempt(self, requests: Mapping[str, Packed], limbs: int) -> dict[str, bytes | SitefitError]:
        """A site that restarted has lost the design, and is asked again with it.

        That is safe under masking: the same request gets the same mask over the same content.
        """

        def send(sites: Sequence[str]) -> dict[str, bytes | SitefitError]:
            envelopes = {
                site: self._rounds.envelope(
                    requests[site],
                    context=self._id,
                    definition=b"" if site in self._told else self._definition,
                    limbs=limbs,
                    hidden=self._hidden,
                )
                for site in sites
            }
            self._told.update(sites)
            return self._rounds.attempt(envelopes)

        outcomes = send(list(requests))
        if lost := [site for site, outcome in outcomes.items() if isinstance(outcome, UnknownContext)]:
            self._told.difference_update(lost)
            outcomes |= send(lost)
        waiting = [site for site, outcome in outcomes.items() if isinstance(outcome, CensusNeeded)]
        if waiting and self._hidden is None:
            answers({site: outcome for site, outcome in outcomes.items() if site not in waiting})
            # Set first, so that no reply to the census can call for another.
            self._hidden = False
            self._hidden = self.sum(Census(secrets.token_bytes(16))).hides_rows
            outcomes |= self._attempt({site: requests[site] for site in waiting}, limbs)
        return outcomes


def _vector(site: str, body: bytes, length: int) -> Array:
    if len(body) != 8 * length or not np.isfinite(vector := np.frombuffer(body, "<f8")).all():
        raise garbled(site)
    return vector
