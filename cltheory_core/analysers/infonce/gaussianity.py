"""How Gaussian the embedding is: its thin shell, and the law of its projections."""

import contextlib
import functools
import hashlib
from collections.abc import Hashable, Iterator

import scipy
import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import histogram, quantile_chart
from cltheory_core.analysers.infonce._normality import (
    direction_figures,
    excess_kurtosis,
    joint_normality,
    norm_cv,
    normality,
    null_direction_figures,
    null_figures,
    worst_projection,
)
from cltheory_core.analysers.second_dataset import Transferable
from cltheory_core.analysers.subject import Inputs, Subject, Unmeasurable, directions, dropped_note
from cltheory_core.metrics import (
    ANY_NUMBER,
    FROM_ZERO,
    ZERO_TO_ONE,
    Goal,
    Law,
    Metric,
)
from cltheory_core.notes import withheld
from cltheory_core.part import register
from cltheory_core.streams import stream, uniform
from cltheory_core.theory.infonce import gaussian_norm_cv, sphere_excess_kurtosis

_PROJECTIONS = 8
_FIGURES: dict[str, tuple[str, Goal | None]] = {
    "anderson_mean": ("Mean Anderson-Darling statistic of the coordinates of {}.", "minimize"),
    "anderson_pass": (
        "Fraction of the coordinates of {} with an Anderson-Darling statistic < 0.752.",
        "maximize",
    ),
    "dagostino_mean": ("Mean D'Agostino-Pearson p-value of the coordinates of {}.", "maximize"),
    "dagostino_pass": (
        "Fraction of the coordinates of {} with a D'Agostino-Pearson p-value > 0.05.",
        "maximize",
    ),
    "mardia_skewness": ("Mardia's skewness b1 of k coordinates of {} jointly.", "minimize"),
    "mardia_kurtosis": (
        "Mardia's kurtosis of k coordinates of {}, as an excess: 3 (b2 / k(k + 2) - 1).",
        None,
    ),
    "mardia_pass": (
        "Fraction of the sets of k coordinates of {} that pass both of Mardia's tests, at 5% in "
        "all.",
        "maximize",
    ),
}
_WORST = (
    "{} of u along its least Gaussian direction, which is found on half of the samples and "
    "scored on the other half."
)
_NO_SHELL = "all embeddings have one length, so z is u; for these, give them before normalising"
_GAUSSIAN, _SPHERE = "a Gaussian", "the uniform sphere"


def _with_null(name: str, meaning: str, goal: Goal | None, null: str) -> tuple[Metric, Metric]:
    law = Law(f"its null: the value for {null}", given_by=f"null_{name}")
    signed, bounded = "kurtosis" in name, "pass" in name or "dagostino" in name
    limits = ANY_NUMBER if signed else ZERO_TO_ONE if bounded else FROM_ZERO
    metric = functools.partial(Metric, range=limits, tends_to_zero=signed)
    return (
        metric(name, meaning, law, goal=goal, is_pass_rate="pass" in name),
        metric(f"null_{name}", f"{name} of {null}, at the same sample size and d."),
    )


def _tested() -> Iterator[Metric]:
    for prefix, of, null in (("", "z", _GAUSSIAN), ("unit_", "u", _SPHERE)):
        for name, (meaning, goal) in _FIGURES.items():
            yield from _with_null(prefix + name, meaning.format(of), goal, null)
    for name, what in (("ks", "Kolmogorov distance"), ("anderson", "Anderson-Darling statistic")):
        yield from _with_null(f"worst_direction_{name}", _WORST.format(what), "minimize", _SPHERE)


@register
class Gaussianity(Transferable):
    """Tests whether the embedding z and its direction u = z/|z| look Gaussian.

    It tests single coordinates, small sets of coordinates, and the least Gaussian direction. Each
    value comes with its null. The nulls matter because a true Gaussian passes a test on only 95% of
    its coordinates, and because with thousands of samples the tests reject even the uniform sphere
    at d up to about 32.
    """

    name = "gaussianity"
    fits_on_training_data = False
    metrics = (
        Metric(
            "norm_cv",
            "sd|z| / mean|z|: the relative thickness of the shell.",
            Law(
                "the value for an isotropic Gaussian, whose |z| has a chi distribution",
                {"d": -0.5},
                gaussian_norm_cv,
            ),
            headline=True,
            goal="minimize",
            scale_set_by=("d",),
            range=FROM_ZERO,
        ),
        Metric("null_norm_cv", "norm_cv of an isotropic Gaussian at the same d.", range=FROM_ZERO),
        Metric(
            "excess_kurtosis",
            "Mean excess kurtosis of the coordinates of u.",
            Law("-6/(d + 2) on the uniform sphere", {"d": -1}, sphere_excess_kurtosis),
            headline=True,
            tends_to_zero=True,
        ),
        Metric(
            "null_excess_kurtosis",
            "excess_kurtosis of the uniform sphere at the same d.",
            tends_to_zero=True,
        ),
        *_tested(),
        Metric("normality_samples", "The sample size of the normality tests."),
    )

    inputs: Inputs = "augmented"
    """Embed augmented views, which the theorems are about, or clean samples."""
    projection_dim: int = Field(4, ge=1, le=16)
    """k, the number of coordinates tested jointly, in 8 random sets. It is capped at d - 1."""

    def measure(self, subject: Subject) -> Findings:
        """A seed's trials have the same control at every N, which is then tested only once."""
        z = subject.embeddings(self.samples, self.inputs)
        content = hashlib.sha256(z.numpy(force=True).tobytes()).digest(), z.shape, z.dtype, z.device
        found = _found(content, self.projection_dim, subject.config.seed, subject.normalised)
        if not found:
            found.append(self._examine(z, subject))
        return Findings({**found[0].values}, [*found[0].notes], [*found[0].charts])

    def _examine(self, z: Tensor, subject: Subject) -> Findings:
        (n, d), generator = z.shape, stream(subject.config.seed, "analysis", subject.device)
        k = min(self.projection_dim, d - 1)
        chosen = uniform(generator, _PROJECTIONS, d).argsort(dim=1)[:, :k]
        findings = Findings({"normality_samples": n})

        def record(prefix: str, values: dict[str, float], nulls: dict[str, float]) -> None:
            for name, value in values.items():
                findings.values |= {prefix + name: value, f"null_{prefix}{name}": nulls[name]}

        def test(prefix: str, x: Tensor, nulls: dict[str, float]) -> None:
            record(prefix, normality(x), nulls)
            with _or_withheld(findings, f"the {prefix}mardia figures"):
                record(prefix, joint_normality(x.T.contiguous()[chosen].mT), nulls)

        if subject.normalised:
            findings.notes.append(
                withheld(_NO_SHELL, words="norm_cv and the normality tests of z are")
            )
        else:
            shell = {"norm_cv": norm_cv(z), **findings.values, "null_norm_cv": gaussian_norm_cv(d)}
            findings.values = shell
            with _or_withheld(findings, "the normality tests of z"):
                test("", _varying(z), null_figures(n, k, None))
                _chart(findings, z)
        with _or_withheld(findings, "excess_kurtosis and the normality tests of u"):
            u = _varying(directions(z))
            findings.values["excess_kurtosis"] = excess_kurtosis(u)
            findings.values["null_excess_kurtosis"] = sphere_excess_kurtosis(d)
            findings.notes += dropped_note(n, len(u))
            test("unit_", u, null_figures(len(u), k, d))
            worst = _varying(self._along_the_worst(subject, generator))
            record("", direction_figures(worst), null_direction_figures(len(worst), d))
            findings.charts.append(quantile_chart(worst[:, 0], "QQ plot of u's worst direction"))
        return findings

    def _along_the_worst(self, subject: Subject, generator: torch.Generator) -> Tensor:
        """A replicate keeps the direction and the halves, lest it measure the search itself."""

        def search() -> Tensor:
            z = subject.whole.embeddings(self.samples, self.inputs)
            scored = worst_projection(directions(z), generator)
            by_sample = z.new_full((len(z), 1), torch.nan)
            by_sample[z.any(dim=1).nonzero()[-len(scored) :, 0]] = scored
            return by_sample

        found = subject.for_all_blocks((self, subject.scored), search)
        found = subject.kept(found, subject.scored, self.samples)
        return found[~found[:, 0].isnan()]


@functools.lru_cache(maxsize=512)
def _found(*key: Hashable) -> list[Findings]:
    """A place for the findings. Caching `_examine` itself would keep each embedding alive."""
    return []


def _chart(findings: Findings, z: Tensor) -> None:
    norms, chi = z.double().norm(dim=-1), scipy.stats.chi(z.shape[1])
    gaussian = ("Gaussian", lambda relative: chi.cdf(relative * chi.mean()))
    findings.charts += [
        histogram(norms / norms.mean(), "Norm histogram", "|z| / mean |z|", gaussian),
        quantile_chart(z[:, 0], "QQ plot of z's first coordinate"),
    ]


@contextlib.contextmanager
def _or_withheld(findings: Findings, what: str) -> Iterator[None]:
    try:
        yield
    except Unmeasurable as reason:
        findings.notes.append(withheld(reason, words=f"{what} are"))


def _varying(x: Tensor) -> Tensor:
    squares = (x - x.double().mean(dim=0)).square_()  # Three times as fast as `std`.
    if not ((squares.sum(dim=0) / (len(x) - 1)).sqrt() > 1e-5 * x.abs().amax(dim=0)).all():
        raise Unmeasurable("a coordinate of the embedding is constant, to rounding")
    return x
