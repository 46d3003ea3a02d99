"""The documents that are generated from the code. `make reference` writes them to a folder."""

import json
import sys
from pathlib import Path

from cltheory_api.app import bare_app
from cltheory_service.catalog.reference import reference
from cltheory_service.spec.schema import spec_schema


def documents() -> dict[str, str]:
    schemas = {"openapi.json": bare_app().openapi(), "spec.schema.json": spec_schema()}
    texts = {name: json.dumps(schema, indent=1) + "\n" for name, schema in schemas.items()}
    return texts | {"catalog.md": reference()}


if __name__ == "__main__":
    for name, text in documents().items():
        Path(sys.argv[1], name).write_text(text)
