"""The sites, their health and their data."""

from functools import partial

from fastapi import Request, Response

from sitefit_coordinator.analysis.asking import validated
from sitefit_coordinator.analysis.crosstabs import Crossing, cross
from sitefit_coordinator.analysis.sheets import Sheet, counted, number
from sitefit_coordinator.analysis.summaries import Describing, describe
from sitefit_coordinator.api.dependencies import Hub
from sitefit_coordinator.survey import Dataset, list_datasets
from sitefit_coordinator.web.forms import chosen, names_in
from sitefit_coordinator.web.rendering import page_router, render
from sitefit_coordinator.web.visits import Form, SignedIn
from sitefit_shared.model.table import spelling_key

router = page_router()

SHOWN_COLUMNS = 200


@router.get("/")
async def sites_page(request: Request, visitor: SignedIn) -> Response:
    return render(request, "sites.html")


@router.get("/sites/health")
async def health_piece(request: Request, visitor: SignedIn, coordinator: Hub) -> Response:
    return render(request, "health.html", sites=await coordinator.roster.health())


@router.get("/sites/datasets")
async def datasets_piece(request: Request, visitor: SignedIn) -> Response:
    return render(
        request, "findings.html", sheets=[*map(_columns, await visitor.ask(list_datasets))], pictures=[]
    )


def _columns(dataset: Dataset) -> Sheet:
    held: dict[str, tuple[str, dict[str, str]]] = {}
    for site in dataset.sites:
        for name, kind in site.columns.items():
            held.setdefault(spelling_key(name), (name, {}))[1][site.site] = kind
    rows = [
        (
            name,
            " or ".join(sorted(set(kinds.values()))),
            "all" if len(kinds) == len(dataset.sites) else ", ".join(kinds),
        )
        for name, kinds in list(held.values())[:SHOWN_COLUMNS]
    ]
    notes = [f"Site {site.site}: {site.error}" for site in dataset.sites if site.error]
    notes += [f"… and {counted(len(held) - len(rows), 'more column')}."] * (len(held) > len(rows))
    size = f"{number(sum(site.rows for site in dataset.sites))} rows at {counted(len(dataset.sites), 'site')}"
    return Sheet(f"Dataset {dataset.name}: {size}", ("Column", "Holds", "Sites"), rows, notes, labels=3)


@router.get("/explore")
async def explore_page(request: Request, visitor: SignedIn) -> Response:
    return render(request, "explore.html")


@router.post("/explore/summary")
async def summary_piece(request: Request, visitor: SignedIn, form: Form) -> Response:
    fields = chosen(form, "dataset", "where", "by_site") | {"columns": names_in(form.get("columns", ""))}
    found = await visitor.ask(partial(describe, validated(Describing, fields)))
    return render(request, "findings.html", sheets=found.sheets(), pictures=[])


@router.post("/explore/cross-table")
async def cross_table_piece(request: Request, visitor: SignedIn, form: Form) -> Response:
    fields = chosen(form, "rows", "columns", "dataset", "where", "by_site")
    fields["complete_on"] = names_in(form.get("complete_on", ""))
    found = await visitor.ask(partial(cross, validated(Crossing, fields)))
    return render(request, "findings.html", sheets=found.sheets(), pictures=[])
