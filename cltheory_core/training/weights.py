"""A trial's stored weights: one safetensors file, which says what network it holds."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from cltheory_core.config import TrialConfig
from cltheory_core.configuration.resolve import architecture
from cltheory_core.data.base import Moments
from cltheory_core.encoders.base import Network, Standardise
from cltheory_core.encoders.projector import build_network
from cltheory_core.objectives.base import Learner
from cltheory_core.problems import InvalidInput, Problem

_KEY, _PREFIX = "cltheory", "network."


def weights_file(config: TrialConfig, learner: Learner) -> bytes:
    """The network, and the objective's own heads."""
    weights = {name: t.to("cpu", copy=True) for name, t in learner.state_dict().items()}
    data = config.dataset.info
    description = {"parameters": config.parameters, "shape": data.shape, "widths": data.widths}
    return safetensors.torch.save(weights, metadata={_KEY: json.dumps(description)})


def load_network(
    file: str | PathLike[str] | bytes,
    *,
    parameters: Mapping[str, Any] | None = None,
    shape: Sequence[int] | None = None,
) -> Network:
    """A trial's trained network from its `weights.safetensors`, on the CPU in evaluation mode.

    It maps raw inputs to embeddings, and its `features` method to what the projector gets. That of
    paired data holds two such networks, `first` and `second`. A file from before version 0.5 needs
    the trial's `parameters`, and the `shape` of one sample.
    """
    weights, description = _read(file if isinstance(file, bytes) else Path(file).read_bytes())
    parameters, shape = description.get("parameters", parameters), description.get("shape", shape)
    if parameters is None or shape is None:
        cause = "does not say what network it holds"
        raise InvalidInput(Problem("file", cause, "give its trial's parameters and input shape"))
    encoder, training = architecture(parameters)
    with torch.random.fork_rng(devices=[]):
        network = build_network(encoder, tuple(shape), training, description.get("widths", ()))
    own = {name.removeprefix(_PREFIX): t for name, t in weights.items() if name.startswith(_PREFIX)}
    for place, tower in [*network.named_modules()]:
        if (mean := own.get(f"{place}.standardise.mean".lstrip("."))) is not None:
            tower.standardise = Standardise(Moments(mean, mean))  # Its buffers are loaded below.
    try:
        network.load_state_dict(own)
    except RuntimeError as error:
        cause = f"is not of this network ({str(error).splitlines()[-1].strip()})"
        raise InvalidInput(Problem("file", cause, "check the parameters and the shape")) from None
    return network.eval()


def _read(content: bytes) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        weights = safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        cause = f"is not a whole safetensors file ({error})"
        raise InvalidInput(Problem("file", cause, "fetch weights.safetensors again")) from None
    # The library reads metadata from paths only. The header is JSON, after 8 bytes of its length.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return weights, json.loads(header.get("__metadata__", {}).get(_KEY, "{}"))
