"""Tiny pretrained models, in a cache of the hub's layout or behind a hub on loopback."""

import contextlib
import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import safetensors.torch
import torch

WEIGHTS = "model.safetensors"
MEAN, SD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


def _shaken(model, seed):
    """Statistics and scales that are unlike those of any new network."""
    generator = torch.Generator().manual_seed(seed)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor += 0.3 * torch.rand(tensor.shape, generator=generator)
    return model.eval()


def timm_model(seed=0, architecture="resnet10t", side=16, **arguments):
    """The model, and the files of its repository."""
    import timm

    arguments = arguments or {"channels": [4, 4, 8, 8], "stem_width": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = _shaken(timm.create_model(architecture, num_classes=5, **arguments), seed)
    kept = {key: model.pretrained_cfg[key] for key in ("first_conv", "classifier")}
    data = {"input_size": [3, side, side], "crop_pct": 0.84, "interpolation": "bicubic"}
    data |= {"mean": MEAN, "std": SD, "fixed_input_size": "img_size" in arguments}
    config = {"architecture": architecture, "num_classes": 5, "model_args": arguments}
    return model, _files(model, config=config | {"pretrained_cfg": kept | data})


def transformers_model(kind, processor, seed=0, **settings):
    """`kind` names a class of model, and `processor` is its preprocessor_config.json."""
    import transformers

    kind = getattr(transformers, kind)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = _shaken(kind(kind.config_class(**settings)), seed)
    processor = {"image_mean": MEAN, "image_std": SD} | processor
    config = json.loads(model.config.to_json_string())
    return model, _files(model, config=config, preprocessor_config=processor)


def _files(model, **documents):
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    files = {f"{name}.json": json.dumps(one).encode() for name, one in documents.items()}
    return files | {WEIGHTS: safetensors.torch.save(tensors)}


def commit_of(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


def put_in_cache(name, files):
    """As if they had been downloaded from the main branch."""
    folder = Path(os.environ["HF_HUB_CACHE"], f"models--{name.replace('/', '--')}")
    commit = commit_of(files)
    for inner in (f"snapshots/{commit}", "refs"):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        (folder / "snapshots" / commit / file).write_bytes(content)
    (folder / "refs" / "main").write_text(commit)


class Hub:
    """The routes that a download needs. `requests` lists what it was asked."""

    def __init__(self):
        self.commits, self.requests = {}, []

    def push(self, name, files):
        commit = commit_of(files)
        self.commits[name, commit] = self.commits[name, "main"] = files
        return commit

    def answer(self, path):
        """The status, headers and body."""
        found = re.fullmatch(r"/api/models/([^/]+/[^/]+)/revision/([^/]+)()", path)
        found = found or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        name, revision, file = found.groups() if found else ("", "", "")
        if (files := self.commits.get((name, revision))) is None:
            code = "RevisionNotFound" if (name, "main") in self.commits else "RepoNotFound"
            return 404, {"X-Error-Code": code}, b""
        commit = commit_of(files) if revision == "main" else revision
        if not file:
            listed = [{"rfilename": one} for one in files]
            info = {"id": name, "sha": commit, "siblings": listed}
            return 200, {}, json.dumps(info).encode()
        if file not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        digest = hashlib.sha1 if file.endswith(".json") else hashlib.sha256
        tag = f'"{digest(files[file]).hexdigest()}"'
        return 200, {"X-Repo-Commit": commit, "ETag": tag}, files[file]

    @contextlib.contextmanager
    def serving(self):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path = self.path.partition("?")[0]
                hub.requests.append((self.command, path))
                status, headers, body = hub.answer(path)
                self.send_response(status)
                for header in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def as_a_new_machine(monkeypatch, cache, endpoint=None):
    """A process that has looked nothing up. With no `endpoint`, it is offline."""
    from huggingface_hub import constants
    from huggingface_hub.hf_api import api

    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", endpoint is None)
    if endpoint:
        files = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(api, "endpoint", endpoint)
    forget_lookups()


def forget_lookups():
    from cltheory_core.encoders.hub.model import _outcome
    from cltheory_core.encoders.hub.repository import find

    find.cache_clear()
    _outcome.cache_clear()
