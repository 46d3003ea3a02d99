"""The choices of p and q, and the method that each pair of them is."""

from typing import Literal, TypeAlias

P: TypeAlias = Literal[
    "preset",
    "positives",
    "same_class",
    "label",
    "gaussian",
    "identity",
    "neighbours",
    "clusters",
    "fuzzy",
]
Q: TypeAlias = Literal[
    "preset",
    "cosine",
    "gaussian",
    "cauchy",
    "orthonormal",
    "prototypes",
    "clusters",
    "inputs",
    "spectral",
    "umap",
]
Preset: TypeAlias = Literal[
    "infonce",
    "supcon",
    "sne",
    "tsne",
    "umap",
    "pca",
    "cross_entropy",
    "kmeans",
    "spectral",
    "infonce_clustering",
]

PRESETS: dict[Preset, tuple[P, Q]] = {
    "infonce": ("positives", "cosine"),
    "supcon": ("same_class", "cosine"),
    "sne": ("gaussian", "gaussian"),
    "tsne": ("gaussian", "cauchy"),
    "umap": ("fuzzy", "umap"),
    "pca": ("identity", "orthonormal"),
    "cross_entropy": ("label", "prototypes"),
    "kmeans": ("clusters", "inputs"),
    "spectral": ("clusters", "spectral"),
    "infonce_clustering": ("neighbours", "clusters"),
}
OF_VIEWS: tuple[P, ...] = ("positives", "same_class", "label")
"""The others are of clean samples."""
FIXED: tuple[Q, ...] = ("inputs", "spectral")
"""No weight affects these, so p must be the learned side."""
WITH_SELF: tuple[Q, ...] = ("orthonormal", "clusters", *FIXED)
"""Under these a point is a candidate for its own neighbour."""


def mismatch(p: P, q: Q) -> str | None:
    """What q this p needs, if it is not that."""
    if (p == "label") != (q == "prototypes"):
        return "label goes with prototypes, and with nothing else"
    if (p == "fuzzy") != (q == "umap"):
        return "fuzzy goes with umap, and with nothing else: each is a chance for every pair"
    if (p == "clusters") != (q in FIXED):
        return "exactly one side must be learned: p = clusters goes with inputs or spectral"
    if p == "identity" and q != "orthonormal":
        return "identity has a trivial optimum with any q but orthonormal"
    if q == "orthonormal" and p in OF_VIEWS:
        return "orthonormal goes with identity, gaussian or neighbours"
    return None
