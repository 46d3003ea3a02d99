"""What a one-layer CNN's filters have become, and the sinusoid that fits each best."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.charts import Chart, Picture
from cltheory_core.config import TrialConfig
from cltheory_core.encoders.base import Standardise
from cltheory_core.encoders.one_layer_cnn import OneLayerCnn
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Law, Metric
from cltheory_core.part import register
from cltheory_core.theory.gupa import COLOUR_AXES, on_colour_axes

_MOST_DRAWN = 64


@register
class Filters(Analyser):
    """How sinusoidal each of a one-layer CNN's filters is, its frequency, and its colour.

    It reads the weights, as they act on the raw pixels, so `samples` has no effect. Colours are on
    the axes (1, 1, 1), (1, 0, -1) and (1, -2, 1), which are close to the principal colour axes of
    photographs.
    """

    name = "filters"
    metrics = (
        Metric(
            "sinusoid_r2",
            "The median, over filters, of the fraction of a filter's energy that one sinusoid "
            "of one colour explains.",
            Law("its null: filters of white noise", given_by="null_sinusoid_r2"),
            layer="features",
            headline=True,
            range=ZERO_TO_ONE,
        ),
        Metric(
            "null_sinusoid_r2",
            "sinusoid_r2 of white-noise filters of the same size.",
            layer="features",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "filter_frequency",
            "The median, over filters, of the best-fitting sinusoid's frequency |k|, in cycles "
            "per pixel.",
            layer="features",
            range=FROM_ZERO,
        ),
        Metric(
            "colour_purity",
            "The median, over filters, of the fraction of a filter's energy on its strongest "
            "colour axis. White noise has a little over 1/3.",
            layer="features",
            range=ZERO_TO_ONE,
        ),
        *(
            Metric(
                f"{axis}_filters",
                f"Fraction of the filters with over half of their energy on the {axis} axis.",
                layer="features",
            )
            for axis in COLOUR_AXES
        ),
    )

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(isinstance(config.encoder, OneLayerCnn) for config in configs)

    def lacks(self, config: TrialConfig) -> str | None:
        return None if isinstance(config.encoder, OneLayerCnn) else "the one_layer_cnn encoder"

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("the network")
        bank = _on_raw_pixels(subject.network)
        if not (alive := bank.flatten(1).any(dim=1)).any():
            raise Unmeasurable("every filter is zero")
        r2, frequencies = best_sinusoids(bank := bank[alive])
        radii = frequencies.norm(dim=1)
        findings = Findings(charts=[_scatter(radii, r2), _mosaic(bank[radii.argsort()])])
        findings.values = {
            "sinusoid_r2": float(r2.quantile(0.5)),
            "null_sinusoid_r2": null_r2(bank.shape[1], bank.shape[2]),
            "filter_frequency": float(radii.quantile(0.5)),
        }
        if bank.shape[1] == 3:
            energies = on_colour_axes(bank).square().sum(dim=(2, 3))
            shares = energies / energies.sum(dim=1, keepdim=True)
            findings.values["colour_purity"] = float(shares.amax(dim=1).quantile(0.5))
            for axis, share in zip(COLOUR_AXES, shares.T, strict=True):
                findings.values[f"{axis}_filters"] = float((share > 0.5).double().mean())
        if not alive.all():
            findings.notes.append(f"{int((~alive).sum())} filters are zero, and are left out")
        return findings


def _on_raw_pixels(network: nn.Module) -> Tensor:
    layers = list(network.modules())
    bank = next(layer for layer in layers if isinstance(layer, nn.Conv2d)).weight.detach()
    for scale in (layer.scale for layer in layers if isinstance(layer, Standardise)):
        bank = bank * scale
    return bank.double().cpu()


def _scatter(radii: Tensor, r2: Tensor) -> Chart:
    order = radii.argsort()
    return Chart(
        title="Each filter's best sinusoid",
        x_label="cycles per pixel",
        y_label="share of the energy explained",
        style="points",
        x=rounded(radii[order]),
        y=rounded(r2[order]),
    )


def _mosaic(bank: Tensor) -> Chart:
    """Each filter at its own contrast about a middle grey, with white between them."""
    shown = bank[torch.linspace(0, len(bank) - 1, min(len(bank), _MOST_DRAWN)).round().long()]
    tiles = 0.5 + shown / (2 * shown.abs().amax(dim=(1, 2, 3), keepdim=True))
    columns = math.ceil(math.sqrt(1.5 * len(tiles)))
    tiles = nn.functional.pad(tiles, (0, 1, 0, 1, 0, 0, 0, -len(tiles) % columns), value=1)
    pixels = tiles.unflatten(0, (-1, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    return Picture.of(pixels[:-1, :-1]).chart("The filter bank, by frequency")


_OVERSAMPLING, _STARTS, _ZOOMS, _NULL_FILTERS = 4, 3, 6, 256


def best_sinusoids(filters: Tensor) -> tuple[Tensor, Tensor]:
    """R^2 and (k_down, k_across) for each of (n, channels, size, size), on the CPU in float64.

    The model is one colour times cos(2 pi k.position + phase), with no constant beside it, and R^2
    is the share of the filter's energy that it explains. k is searched on a grid, and then refined.
    """
    size = filters.shape[-1]
    spacing = 1 / (_OVERSAMPLING * size)
    steps = torch.arange(0, 1, spacing, dtype=torch.double)
    # Off the frequencies 0 and 1/2, at which the sine vanishes.
    grid = torch.cartesian_prod(steps[: (len(steps) + 1) // 2], steps - 0.5) + spacing / 2
    around = torch.cartesian_prod(*[torch.linspace(-1, 1, 5, dtype=torch.double)] * 2)
    coarse, found = _bases(grid, size), []
    for one in filters.flatten(2):
        best = grid[_explained(one, coarse).topk(_STARTS).indices]
        for zoom in range(_ZOOMS):
            tried = best[:, None] + around * spacing / 2**zoom
            shares, places = _explained(one, _bases(tried, size)).max(dim=1)
            best = tried[torch.arange(_STARTS), places]
        found.append((shares.max(), (best[shares.argmax()] + 0.5) % 1 - 0.5))
    r2, frequencies = map(torch.stack, zip(*found, strict=True))
    return r2, frequencies


@functools.lru_cache(maxsize=16)
def null_r2(channels: int, size: int) -> float:
    """The median for filters of white noise, from a fixed stream."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(_NULL_FILTERS, channels, size, size, generator=generator)
    return float(best_sinusoids(noise.double())[0].quantile(0.5))


def _bases(frequencies: Tensor, size: int) -> Tensor:
    """The unit cosine and sine at each: (..., 2, size^2). About the centre they are orthogonal."""
    offsets = torch.arange(size, dtype=torch.double) - (size - 1) / 2
    phases = 2 * math.pi * frequencies @ torch.cartesian_prod(offsets, offsets).T
    waves = torch.stack([phases.cos(), phases.sin()], dim=-2)
    norms = waves.norm(dim=-1, keepdim=True)
    return torch.where(norms > 1e-6, waves / norms, 0)


def _explained(one: Tensor, bases: Tensor) -> Tensor:
    """The top eigenvalue of the 2 x 2 Gram matrix of the coefficients, over the energy."""
    cosines, sines = (bases @ one.T).unbind(-2)
    cc, ss, cs = cosines.square().sum(-1), sines.square().sum(-1), (cosines * sines).sum(-1)
    return ((cc + ss) / 2 + torch.hypot((cc - ss) / 2, cs)) / one.square().sum()
