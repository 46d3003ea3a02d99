"""Parts in a plain Python file, as `cltheory run --parts` takes them."""

import ast
import json
import os
import sys
import types
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from cltheory_core.part import Part
from cltheory_core.plugins.identity import is_library
from cltheory_core.plugins.package import Package

VARIABLE = "_CLTHEORY_PARTS"
"""Lists the files. Workers inherit it, since only names that start with CLTHEORY are withheld."""


def offer_files(files: Sequence[Path]) -> None:
    """To this process and to those that it starts. It must come before any part is looked up."""
    os.environ[VARIABLE] = json.dumps([*dict.fromkeys(str(file.resolve()) for file in files)])


def offered_files() -> list[Path]:
    return [*map(Path, json.loads(os.environ.get(VARIABLE, "[]")))]


def load_file(file: Path) -> tuple[Package, list[type[Part]]]:
    """Runs it, and gives the parts that it defines, but for those whose names start with `_`."""
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    roots = [file]
    for root in roots:  # It grows meanwhile.
        roots += [found for found in dict.fromkeys(_imported_by(root)) if found not in roots]
    package = Package.unpackaged(file.name).with_source(tuple(roots))
    module = types.ModuleType(f"cltheory_parts_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    classes = dict.fromkeys(one for one in vars(module).values() if isinstance(one, type))
    own = (one for one in classes if one.__module__ == module.__name__ and one.__name__[0] != "_")
    return package, [one for one in own if issubclass(one, Part)]


def _imported_by(root: Path) -> Iterator[Path]:
    """The user's own modules and packages, which may be edited as the file is."""
    for file in [root] if root.is_file() else sorted(root.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes(), file)) if file.suffix == ".py" else ():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            for top in (name.partition(".")[0] for name in names):
                if not is_library(top) and (spec := find_spec(top)):
                    yield from map(Path, spec.submodule_search_locations or [str(spec.origin)])
