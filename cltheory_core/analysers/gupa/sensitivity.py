"""How strongly the embedding answers to each frequency, beside the data's power there."""

from collections.abc import Iterator
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.gupa._shared import (
    GupaAnalyser,
    data_power,
    frequencies_of,
    lacks_images,
    log_slope,
    mean_power,
    ring_means,
)
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable
from cltheory_core.charts import Chart, Picture
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import FROM_ZERO, Metric
from cltheory_core.notes import withheld
from cltheory_core.objectives.gupa import UnitPower
from cltheory_core.part import register
from cltheory_core.streams import normal, stream
from cltheory_core.theory.gupa import distinct_frequencies, on_colour_axes, waterfill

_ROUNDING, _LEAST_RANGE, _PAIRS = 1e-12, 2, 4096
_CLEARLY_CHEAPER = 0.7


@register
class Sensitivity(GupaAnalyser):
    """The root mean square of the embedding's gradient along each Fourier mode, on the grey axis.

    It is taken at clean held-out images. A network that whitens has a sensitivity of g^-1/2, where
    g is the data's power. The band of frequencies for the fit is fixed beforehand, because a band
    chosen from the result could show that exponent in any network.
    """

    name = "sensitivity"
    metrics = (
        Metric(
            "whitening_exponent",
            "The slope of log sensitivity against log g, over the band. Whitening gives -1/2, and "
            "a flat filter gives 0, or +1/2 if it is squared.",
            headline=True,
        ),
        Metric(
            "solution_whitening_exponent",
            "The same slope as waterfilling predicts it. It is -1/2 under weak noise, and flatter "
            "where noise costs some frequencies their power. Given only in the default band.",
        ),
        Metric(
            "whitening_above_band",
            "The root mean square of sensitivity x g^1/2 above the band, divided by that within "
            "the band. Full whitening gives 1, and partial whitening gives a lower value.",
            range=FROM_ZERO,
        ),
        Metric(
            "peak_frequency",
            "The |k| of the ring in which the sensitivity is greatest, in cycles per pixel.",
            range=FROM_ZERO,
        ),
    )

    samples: int = Field(2048, ge=32, le=1 << 22)
    """Number of held-out samples to measure on. A stored data set gives at most its held-out
    split."""
    lowest: float | None = Field(None, gt=0, le=0.7)
    """Where the band starts, in cycles per pixel. With neither end given, the band is the
    frequencies that waterfilling selects, without those at its edge."""
    highest: float | None = Field(None, gt=0, le=0.7)
    """Where the band ends, in cycles per pixel."""

    @model_validator(mode="after")
    def _check_band(self) -> Self:
        if (self.lowest or 0) >= (self.highest or 1):
            raise ValueError("make lowest less than highest")
        return self

    def lacks(self, config: TrialConfig) -> str | None:
        return lacks_images(config) or super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial()
        power = data_power(subject, self.samples)
        squares = mean_power(self._gradients(subject))
        if not (squares.max() > 0 and power.min() > 0):
            raise Unmeasurable("the embedding ignores the images, or they lack some frequency")
        squares = (squares / squares.max()).clamp(min=_ROUNDING)
        frequencies, whitened = frequencies_of(power), squares * power
        band = (frequencies >= (self.lowest or 1e-9)) & (frequencies <= (self.highest or 1))
        kept, gains = band, None
        if self.lowest is None and self.highest is None:
            levels, gains = subject.for_all_blocks("water levels", lambda: _water_levels(subject))
            kept, band = levels > 0, band & (gains > 0)
        radii, rings = ring_means(squares)
        findings = Findings({"peak_frequency": float(radii[rings.argmax()])})
        if not band.any():
            empty = "the band holds no frequency, or none that waterfilling clearly prefers"
            note = withheld(empty, "whitening_exponent", "whitening_above_band")
            return Findings(findings.values, [note], [_map(squares)])
        if power[band].max() < _LEAST_RANGE * power[band].min():
            findings.notes.append(withheld("g is too flat within the band", "whitening_exponent"))
        elif (squares[band] == _ROUNDING).any():
            findings.notes.append(withheld("part of the band is ignored", "whitening_exponent"))
        else:
            slope, _ = log_slope(power[band], squares[band].sqrt())
            findings.values["whitening_exponent"] = slope
            if gains is not None:
                predicted, _ = log_slope(power[band], (gains * power)[band].sqrt())
                findings.values["solution_whitening_exponent"] = predicted
        level = whitened[band].mean()
        if (above := frequencies > frequencies[kept].max()).any():
            findings.values["whitening_above_band"] = float((whitened[above].mean() / level).sqrt())
        findings.charts = [_profile(squares / level, power), _map(squares)]
        return findings

    def _gradients(self, subject: TrialSubject) -> Iterator[Tensor]:
        """Of a random combination of z for each image. Its mean square is that of all of z."""
        generator = stream(subject.config.seed, "analysis", subject.device)
        for x, _ in subject.chunks(subject.scored, self.samples, views=0):
            with torch.enable_grad():
                z = subject.network(x := x.detach().requires_grad_())
                (gradient,) = torch.autograd.grad(z, x, normal(generator, *z.shape))
            yield gradient


def _water_levels(subject: TrialSubject) -> tuple[Tensor, Tensor]:
    """The power that the best head on |DFT|^2 gives each frequency, and its squared weight.

    They come from training pairs alone. Of equally cheap frequencies it takes the strongest, and an
    objective with no waterfilling gets d of them alike. The weight is 0 at the edge, where the
    power is under half of the greatest, or a frequency that was passed over costs about the same.
    """
    config, sums = subject.config, torch.zeros((), dtype=torch.double)
    for pairs in subject.training_pairs("train", _PAIRS):
        grey = on_colour_axes((pairs - subject.moments.mean).flatten(0, 1).double())[:, 0]
        first, second = torch.fft.fft2(grey, norm="ortho").abs().square().cpu().chunk(2)
        terms = (first + second) / 2, (first**2 + second**2) / 2, (first - second) ** 2
        sums = sums + torch.stack(terms).sum(dim=1) / _PAIRS
    power, squares, differences = sums.flatten(1)
    costs = (differences / (squares - power**2)).nan_to_num(2).round(decimals=6)
    modes = sorted(distinct_frequencies(*sums.shape[1:]), key=lambda k: (costs[k], -power[k]))
    chosen, levels = torch.tensor(modes[: config.training.d]), torch.zeros_like(power)
    levels[chosen] = 1
    if isinstance(config.objective, UnitPower):
        levels[chosen] = waterfill(costs[chosen], config.objective.temperature)
    rival = costs[modes[config.training.d]] if modes[config.training.d :] else torch.inf
    inner = (levels >= levels.max() / 2) & (costs <= _CLEARLY_CHEAPER * rival)
    both = torch.stack([levels, inner * levels / (squares - power**2)]).view(2, *sums.shape[1:])
    both = both.maximum(both.flip(1, 2).roll((1, 1), (1, 2)))  # k and -k are one feature.
    return both[0], both[1]


def _profile(squares: Tensor, power: Tensor) -> Chart:
    radii, rings = ring_means(squares)
    return Chart(
        title="Sensitivity by frequency",
        x_label="cycles per pixel",
        y_label="sensitivity, scaled to match in the band",
        style="line",
        logarithmic=True,
        x=rounded(radii),
        y=rounded(rings.sqrt()),
        expected=rounded(ring_means(1 / power)[1].sqrt()),
        expected_label="whitening: power^-1/2",
    )


def _map(squares: Tensor) -> Chart:
    down, across = (torch.fft.fftshift(torch.fft.fftfreq(side)) for side in squares.shape)
    picture = Picture.of(torch.fft.fftshift(squares.sqrt())[..., None])
    label = "cycles per pixel"
    return picture.chart("Sensitivity map", rounded(across), rounded(down), label)
