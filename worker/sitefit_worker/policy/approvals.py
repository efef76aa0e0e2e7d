"""What a steward has lastingly allowed: whole models, and single rules on single columns."""

import json
from typing import NamedTuple

from msgspec.structs import replace

from sitefit_shared.errors import InvalidSetting, NotFound, suggestion
from sitefit_shared.model.table import spelling_key
from sitefit_shared.wire.codec import encode
from sitefit_shared.wire.messages import Selection, digest
from sitefit_worker.policy import audit
from sitefit_worker.policy.state import State

WAIVABLE = ("small_cells", "dominance", "difference")
REVIEW = "review"
# Stands where a column would, in the waiver for rows that have left a dataset.
REMOVED_ROWS = "(removed rows)"


class Standing(NamedTuple):
    """A model that was asked for. `reviewed` passes the policy `review`, and `exempt` lifts the rules."""

    id: str
    dataset: str
    purpose: str
    analyst: str
    refused_by: str | None = None
    reviewed: bool = False
    exempt: bool = False


def model_id(selection: Selection, dataset: str) -> str:
    unspaced = "".join(selection.purpose.split())
    return digest(encode(replace(selection, dataset=dataset, purpose=unspaced))).hex()[:20]


def find(state: State, model: str) -> Standing | None:
    with state.connected() as connection:
        row = connection.execute("SELECT * FROM models WHERE id = ?", (model,)).fetchone()
    return Standing(*row) if row else None


def standing(state: State, selection: Selection, dataset: str, analyst: str) -> Standing:
    """Every model is noted on its first request, so that the steward can approve it by its id."""
    new = Standing(model_id(selection, dataset), dataset, selection.purpose, analyst)
    if found := find(state, new.id):
        return found
    with state.writing(durable=False) as connection:
        connection.execute("INSERT OR IGNORE INTO models VALUES (?,?,?,?,?,?,?)", new)
    return new


def note_refusal(state: State, model: str, rule: str | None) -> None:
    with state.writing(durable=False) as connection:
        connection.execute("UPDATE models SET refused_by = ? WHERE id = ?", (rule, model))


def models(state: State) -> list[Standing]:
    with state.connected() as connection:
        return [Standing(*row) for row in connection.execute("SELECT * FROM models ORDER BY rowid")]


def approve(state: State, model: str, *, withdraw: bool = False) -> Standing:
    """A model that only awaits review stays under the rules. One that a rule refused is exempt from them."""
    found = find(state, model)
    if found is None:
        raise NotFound(
            f"No model '{model}' was asked for here. `sitefit worker approve` lists those that wait."
        )
    exempt = not withdraw and (bool(found.exempt) or found.refused_by not in (None, REVIEW))
    found = found._replace(refused_by=None, reviewed=not withdraw, exempt=exempt)
    with state.writing() as connection:
        connection.execute("REPLACE INTO models VALUES (?,?,?,?,?,?,?)", found)
        _record(state, withdraw, f"model {model}{', exempt from the rules' * exempt}: {found.purpose}")
    return found


def note_columns(state: State, dataset: str, columns: list[str]) -> None:
    """So that a waiver can be checked against them without reading the data."""
    with state.writing(durable=False) as connection:
        connection.execute("REPLACE INTO datasets VALUES (?, ?)", (dataset, json.dumps(columns)))


def waive(state: State, dataset: str | None, rule: str, column: str, *, withdraw: bool = False) -> str:
    """Returns the dataset's name, which may be left out if there is only one."""
    with state.connected() as connection:
        known = dict(connection.execute("SELECT name, columns FROM datasets"))
    dataset = dataset or (next(iter(known)) if len(known) == 1 else "")
    if dataset not in known:
        raise InvalidSetting(
            f"Name a dataset that this site serves, with --dataset. {suggestion(dataset, known)}"
        )
    columns = json.loads(known[dataset])
    if not withdraw and spelling_key(column) not in map(spelling_key, [*columns, REMOVED_ROWS]):
        raise InvalidSetting(f"'{dataset}' offers no column '{column}'. {suggestion(column, columns)}")
    if rule not in WAIVABLE:
        raise InvalidSetting(f"The rule '{rule}' cannot be waived for a column. {suggestion(rule, WAIVABLE)}")
    statement = (
        "DELETE FROM waivers WHERE (dataset, rule, name) =" if withdraw else "REPLACE INTO waivers VALUES"
    )
    with state.writing() as connection:
        connection.execute(f"{statement} (?, ?, ?)", (dataset, rule, spelling_key(column)))
        _record(state, withdraw, f"waiver of the rule '{rule}' for '{column}' of '{dataset}'")
    return dataset


def waivers(state: State, dataset: str) -> frozenset[tuple[str, str]]:
    """Pairs of a rule and a column's spelling key."""
    return frozenset((rule, name) for owner, rule, name in all_waivers(state) if owner == dataset)


def all_waivers(state: State) -> list[tuple[str, str, str]]:
    with state.connected() as connection:
        return connection.execute("SELECT dataset, rule, name FROM waivers").fetchall()


def _record(state: State, withdraw: bool, detail: str) -> None:
    """Within the transaction that makes the change, so that none goes unlogged."""
    audit.record(state, "steward", "", "", "approve", "withdrawn" if withdraw else "approved", detail)
