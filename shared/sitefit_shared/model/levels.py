"""Merges the levels that sites describe into one ordered list."""

from collections import Counter
from collections.abc import Mapping

from sitefit_shared import limits
from sitefit_shared.errors import InvalidData
from sitefit_shared.model.expression import number_text
from sitefit_shared.model.table import spelling_key
from sitefit_shared.wire.messages import Levels


def merge_levels(
    name: str, described: Mapping[str, Levels | None], notes: list[str]
) -> tuple[str, ...] | None:
    """The union of the sites' levels, or None where every site holds a plain column of numbers."""
    text = sorted(site for site, levels in described.items() if levels and levels.kind == "text")
    numeric = sorted(site for site, levels in described.items() if not levels or levels.kind == "number")
    if text and numeric:
        blamed = text if len(text) <= len(numeric) else numeric
        raise InvalidData(
            f"The column '{name}' holds text at {_listed(text)} but numbers at {_listed(numeric)}. "
            "Ask the sites to code it alike, or leave some out with 'sites'.",
            blamed[0],
        )
    if not any(described.values()):
        return None
    _keep_codes_apart(name, {site: levels for site, levels in described.items() if levels})
    spellings: dict[str, Counter[str]] = {}
    for levels in described.values():
        for level in levels.names if levels else ():
            spellings.setdefault(spelling_key(level), Counter())[level] += 1
    if len(spellings) > limits.LEVELS:
        raise too_many_levels(name)
    # A tie goes to the later in code-point order, which is the lower-case spelling.
    chosen = [max(counts, key=lambda level: (counts[level], level)) for counts in spellings.values()]
    if merged := sorted(level for level in chosen if len(spellings[spelling_key(level)]) > 1):
        notes.append(f"Levels of {name} that differ only in case or spacing were merged: {_listed(merged)}.")
    return tuple(sorted(chosen, key=float) if len(numeric) == len(described) else sorted(chosen))


def _keep_codes_apart(name: str, described: Mapping[str, Levels]) -> None:
    """The 250.10 of one site must not pass for the 250.1 of another."""
    if not (coded := {code: site for site, levels in described.items() for code in levels.written}):
        return
    for other, levels in described.items():
        names = set(levels.names)
        for code in sorted(coded.keys() - levels.written):
            if number_text(float(code)) in names:
                raise InvalidData(
                    f"The column '{name}' has the code {code} at {coded[code]}, and another that is the same "
                    f"as a number at {other}. If they differ, ask the sites to give each code a letter. "
                    f"If not, write C(I({name})) to group by value.",
                    coded[code],
                )


def too_many_levels(name: str) -> InvalidData:
    return InvalidData(f"'{name}' has more than {limits.LEVELS:,} levels. Group them, or leave it out.")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
