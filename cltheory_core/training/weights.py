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
from cltheory_core.problems import refusal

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
    """Load a trial's trained network from its `weights.safetensors`.

    Args:
        file: The file's path or its bytes.
        parameters: The trial's parameters. Only a file from before version 0.5 needs them.
        shape: The shape of one sample. Only a file from before version 0.5 needs it.

    Returns:
        The network, on the CPU and in evaluation mode. Calling it maps raw inputs to embeddings,
            and its `features` method gives the input of the projector. For paired data it holds two
            such networks, `first` and `second`.

    Raises:
        InvalidInput: If the file is damaged, does not say which network it holds, or does not match
            `parameters` and `shape`.
        OSError: If the file cannot be read.

    Example:
        A service gives the file through `Client.artifact`. Here it comes from a bundle.

        >>> import tempfile, zipfile, torch, cltheory
        >>> spec = {"parameters": {"encoder": "linear", "d": 4, "steps": 5}, "analysers": []}
        >>> study = cltheory.run(spec, progress=False)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with zipfile.ZipFile(study.bundle(f"{folder}/sweep.zip", weights=True)) as bundle:
        ...         names = [name for name in bundle.namelist() if name.endswith(".safetensors")]
        ...         network = cltheory.load_network(bundle.read(names[0]))
        >>> network(torch.zeros(10, 256)).shape
        torch.Size([10, 4])
    """
    weights, description = _read(file if isinstance(file, bytes) else Path(file).read_bytes())
    parameters, shape = description.get("parameters", parameters), description.get("shape", shape)
    if parameters is None or shape is None:
        cause = "does not say what network it holds"
        raise refusal("file", cause, "give its trial's parameters and input shape")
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
        raise refusal("file", cause, "check the parameters and the shape") from None
    return network.eval()


def _read(content: bytes) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        weights = safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        cause = f"is not a whole safetensors file ({error})"
        raise refusal("file", cause, "fetch weights.safetensors again") from None
    # The library reads metadata from paths only. The header is JSON, after 8 bytes of its length.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return weights, json.loads(header.get("__metadata__", {}).get(_KEY, "{}"))
