"""Each column's missing values, and which columns can be summarised without barring a later model."""

from collections.abc import Mapping
from typing import Any

from sitefit_shared.errors import SitefitError
from sitefit_shared.model.expression import SITE
from sitefit_shared.model.table import spelling_key
from sitefit_shared.wire.looking import Gapped


class GapCounts:
    def __init__(self, answers: Mapping[str, Gapped | SitefitError]) -> None:
        self._sites = list(answers)
        self._answers = {site: each for site, each in answers.items() if isinstance(each, Gapped)}
        self._spellings = {
            site: {spelling_key(name): name for name in each.missing} for site, each in self._answers.items()
        }

    def count(self, column: str, site: str | None) -> dict[str, Any]:
        """The fields of a summary that tell of gaps. A site without the column lacks it in every row."""
        rows, missing, exact = 0, 0, True
        for each in [site] if site else self._sites:
            if column == SITE or (answer := self._answers.get(each)) is None:
                return {}
            own = column if column in answer.missing else self._spellings[each].get(spelling_key(column), "")
            rows, missing = rows + answer.rows, missing + answer.missing.get(own, answer.rows)
            exact &= own not in answer.rounded
        return {"missing": missing, "missing_share": missing / max(rows, 1), "missing_exact": exact}

    def harmless(self, columns: list[str], where: str | None) -> set[str]:
        """The columns to summarise unasked: on rows from which no model's differ by just a few."""
        guarded = [each for each in self._answers.values() if each.guarded]
        if len(self._answers) < len(self._sites):
            return set()
        gapped = {spelling_key(name) for each in guarded for name, count in each.missing.items() if count}
        if any(each.rounded for each in guarded) or (where and gapped):
            return set()
        return {name for name in columns if spelling_key(name) not in gapped}
