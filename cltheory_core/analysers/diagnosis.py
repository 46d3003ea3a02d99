"""What limits an encoder's grasp of its context, in plain words."""

from __future__ import annotations

from torch import Tensor

from cltheory_core.analysers.learned_functions import LearnedFunctions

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
