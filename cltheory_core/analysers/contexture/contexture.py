"""The spectrum that an encoder has learned, how useful its context is, and what limits it."""

import math

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.contexture._singular_functions import (
    ContextureAnalyser,
    LearnedFunctions,
    exact_context,
    learned_functions,
)
from cltheory_core.analysers.subject import Subject
from cltheory_core.charts import Chart
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.part import register
from cltheory_core.theory.contexture import usefulness


@register
class Contexture(ContextureAnalyser):
    """The singular values s of the context that the embedding has learned.

    They solve B v = s^2 C v, where C is the covariance of z and B is the cross-covariance of two
    views. The v are fitted on training pairs and scored on held-out pairs. For a finite context
    whose singular functions are known, the sums are exact and run over the training split, where
    that context is defined. A note gives the diagnosis in words.
    """

    name = "contexture"
    metrics = (
        Metric(
            "s2",
            "The learned squared singular values, best first. They are named s2:1, s2:2 and so on.",
        ),
        Metric(
            "exact_s2",
            "The context's exact squared singular values, where they are known. They are named "
            "exact_s2:1 and so on.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "s2_error",
            "The largest difference between s2 and exact_s2, among the `listed` ones.",
            goal="minimize",
            range=FROM_ZERO,
        ),
        Metric(
            "captured_spectrum",
            "The sum of the learned s^2, divided by the sum of the top d exact s^2. It is at "
            "most 1, apart from sampling error.",
            goal="maximize",
            range=FROM_ZERO,
        ),
        Metric(
            "spanned_dimensions",
            "How many principal axes of z have over 1e-8 of the largest variance.",
            range=FROM_ZERO,
        ),
        Metric(
            "redundant_dimensions",
            "d minus the number of learned functions whose s^2 is over 0.01, and over three "
            "standard errors.",
            range=FROM_ZERO,
        ),
        Metric(
            "tau",
            "The context's usefulness, from its exact spectrum: the minimum over k of 1/(1 - "
            "s_(k+1)^2) + beta (s_1^2 + ... + s_k^2)/(s_1^2 + ... + s_d0^2). Lower is better.",
        ),
        Metric("tau_dimension", "The smallest k that attains the minimum in tau."),
        Metric(
            "tau_estimate",
            "tau from the learned spectrum, which ends at d. It nears tau only for a trained "
            "encoder whose d covers d0, or the whole spectrum. The untrained control's value is "
            "often lower, and says nothing about the context.",
        ),
    )

    listed: int = Field(4, ge=1, le=512)
    """How many of the largest s^2 to store as metrics. The figure has them all."""
    beta: float = Field(1.0, ge=0)
    """The weight of tau's second term."""
    d0: int = Field(512, ge=2, le=4096)
    """The maximum number of singular values that tau counts."""

    def measure(self, subject: Subject) -> Findings:
        learned, d = learned_functions(subject, self.samples), subject.config.training.d
        s2 = torch.cat([learned.s2, learned.s2.new_zeros(d - len(learned.s2))])
        exact = context.s2 if (context := exact_context(subject)) else None
        findings = Findings(self._listed("s2", s2))
        findings.values["spanned_dimensions"] = len(learned.s2)
        findings.values["redundant_dimensions"] = d - useful_count(learned)
        self._add_tau(findings, "tau_estimate", s2.sort(descending=True).values.clamp(0, 1))
        if d <= self.d0 and "tau_estimate" in findings.values:
            findings.notes.append(
                f"tau_estimate sees only the {d} learned singular values, where tau takes "
                f"{self.d0 + 1}: compare it only at equal d"
            )
        if exact is not None:
            findings.values |= self._listed("exact_s2", exact[:d])
            findings.values["s2_error"] = float((s2 - exact[:d])[: self.listed].abs().max())
            if (total := exact[:d].sum()) > 1e-6:
                findings.values["captured_spectrum"] = float(s2.sum() / total)
            if best := self._add_tau(findings, "tau", exact):
                findings.values["tau_dimension"] = best
        words = diagnose(learned, d, exact)
        findings.notes.append(f"contexture: {words}")
        findings.charts.append(_chart(s2, exact, words))
        return findings

    def _listed(self, name: str, s2: Tensor) -> dict[str, float]:
        return {f"{name}:{rank}": float(v) for rank, v in enumerate(s2[: self.listed], start=1)}

    def _add_tau(self, findings: Findings, name: str, s2: Tensor) -> int:
        tau, best = usefulness(s2, self.beta, self.d0)
        if math.isinf(tau):
            findings.notes.append(f"{name} is infinite: each s^2 that it reads is 1, or is 0")
            return 0
        findings.values[name] = tau
        return best


def _chart(s2: Tensor, exact: Tensor | None, words: str) -> Chart:
    return Chart(
        title="The context's spectrum",
        x_label="rank",
        y_label="squared singular value",
        style="points",
        x=rounded(torch.arange(1, len(s2) + 1)),
        y=rounded(s2),
        expected=None if exact is None else rounded(exact[: len(s2)]),
        expected_label="exact",
        caption=words,
    )


_USEFUL, _STANDARD_ERRORS = 0.01, 3
_COLLAPSED, _STRONG, _REACHED = 0.25, 0.5, 0.95


def useful_count(learned: LearnedFunctions) -> int:
    """The functions on which two views agree by more than chance."""
    return int((learned.s2 > (_STANDARD_ERRORS * learned.errors).clamp(min=_USEFUL)).sum())


def diagnose(learned: LearnedFunctions, d: int, exact: Tensor | None) -> str:
    """`exact` is the context's own s^2, where they are known. The words hold no noisy figure."""
    offered = d if exact is None else int((exact[:d] > _USEFUL).sum())
    if not (spanned := len(learned.s2)):
        return "Collapsed: the embedding is a constant."
    if spanned <= _COLLAPSED * offered:
        return f"Collapsed: the embedding spans only {spanned} of its {d} dimensions."
    useful, findings = useful_count(learned), []
    if exact is not None and learned.s2.sum() < _REACHED * exact[:d].sum():
        findings.append("Top functions are missed: train for longer, or widen the encoder.")
    if useful < d:
        limit = f", and the context offers only {offered}" if offered < d else ""
        idle = f"{d - useful} of the {d} dimensions repeat others, or hold only noise"
        findings.append(f"Redundant: {idle}{limit}.")
    if exact is None:
        if useful == d and learned.s2.min() > _STRONG * learned.s2.max():
            findings.append("d is probably too small: all are over half as strong as the best.")
        findings = findings or ["Every dimension is used."]
        return " ".join([*findings, "With no exact spectrum, missed functions cannot be seen."])
    if len(exact) > d and exact[d] > max(_USEFUL, _STRONG * float(exact[0])):
        findings.append("d is too small: the next function is over half as strong as the best.")
    return " ".join(findings) or "Sound: every dimension is used, and what is left out is weak."
