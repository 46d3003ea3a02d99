"""How good a learned density is: its mass, its likelihood and its parameters."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Analysis, Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.nce._fit import DensityFit, LogDensity, log_mass
from cltheory_core.analysers.subject import Subject, TrialSubject
from cltheory_core.charts import Chart, Picture
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Law, Metric
from cltheory_core.notes import Note, withheld
from cltheory_core.objectives.nce.noise import Box
from cltheory_core.objectives.nce.objective import Nce
from cltheory_core.part import register
from cltheory_core.streams import stream_seed
from cltheory_core.theory.nce import Energy

CONVERGED = 0.05
TO_CONVERGE = "raise steps or, for ica, nce.starts, or change learning_rate"
_MOST_ERROR, _MOST_MISSED, _WIDEST = 0.01, 0.01, 32


@register
class Density(Analyser):
    """Compares an `nce` trial's density with the true density and the maximum-likelihood fit.

    The normalising constant Z is exact for a linear energy. For a neural energy it comes from
    quadrature in one or two dimensions, and from importance sampling in more. It is withheld if its
    error is over 1%.
    """

    name = "density"
    suits_densities = True
    metrics = (
        Metric(
            "parameter_mse",
            "The total squared error of the parameters: c, and either the precision matrix's "
            "upper triangle or B (up to the order and signs of its rows). Given only if the "
            "model family contains the true distribution.",
            Law("the error falls as 1/N", {"N": -1}, given_by="expected_parameter_mse"),
            headline=True,
            range=FROM_ZERO,
        ),
        Metric(
            "expected_parameter_mse",
            "The asymptotic value of parameter_mse at this N and with this noise. Given up to d "
            "= 32.",
            range=FROM_ZERO,
        ),
        Metric(
            "mle_parameter_mse",
            "The parameter_mse of maximum likelihood, on the same N samples.",
            range=FROM_ZERO,
        ),
        Metric(
            "total_mass",
            "The integral of exp(-E - c), which should be 1.",
            headline=True,
            range=FROM_ZERO,
        ),
        Metric("log_z_error", "|c - log Z|, for the learned energy's own Z.", range=FROM_ZERO),
        Metric(
            "log_likelihood",
            "Mean of -E - log Z on held-out samples, in nats and in the data's units. It uses Z, "
            "and not c, so that excess mass gains nothing.",
            Law(
                "the log-likelihood of the true density, where it is known",
                given_by="true_log_likelihood",
            ),
            headline=True,
            goal="maximize",
            scale_set_by=("d", "dataset"),
        ),
        Metric(
            "true_log_likelihood", "The log_likelihood of the true density, on the same samples."
        ),
        Metric(
            "mle_log_likelihood",
            "The log_likelihood of a linear energy fitted by maximum likelihood. Like nce, it "
            "is given the mean.",
        ),
        Metric(
            "missed_support",
            "Fraction of held-out samples where the noise density is lower than at every noise "
            "sample. For uniform noise, these are the samples outside its box.",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
        Metric(
            "distance_to_optimum",
            "How far training stopped from the optimum, for a linear energy up to d = 32. It is "
            "the squared size of the remaining Gauss-Newton step in units of the sampling "
            "error, or the gain from switching to the maximum-likelihood parameters if that is "
            "larger. Above 0.05, the trial has not converged.",
            range=FROM_ZERO,
        ),
    )

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(isinstance(config.objective, Nce) for config in configs)

    def lacks(self, config: TrialConfig) -> str | None:
        return super().lacks(config) if isinstance(config.objective, Nce) else "the nce objective"

    def report(self, subject: TrialSubject, step: int) -> Analysis:
        analysis = super().report(subject, step)
        left = (m.value for m in analysis.measurements if m.metric == "distance_to_optimum")
        if 0 < step == subject.config.training.steps and next(left, 0) > CONVERGED:
            text = f"step {step}: nce has not converged: {TO_CONVERGE}"
            analysis.notes.append(Note(text=text, analyser=self.name))
        return analysis

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("the network")
        fit = subject.for_all_blocks("density", lambda: DensityFit(subject))
        chunks = subject.chunks(subject.scored, self.samples, views=0)
        held_out = torch.cat([x.cpu() for x, _ in chunks]).double()
        true = fit.law.log_density if fit.law else None
        findings = Findings(charts=density_charts(fit.log_model, true, held_out))
        if true:
            findings.values["true_log_likelihood"] = float(true(held_out).mean())
        _mass(fit, held_out, stream_seed(subject.config.seed, "analysis"), findings)
        _support(fit, held_out, findings)
        if fit.energy:
            _parameters(fit, fit.energy, held_out, findings)
        return findings


def _mass(fit: DensityFit, held_out: Tensor, seed: int, findings: Findings) -> None:
    if fit.energy:
        excess, error = float(fit.energy.log_z(fit.matrix) - fit.c), 0.0
    else:
        excess, error = log_mass(fit.log_model, fit.data, seed)
    if not error <= _MOST_ERROR:
        reason = f"the integral is uncertain by over {_MOST_ERROR:.0%}"
        findings.notes.append(withheld(reason, "total_mass", "log_z_error", "log_likelihood"))
        return
    findings.values |= {
        "total_mass": math.exp(excess) if excess < 700 else math.inf,
        "log_z_error": abs(excess),
        "log_likelihood": float(fit.log_model(held_out).mean()) - excess,
    }


def _support(fit: DensityFit, held_out: Tensor, findings: Findings) -> None:
    noise = fit.noise_law.log_density(fit.points[len(fit.data) :])
    missed = float((fit.noise_law.log_density(held_out) < noise.min()).double().mean())
    findings.values["missed_support"] = missed
    # Where noise is thin but not absent, a linear energy's own form carries it across.
    exposed = isinstance(fit.noise_law, Box) or not fit.energy
    if exposed and missed > max(_MOST_MISSED, 5 / len(noise)):  # Perfect noise misses 1 / that.
        findings.notes.append(
            f"the noise misses over {_MOST_MISSED:.0%} of the data's support, where nothing holds "
            "the model down: raise nce.noise_scale, or use a mixture"
        )


def _parameters(fit: DensityFit, energy: Energy, held_out: Tensor, findings: Findings) -> None:
    values, best = findings.values, energy.most_likely(fit.data - fit.centre)
    values["mle_log_likelihood"] = float(energy.log_density(best, held_out - fit.centre).mean())
    if narrow := len(best) <= _WIDEST:
        values["distance_to_optimum"] = fit.distance_to_optimum(energy, best)
    if (truth := fit.truth) is None:
        return
    true, learned, most_likely = (
        energy.parameters(matrix, c, like=truth)
        for matrix, c in (
            (truth, energy.log_z(truth)),
            (fit.matrix, fit.c),
            (best, energy.log_z(best)),
        )
    )
    values["parameter_mse"] = float((learned - true).square().sum())
    values["mle_parameter_mse"] = float((most_likely - true).square().sum())
    if narrow:
        values["expected_parameter_mse"] = fit.expected_error(energy, truth)
    if narrow and len(true) > 2 and learned.isfinite().all():
        order = true.argsort()
        chart = Chart(
            title="Parameters, c among them",
            x_label="true",
            y_label="learned",
            style="points",
            x=rounded(true[order]),
            y=rounded(learned[order]),
            expected=rounded(true[order]),
            expected_label="exact",
        )
        findings.charts.append(chart)


_CELLS = {1: 200, 2: 96}
_MARGIN = 0.15


def density_charts(learned: LogDensity, true: LogDensity | None, held_out: Tensor) -> list[Chart]:
    """As the model gives it, with no rescaling. Without `true`, a histogram stands for it."""
    if (d := held_out.shape[1]) not in _CELLS:
        return []
    low, high = held_out[: 1 << 20].quantile(held_out.new_tensor([0.001, 0.999]), dim=0)
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    if not (high > low).all():
        return []
    cells = _CELLS[d] if true else min(_CELLS[d], max(8, round(2 * len(held_out) ** (1 / (d + 1)))))
    edges = [torch.linspace(a, b, cells + 1).double() for a, b in zip(low, high, strict=True)]
    axes = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    grid = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).view(-1, d)
    if true:
        name, target = "true", true(grid).exp()
    else:
        counts = torch.histogramdd(held_out, edges).hist.flatten()
        name, target = "held-out", counts / len(held_out) / ((high - low) / cells).prod()
    if not (model := learned(grid).exp()).isfinite().all():
        return []
    if d == 2:
        reference = _map(target, axes, f"The {name} density")
        return [
            reference.model_copy(update={"of_data": True}),
            _map(model, axes, "Learned density"),
        ]
    return [
        Chart(
            title="Learned density",
            x_label="x",
            y_label="density",
            style="line",
            x=axes[0].tolist(),
            y=rounded(model),
            expected=rounded(target),
            expected_label=name,
        )
    ]


def _map(density: Tensor, axes: list[Tensor], title: str) -> Chart:
    peak = float(density.max()) or 1.0
    picture = Picture.of(density.view(len(axes[0]), -1).T[..., None] / peak)
    chart = picture.chart(title, axes[0].tolist(), axes[1].tolist())
    return chart.model_copy(update={"peak": peak, "x_label": "x1", "y_label": "x2"})
