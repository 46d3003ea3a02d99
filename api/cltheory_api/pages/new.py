"""The pages that bring things in: a new sweep, a data set, or results from elsewhere."""

import io

from fastapi import APIRouter, Depends, Response
from ruamel.yaml import YAML

from cltheory_api.example_specs import examples, first_comment
from cltheory_api.pages.visit import TheVisit, tidy_address
from cltheory_api.routes.inputs import Document
from cltheory_api.routes.turns import CHANGE
from cltheory_api.routes.views import show_plan
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.problems import suggest
from cltheory_service.errors import Conflict, NotFound
from cltheory_service.imports.options import TableOptions
from cltheory_service.records import Sweep

router = APIRouter()

_MOST_OFFERED = 100


@router.get("/new", dependencies=[Depends(tidy_address)])
def get_editor(visit: TheVisit, example: str = "quickstart", sweep: str | None = None) -> Response:
    if example not in (known := examples()):
        fix = suggest(example, known, "`cltheory example`")
        raise NotFound(f"there is no example {example!r}; {fix}")
    source = visit.service.sweep(sweep) if sweep else None
    recent = visit.service.sweeps(before=None, limit=_MOST_OFFERED)
    return visit.page(
        "new.html",
        text=_spec_of(source) if source else known[example].read_text(encoding="utf-8"),
        start=f"sweep={sweep}" if sweep else f"example={example}",
        examples={name: first_comment(file) for name, file in known.items()},
        earlier=[*{s.id: s for s in (*recent, source) if s and not s.imported}.values()],
    )


def _spec_of(sweep: Sweep) -> str:
    """As it was sent, or with its extensions merged in."""
    if sweep.imported:
        raise Conflict(f"{sweep.id} was imported from a table, and so has no spec")
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(sweep.definition if sweep.extensions else sweep.spec, text)
    return text.getvalue()


@router.post("/new", dependencies=[CHANGE])
def preview_sweep(visit: TheVisit, spec: Document) -> Response:
    return visit.page("plan.html", plan=show_plan(visit.service.plan(spec)))


@router.get("/data")
def get_data_page(visit: TheVisit) -> Response:
    return visit.page(
        "data.html",
        datasets=visit.service.state.datasets.listed(),
        reading=ReadingOptions.model_json_schema()["properties"],
        importing=TableOptions.model_json_schema()["properties"],
    )
