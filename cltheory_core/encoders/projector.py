"""A trial's network: its encoder, with the projector that the trial asks for."""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch import nn

from cltheory_core.encoders.base import Encoder, Network, Towers
from cltheory_core.encoders.deep_linear import orthogonal_layer
from cltheory_core.encoders.solved import SOLVERS, SolvedEncoder, SolvedHead
from cltheory_core.training_options import Training


def batch_norm_mlp(*widths: int) -> nn.Sequential:
    """Linear layers between these widths, with BatchNorm and ReLU after all but the last."""
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers.append(nn.Linear(inputs, outputs, bias=False))
        layers.append(nn.BatchNorm1d(outputs)).append(nn.ReLU())
    return layers.append(nn.Linear(widths[-2], widths[-1]))


def build_network(
    encoder: Encoder, shape: tuple[int, ...], training: Training, widths: Sequence[int] = ()
) -> Network:
    """Drawn from torch's global stream. The backbone's draws do not depend on the projector.

    With the `widths` of paired data, it has a tower for each side.
    """
    if widths:
        first, second = (build_network(encoder, (width,), training) for width in widths)
        return Towers(first, second, (training.N,) * 2 if encoder.has_free_vectors else widths)
    shape = (training.N,) if encoder.has_free_vectors else shape
    network = encoder.build(shape, training.d)
    if training.projector == "none":
        network.projector = nn.Identity()
    elif training.projector in SOLVERS:
        network.projector = SolvedHead(feature_count(encoder, shape, training.d), training.d)
    elif training.projector == "orthogonal":
        head = orthogonal_layer(feature_count(encoder, shape, training.d), training.d)
        network.projector = head.requires_grad_(False)
    elif training.projector != "own":
        hidden = [training.projector_width] * training.projector_depth
        network.projector = batch_norm_mlp(
            feature_count(encoder, shape, training.d),
            *(hidden if training.projector == "mlp" else []),
            training.d,
        )
    return network


def has_batch_norm(encoder: type[Encoder], projector: str) -> bool:
    """A plug-in may have it, whatever it inherits."""
    return bool(encoder.provider) or encoder.may_have_batch_norm or projector == "mlp"


def solver(encoder: Encoder, training: Training) -> str | None:
    """The method by which the network's last layer is solved, if it is not trained."""
    if isinstance(encoder, SolvedEncoder):
        return encoder.name
    return training.projector if training.projector in SOLVERS else None


def head_input_count(encoder: Encoder, shape: tuple[int, ...], d: int) -> int:
    """The width of the features that `head_input` gives."""
    if isinstance(encoder, SolvedEncoder):
        return encoder.widest_embedding(shape)
    return feature_count(encoder, shape, d)


def widest_embedding(encoder: Encoder, shape: tuple[int, ...], training: Training) -> int:
    """The most dimensions that the embedding can span, whatever d is."""
    if training.projector == "own":
        return encoder.widest_embedding(shape)
    if training.projector == "mlp":
        return training.projector_width
    return feature_count(encoder, shape, training.d)


@functools.lru_cache(maxsize=1024)
def feature_count(encoder: Encoder, shape: tuple[int, ...], d: int) -> int:
    """The width of what the projector gets. The meta device allocates and draws nothing."""
    with torch.device("meta"):
        return encoder.build(shape, d).eval().features(torch.empty(1, *shape)).shape[1]
