"""Cosines between sorted spectra, each beside that of random matrices."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.eigenvalues import gaussian_spectra
from cltheory_core.analysers.layers._held_out_loss import HeldOutLoss
from cltheory_core.analysers.layers._moments import LayerAnalyser, LayerMoments
from cltheory_core.analysers.layers._shared import layer_chart, with_means
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Law, Metric
from cltheory_core.notes import Note, withheld
from cltheory_core.objectives.base import classifier_of
from cltheory_core.part import register
from cltheory_core.theory.layers import spectral_cosine

_WORDS = {"h": "H", "z": "Z", "g": "G", "hessian": "Hessian", "fisher": "Fisher"}
_PAIRS = {f"cosine_{a}_{b}": (a, b) for a, b in itertools.combinations(_WORDS, 2)}
_LARGEST_NULL = 2048  # The top of a larger random spectrum is only flatter.
Product: TypeAlias = Callable[[HeldOutLoss, Sequence[Tensor], Tensor], Tensor]
_TOLERANCE, _MOST_RESTARTS = 1e-3, 50


class Spectrum(NamedTuple):
    values: Tensor
    shape: tuple[int, int]
    """Of the Gaussian matrix X whose X'X is its baseline."""


def cosines(spectra: dict[str, Spectrum]) -> dict[str, float]:
    def random(kind: str) -> Tensor:
        (values, shape), seed = spectra[kind], 1 + [*_WORDS].index(kind)
        drawn = gaussian_spectra(max(shape), min(*shape, max(_LARGEST_NULL, len(values))), seed)[0]
        top = torch.from_numpy(drawn[: len(values)].copy())
        return torch.cat([top, top.new_zeros(len(values) - len(top))])

    values: dict[str, float] = {}
    for name, (a, b) in _PAIRS.items():
        if a in spectra and b in spectra:
            found = spectral_cosine(spectra[a].values, spectra[b].values)
            if math.isfinite(found):
                values |= {name: found, f"null_{name}": spectral_cosine(random(a), random(b))}
    return values


def _of_outputs(layer: LayerMoments) -> dict[str, Spectrum]:
    if not (side := layer.sides["out"]).whole:
        return {}
    sampled = layer.rows, layer.shape[0]
    return {
        kind: Spectrum(values, layer.shape if kind == "z" else sampled)
        for kind, (values, _) in side.eigenpairs.items()
    }


def hessian_product(loss: HeldOutLoss, weights: Sequence[Tensor], vector: Tensor) -> Tensor:
    total = torch.zeros_like(vector)
    for term, share in loss.terms():
        slope = _gradient(term, weights, create_graph=True) @ vector
        total += share * _gradient(slope, weights) if slope.requires_grad else 0
    return total


def fisher_product(loss: HeldOutLoss, weights: Sequence[Tensor], vector: Tensor) -> Tensor:
    """Of the empirical Fisher E[gg'], where g is the gradient through one input's last output.

    It is scaled by the batch's inputs, so for a mean of terms it is that of one input's own term.
    """
    total, embedded = torch.zeros_like(vector), list[Tensor]()
    last = classifier_of(loss.learner) or loss.learner.network
    with last.register_forward_hook(lambda _, __, z: embedded.append(z)):
        for term, share in loss.terms():
            if not (passes := [z for z in embedded if z.requires_grad]):
                raise Unmeasurable("the objective does not call the whole network")
            embedded.clear()
            pulls = torch.autograd.grad(term, passes, retain_graph=True, materialize_grads=True)
            each = torch.cat(
                [(z * g).sum(-1).flatten() for z, g in zip(passes, pulls, strict=True)]
            )
            # The gradient of sum_i s_i each_i is linear in s, so its slope in s gives each g_i.v.
            mix = torch.zeros_like(each, requires_grad=True)
            mixed = _gradient(mix @ each, weights, create_graph=True)
            if not mixed.requires_grad:  # These weights lie beyond that output.
                continue
            (along,) = torch.autograd.grad(mixed @ vector, mix, retain_graph=True)
            total += share * len(each) * _gradient(along @ each, weights)
    return total


def top_eigenvalues(
    product: Product,
    loss: HeldOutLoss,
    weights: Sequence[Tensor],
    k: int,
    basis: list[Any] | None = None,
) -> Tensor:
    """The k largest, in that order, by ARPACK's Lanczos. Raises `Unmeasurable`.

    An empty `basis` gains the eigenvectors. A filled one is that of nearly the same matrix, such as
    a jackknife's replicates have, and gives the eigenvalues to first order in only k products.
    """
    size, device = sum(weight.numel() for weight in weights), weights[0].device

    def times(vector: Any, unit: float = 1) -> Any:
        with torch.enable_grad():
            found = product(loss, weights, torch.from_numpy(vector.ravel()).float().to(device))
        if not found.isfinite().all():
            raise Unmeasurable("it is not finite")
        return found.detach().double().cpu().numpy() / unit

    if basis:
        within = np.stack([times(vector) for vector in basis]) @ np.stack(basis).T
        return torch.from_numpy(np.linalg.eigvalsh((within + within.T) / 2)).flip(0)
    if size <= 4 * k:  # Lanczos would take as many products.
        whole = np.stack([times(axis) for axis in np.eye(size)])
        return torch.from_numpy(np.linalg.eigvalsh((whole + whole.T) / 2)).flip(0)[:k]
    start = np.random.default_rng(0).standard_normal(size) / size**0.5
    # ARPACK's tolerance is relative only for eigenvalues that are not tiny.
    if not (unit := float(np.linalg.norm(times(start)))):
        return torch.zeros(k, dtype=torch.double)
    operator = scipy.sparse.linalg.LinearOperator(
        (size, size), functools.partial(times, unit=unit), dtype=float
    )
    limits = {"tol": _TOLERANCE, "maxiter": _MOST_RESTARTS}
    try:
        values, vectors = scipy.sparse.linalg.eigsh(operator, k, which="LA", v0=start, **limits)
    except scipy.sparse.linalg.ArpackError:
        raise Unmeasurable("Lanczos did not converge: ask for fewer, with `top`") from None
    if basis is not None:
        basis += [*vectors.T]
    return unit * torch.from_numpy(values).sort(descending=True).values


def _gradient(value: Tensor, weights: Sequence[Tensor], *, create_graph: bool = False) -> Tensor:
    slopes = torch.autograd.grad(value, weights, create_graph=create_graph, materialize_grads=True)
    return parameters_to_vector(slope.contiguous() for slope in slopes)


_PRODUCTS = {"hessian": hessian_product, "fisher": fisher_product}


class _Curvature:
    """The top of the Hessian's and the Fisher's spectra, on a copy of the learner."""

    def __init__(
        self, subject: TrialSubject, count: int, top: int, notes: list[Note | str]
    ) -> None:
        self._loss, self._top, self._notes = HeldOutLoss(subject, count), top, notes
        self._subject = subject
        self._rows = round(subject.config.objective.batch_recipe().passes * count)
        self.trained = {n: w for n, w in self._loss.learner.named_parameters() if w.requires_grad}

    def of(self, *names: str) -> dict[str, Spectrum]:
        """In those of these weights that train. A spectrum that is withheld adds a note."""
        weights: list[Tensor] = [self.trained[name] for name in names if name in self.trained]
        spectra, size = {}, sum(weight.numel() for weight in weights)
        for kind, product in _PRODUCTS.items() if weights else ():
            try:
                key = kind, names, self._subject.scored, self._top
                basis: list[Any] = self._subject.for_all_blocks(key, list)
                values = top_eigenvalues(product, self._loss, weights, self._top, basis)
            except (Unmeasurable, NotImplementedError) as reason:  # No second derivative.
                self._notes.append(withheld(reason, words=f"the {_WORDS[kind]} is"))
            else:
                spectra[kind] = Spectrum(values, (self._rows, size))
        return spectra


@register
class SpectralCosines(LayerAnalyser):
    """Cosines between the sorted spectra of each layer's H, Z and G, the Hessian and the Fisher.

    H, Z and G are those of `layer_relations`, for each layer's output. Sorted spectra always look
    alike, and two independent random matrices can score 0.9999. Compare each value with its null.
    """

    name = "spectral_cosines"
    metrics = (
        *(
            metric
            for name, (a, b) in _PAIRS.items()
            for metric in (
                Metric(
                    name,
                    f"The cosine between the spectra of {_WORDS[a]} and {_WORDS[b]}.",
                    Law("its null: independent random matrices", given_by=f"null_{name}"),
                    range=ZERO_TO_ONE,
                ),
                Metric(
                    f"null_{name}",
                    "The same cosine for independent Wishart matrices of the same shapes.",
                ),
            )
        ),
        Metric("hessian_top", "The largest eigenvalue of the held-out loss's Hessian."),
        Metric(
            "fisher_top",
            "The largest eigenvalue of the empirical Fisher E[gg'], where g is the gradient "
            "through one input's class scores, or else through its embedding.",
            range=FROM_ZERO,
        ),
    )

    curvature: Literal["network", "layers", "none"] = "network"
    """Which Hessian and Fisher to compute: those of all trained weights together, including heads
    (`network`), or those of each layer's W (`layers`). Each spectrum takes some tens of passes over
    the samples."""
    top: int = Field(10, ge=2, le=256)
    """How many eigenvalues of the Hessian and the Fisher to compute. A cosine with either uses the
    same number of the other matrix's eigenvalues."""

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial("the network")
        layers, notes = self.layers(subject)
        findings, shared, found = Findings(notes=notes), {}, []
        own: list[dict[str, Spectrum]] = [{} for _ in layers]
        if self.curvature != "none":
            curvature = _Curvature(subject, self.available(subject.config), self.top, notes)
            if self.curvature == "network":
                shared = curvature.of(*curvature.trained)
            else:
                own = [curvature.of(f"{layer.name}.weight") for layer in layers]
        for layer, its in zip(layers, own, strict=True):
            found.append(cosines(_of_outputs(layer) | shared | its) | _tops(its))
        findings.charts = [_chart(kind, one.values) for kind, one in shared.items()]
        findings.values = with_means(found) | _tops(shared)
        findings.notes = [*dict.fromkeys(findings.notes)]
        for name, (a, b) in _PAIRS.items():
            title = f"Spectra of {_WORDS[a]} and {_WORDS[b]}"
            findings.charts += layer_chart(found, name, title, "cosine", null="random matrices")
        return findings


def _tops(spectra: dict[str, Spectrum]) -> dict[str, float]:
    return {f"{kind}_top": float(spectrum.values[0]) for kind, spectrum in spectra.items()}


def _chart(kind: str, values: Tensor) -> Chart:
    return Chart(
        title=f"Top of the {_WORDS[kind]}'s spectrum",
        x_label="rank",
        y_label="eigenvalue",
        style="marked",
        x=[*range(1, len(values) + 1)],
        y=rounded(values),
    )
