"""One commit of a model's repository, and the content of the files that decide its outputs."""

import contextlib
import functools
import hashlib
import importlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from cltheory_core.problems import InvalidInput, Problem

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SECONDS_TO_ANSWER = 10
_COMMIT, _SHA256 = re.compile("[0-9a-f]{40}"), re.compile("[0-9a-f]{64}")


def library(name: str) -> Any:
    """The module. Raises `InvalidInput` if the extra is not installed."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import.
    try:
        return importlib.import_module(name)
    except ImportError as error:
        cause = f"pretrained needs an optional extra that this machine lacks ({error})"
        fix = "install cltheory[pretrained] on the service and on every node"
        raise InvalidInput(Problem("encoder", cause, fix)) from error


def refusal(cause: str, fix: str, option: str = "model") -> InvalidInput:
    return InvalidInput(Problem(f"pretrained.{option}", cause, fix))


@dataclass(frozen=True, eq=False)
class Repository:
    name: str
    folder: Path
    """Its snapshot in the cache, which has the documents and perhaps not yet the weights."""
    documents: Mapping[str, str]
    """The text of its JSON files, by name."""
    shards: Mapping[str, str]
    """The SHA-256 of each file of weights."""

    @property
    def commit(self) -> str:
        return self.folder.name

    @property
    def sha256(self) -> str:
        """Of the weights, the architecture and the preprocessing. A new README leaves it alone."""
        content = json.dumps([self.documents, self.shards], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def document(self, name: str) -> dict[str, Any]:
        if name not in self.documents:
            raise refusal(f"{self.name} has no {name}", "name an image model that has one")
        return dict(json.loads(self.documents[name]))

    def weights(self) -> dict[str, Tensor]:
        """Downloads them if need be, and checks every byte. Raises `InvalidInput`."""
        tensors: dict[str, Tensor] = {}
        for shard, expected in self.shards.items():
            content = (file := _fetch(self.name, shard, self.commit)).read_bytes()
            if hashlib.sha256(content).hexdigest() != expected:
                cause = f"{shard} of {self.name} does not have the content that it should"
                raise refusal(cause, f"delete {file.resolve()}, so that it is fetched again")
            tensors |= safetensors.torch.load(content)
        return tensors


@functools.lru_cache(maxsize=256)
def find(name: str, revision: str) -> Repository:
    """Downloads no weights. A process looks a branch up once, so its trials all get one commit.

    The cache stands in for a hub that is out of reach. Raises `InvalidInput`.
    """
    if _COMMIT.fullmatch(revision) and (cached := _from_cache(name, revision)):
        return cached
    hub = library("huggingface_hub")
    try:
        with _explained(name, revision):
            # Unlike a download, this gives up at once where there is no network.
            info = hub.model_info(name, revision=revision, timeout=_SECONDS_TO_ANSWER)
    except _OutOfReach:
        if cached := _from_cache(name, revision):
            return cached
        raise
    files = {sibling.rfilename for sibling in info.siblings or ()}
    if CONFIG not in files:
        raise refusal(f"{name} has no {CONFIG}", "name an image model from timm or transformers")
    if files.isdisjoint((_WEIGHTS, _INDEX)):
        cause = f"{name} has no {_WEIGHTS}, and other formats can run code"
        raise refusal(cause, "name a model, or a revision, that has safetensors weights")
    return _read(name, _fetch(name, CONFIG, revision).parent, files)


def _from_cache(name: str, revision: str) -> Repository | None:
    """None unless all of it is there."""
    config = library("huggingface_hub").try_to_load_from_cache(name, CONFIG, revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    files = {file.name for file in folder.iterdir() if file.exists()}
    wanted = set(_shards(name, folder, files))
    if "architecture" not in _parsed(name, folder / CONFIG):  # timm's has its preprocessing too.
        wanted.add(PREPROCESSOR)
    return _read(name, folder, files) if wanted <= files else None


def _read(name: str, folder: Path, files: Collection[str]) -> Repository:
    config = _parsed(name, folder / CONFIG)
    documents = {CONFIG: json.dumps(config, sort_keys=True)}
    if PREPROCESSOR in files and "architecture" not in config:
        preprocessor = _parsed(name, _fetch(name, PREPROCESSOR, folder.name))
        documents[PREPROCESSOR] = json.dumps(preprocessor, sort_keys=True)
    shards = {shard: _sha256(name, folder, shard) for shard in _shards(name, folder, files)}
    return Repository(name, folder, documents, shards)


def _shards(name: str, folder: Path, files: Collection[str]) -> list[str]:
    if _WEIGHTS in files or _INDEX not in files:
        return [_WEIGHTS]
    places = _parsed(name, _fetch(name, _INDEX, folder.name)).get("weight_map", {})
    shards = sorted({str(shard) for shard in places.values()})
    if not shards or not all(re.fullmatch(r"\w[\w.-]*\.safetensors", shard) for shard in shards):
        raise refusal(f"{_INDEX} of {name} does not list safetensors files", "name another model")
    return shards


def _sha256(name: str, folder: Path, shard: str) -> str:
    """The hub knows a large file by its SHA-256, and so does the cache. Any other is read."""
    file, hub = folder / shard, library("huggingface_hub")
    if file.exists():
        known = file.readlink().name if file.is_symlink() else ""
    else:
        with _explained(name, folder.name):
            url = hub.hf_hub_url(name, shard, revision=folder.name)
            known = hub.get_hf_file_metadata(url, timeout=_SECONDS_TO_ANSWER).etag or ""
    if _SHA256.fullmatch(known):
        return known
    with _fetch(name, shard, folder.name).open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _parsed(name: str, file: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(document := json.loads(file.read_bytes()), dict):
            return document
    raise refusal(f"{file.name} of {name} is not a JSON object", "name another model or revision")


def _fetch(name: str, file: str, revision: str) -> Path:
    with _explained(name, revision):
        return Path(library("huggingface_hub").hf_hub_download(name, file, revision=revision))


class _OutOfReach(InvalidInput):
    """The hub has said neither yes nor no."""


@contextlib.contextmanager
def _explained(name: str, revision: str) -> Iterator[None]:
    errors = library("huggingface_hub.errors")
    try:
        yield
    except errors.GatedRepoError:
        fix = "accept its terms on the hub, and set HF_TOKEN on the service and on every node"
        raise refusal(f"{name} is gated", fix) from None
    except errors.RevisionNotFoundError:
        fix = "name one of its branches, tags or commits"
        raise refusal(f"{name} has no revision {revision}", fix, "revision") from None
    except (OSError, errors.HTTPError, errors.HFValidationError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            at = "" if revision == "main" else f" at {revision}"
            fix = "check its name on the hub, or set HF_TOKEN if it is private"
            raise refusal(f"the hub does not offer {name}{at}", fix) from None
        why = str(error).partition("\n")[0] or type(error).__name__
        cause = f"{name} is not in this machine's cache, and cannot be fetched ({why})"
        fix = f"connect it to the hub, or run `hf download {name}` elsewhere and copy the cache"
        raise _OutOfReach(*refusal(cause, fix).problems) from None
