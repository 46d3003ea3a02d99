"""The checked-in documents, and the API against its own."""

import importlib.metadata
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error

import cltheory
import cltheory_api
import cltheory_core
from cltheory_api.documents import documents
from cltheory_service.spec.document import read_document
from tests.doubles import spec

SPEC_SCHEMA = json.loads(Path("docs/spec.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SPEC_SCHEMA)
PATHS = json.loads(Path("docs/openapi.json").read_text())["paths"]


@pytest.mark.parametrize(("name", "text"), documents().items(), ids=documents())
def test_a_checked_in_document_has_not_drifted(name, text):
    assert Path("docs", name).read_text() == text, "run `make reference`"


@pytest.mark.parametrize(
    "package", ["cltheory_api", "cltheory_service", "cltheory_workers", "cltheory_core"]
)
def test_the_manual_lists_just_the_public_names(package):
    lines = Path("docs/core.md").read_text().splitlines()
    rows = [line.split("|")[2] for line in lines if line.startswith(f"| `{package}`")]
    listed = re.findall(r"`(\w+)`", "".join(rows))
    assert sorted(listed) == sorted(importlib.import_module(package).__all__)


@pytest.mark.parametrize("path", sorted(Path("examples").glob("*.yaml")), ids=str)
def test_the_spec_schema_accepts_each_example(path):
    VALIDATOR.validate(read_document(path.read_bytes()))


def test_the_spec_schema_is_a_valid_schema():
    VALIDATOR.check_schema(SPEC_SCHEMA)


@pytest.mark.parametrize(
    "document",
    [spec({"temprature": 1}), spec({"d": [1.5]}), spec({"d": {"mn": 1}}), spec(method="best")],
)
def test_the_spec_schema_catches_a_slip(document):
    assert not VALIDATOR.is_valid(document)


@pytest.mark.parametrize(
    ("path", "method"), [(path, method) for path in PATHS for method in PATHS[path]]
)
def test_schemathesis_finds_no_server_error(url, ran, path, method):
    """Half of its requests name things that exist, and so get past the 404s."""
    sweep = ran({"d": [4, 8]}, seeds=1, analysers=[], metric={"name": "train.loss"})
    real = {"sweep_id": sweep, "trial_id": f"{sweep}-0", "metric": "train.loss", "by": "d"}
    real |= {"against": "train.alignment", "sweep": sweep}
    operation = schemathesis.openapi.from_url(f"{url}/openapi.json")[path][method]
    modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

    @settings(max_examples=20, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(case=st.one_of(modes), existing=st.booleans())
    def probe(case, existing):
        for values in (case.path_parameters, case.query):
            if existing and isinstance(values, dict):
                values.update({name: real[name] for name in real.keys() & values.keys()})
        case.call_and_validate(checks=[not_a_server_error])

    probe()


def test_one_import_gives_every_public_name_and_loads_each_only_when_it_is_used():
    owners = {name: one for one in (cltheory_api, cltheory_core) for name in one.__all__}
    assert sorted(cltheory.__all__) == dir(cltheory) == sorted(owners)
    assert all(getattr(cltheory, name) is getattr(owner, name) for name, owner in owners.items())
    assert not hasattr(cltheory, "registry")
    code = """if True:
        import sys, cltheory
        assert not {"torch", "httpx"} & sys.modules.keys()
        cltheory.Client
        assert not {"torch", "sqlalchemy"} & sys.modules.keys()
        from cltheory import *
        assert configure({}).seed == 0
    """
    subprocess.run([sys.executable, "-c", code], check=True)


PAGES = sorted([*Path().glob("*.md"), *Path("docs").glob("*.md")])


def without_code(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_every_link_in_the_manual_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page_and_the_citation_is_of_this_version():
    readme = Path("README.md").read_text()
    assert [page for page in PAGES if f"({page})" not in readme] == [Path("README.md")]
    cited = read_document(Path("CITATION.cff").read_bytes())
    assert cited["version"] == importlib.metadata.version("cltheory")
