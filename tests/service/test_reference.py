from pathlib import Path

from cltheory_service.reference import reference


def test_the_docs_catalog_is_up_to_date():
    assert Path("docs/catalog.md").read_text() == reference(), "run: make reference"
