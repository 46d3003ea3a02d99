"""How the data's power falls with frequency."""

import math

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.gupa._shared import (
    GupaAnalyser,
    data_power,
    frequencies_of,
    lacks_images,
    log_slope,
    ring_means,
)
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Metric
from cltheory_core.part import register


@register
class PowerSpectrum(GupaAnalyser):
    """The power spectrum g(k) of the clean held-out images, on the grey axis.

    It does not depend on the network. No window is applied, so g includes the jump between an
    image's opposite edges, as a Fourier feature does.
    """

    name = "power_spectrum"
    metrics = (
        Metric(
            "power_exponent",
            "The exponent a in g(k) ~ |k|^-a, fitted up to half a cycle per pixel with each "
            "octave weighted alike. White noise has 0.",
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        return lacks_images(config) or super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial()
        power = data_power(subject, self.samples)
        frequencies = frequencies_of(power)
        fitted = (frequencies > 0) & (frequencies <= 0.5)
        if not (power[fitted] > 0).all():
            raise Unmeasurable("the images have no power at some frequency")
        slope, level = log_slope(frequencies[fitted], power[fitted], frequencies[fitted] ** -2)
        radii, means = ring_means(power)
        chart = Chart(
            title="The data's power spectrum",
            x_label="cycles per pixel",
            y_label="power",
            style="points",
            logarithmic=True,
            of_data=True,
            x=rounded(radii),
            y=rounded(means),
            expected=rounded(math.exp(level) * radii**slope),
            expected_label=f"exponent {slope:.2f}",
        )
        return Findings({"power_exponent": -slope}, charts=[chart])
