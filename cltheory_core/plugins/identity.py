"""A hash of all that a class runs, read from the live objects, since a cell's class has no file.

It follows every global, closure and default. An installed library counts by its name and version.
"""

import copyreg
import dis
import functools
import hashlib
import importlib
import pickle
import secrets
import site
import sys
import sysconfig
import types
import warnings
from collections.abc import Iterator, Mapping
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

_PLAIN = (type(None), type(...), bool, int, float, complex, str)
_OURS = {"cltheory", "cltheory_api", "cltheory_core", "cltheory_service", "cltheory_workers"}
_OF_A_CLASS = ("__pydantic", "__signature__", "_abc_", "__dict__", "__weakref__", "__firstlineno__")
"""What Python and pydantic add to a class, and that decides nothing."""
_OF_CODE = "code consts names varnames argcount kwonlyargcount flags exceptiontable"
_UNTRACEABLE = {"eval", "exec", "globals", "__import__", "import_module"}


def code_digest(part: type) -> str:
    """If some of what it uses cannot be read, this warns, and gives a random hash."""
    walk = _Walk()
    try:
        walk.add(part)
    except Exception as error:
        warnings.warn(
            f"{part.__name__} is trained anew at each run, because an edit to what it uses could "
            f"go unnoticed ({error})",
            stacklevel=2,
        )
        return secrets.token_hex(6)
    return walk.digest.hexdigest()[:12]


def is_library(module: str) -> bool:
    """Whether a module is installed, and so is not edited. An editable install is no library."""
    top = module.partition(".")[0]
    if top in _OURS or top in sys.builtin_module_names:
        return True
    if top in sys.modules:
        file = getattr(sys.modules[top], "__file__", None)
    else:
        file = spec.origin if top and (spec := find_spec(top)) else None
    return top != "__main__" and file is not None and _is_installed(file)


@functools.cache
def _is_installed(file: str) -> bool:
    path, own = Path(file).resolve(), (sysconfig.get_path("stdlib"), *site.getsitepackages())
    elsewhere = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return elsewhere or any(path.is_relative_to(Path(folder).resolve()) for folder in own)


class _Walk:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}
        """Each object is kept, so that no other gets its id."""

    def add(self, thing: Any) -> None:
        if type(thing) in (*_PLAIN, bytes):
            content = thing if isinstance(thing, bytes) else ascii(thing).encode()
            self.digest.update(b"%a %d " % (type(thing), len(content)) + content)
        elif id(thing) in self._seen:
            self.digest.update(b"again %d " % self._seen[id(thing)][0])
        else:
            if type(thing) not in (tuple, frozenset):  # Python shares equal ones, or does not.
                self._seen[id(thing)] = len(self._seen), thing
            self.digest.update(b"(")
            for member in (type(thing).__name__, *_members(thing)):
                self.add(member)
            self.digest.update(b")")


def _members(thing: Any) -> Iterator[Any]:
    """What makes it what it is."""
    if type(thing) in (tuple, list):
        yield from thing
    elif type(thing) in (set, frozenset):
        yield from sorted(thing, key=repr)
    elif type(thing) in (dict, types.MappingProxyType):
        yield from thing.items()
    elif isinstance(thing, types.ModuleType):
        yield from _of_module(thing)
    elif isinstance(thing, type):
        yield from _of_class(thing)
    elif isinstance(thing, types.FunctionType):
        yield from _of_function(thing)
    elif isinstance(thing, types.CodeType):
        yield from (getattr(thing, f"co_{name}") for name in _OF_CODE.split())
    elif isinstance(thing, types.MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, property):
        yield from (thing.fget, thing.fset)
    elif isinstance(thing, functools.cached_property):
        yield thing.func
    elif isinstance(thing, classmethod | staticmethod | functools._lru_cache_wrapper):
        yield thing.__wrapped__
    elif isinstance(thing, torch.Tensor):
        flat = thing.detach().cpu().contiguous().flatten().view(torch.uint8)
        yield from (str(thing.dtype), tuple(thing.shape), flat.numpy().tobytes())
    elif isinstance(thing, types.BuiltinFunctionType) and thing.__module__:
        yield from (_library(thing.__module__), thing.__qualname__)
    elif isinstance(thing, types.GetSetDescriptorType):
        yield from (thing.__objclass__, thing.__name__)
    elif isinstance(state := _reduced(thing), str):
        pickle.dumps(thing)  # It raises unless that name leads to this very object.
        yield from (type(thing), state, getattr(thing, "__wrapped__", None))
    else:  # As pickle would rebuild it.
        yield from (*state[:3], *(tuple(items or ()) for items in state[3:5]))


def _reduced(thing: Any) -> Any:
    reduce = copyreg.dispatch_table.get(type(thing))
    return reduce(thing) if reduce else thing.__reduce_ex__(4)


def _library(module: str) -> str:
    return f"{module} {getattr(sys.modules.get(module.partition('.')[0]), '__version__', '')}"


def _of_module(module: types.ModuleType) -> Iterator[Any]:
    if is_library(module.__name__):
        yield _library(module.__name__)
    else:
        yield from (item for item in [*vars(module).items()] if not item[0].startswith("__"))


def _of_class(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    if is_library(kind.__module__):
        yield _library(kind.__module__)
        return
    yield kind.__bases__
    skipped = (*_OF_A_CLASS, "__slotnames__")  # Reading an instance's state adds that one.
    yield from (item for item in [*vars(kind).items()] if not item[0].startswith(skipped))
    if issubclass(kind, BaseModel):
        yield from ((name, field.asdict()) for name, field in kind.model_fields.items())


def _of_function(function: types.FunctionType) -> Iterator[Any]:
    """A library's decorator holds the function that it wraps in its closure."""
    yield from (function.__defaults__, function.__kwdefaults__)
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    if is_library(module := function.__globals__.get("__name__", "")):
        yield from (_library(module), function.__code__.co_qualname)
    else:
        yield from (function.__code__, vars(function))
        yield from _used_by(function.__code__, function.__globals__)


def _used_by(code: types.CodeType, names: Mapping[str, Any]) -> Iterator[Any]:
    """The globals that it reads, and the modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            if step.argval in _UNTRACEABLE:
                raise ValueError(f"{code.co_name} calls {step.argval}")
            yield names.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, wanted = steps[index - 2].argval, steps[index - 1].argval
            module = resolve_name("." * level + step.argval, names.get("__package__"))
            if is_library(module):
                yield module
            else:
                yield __import__(module, fromlist=wanted or ())
                yield importlib.import_module(module)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _used_by(inner, names)
