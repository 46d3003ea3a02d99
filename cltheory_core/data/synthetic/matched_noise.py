from typing import Any, Self

import torch
from pydantic import Field, PrivateAttr
from torch import Tensor

from cltheory_core.data.base import DataInfo, Dataset, Samples, Source
from cltheory_core.data.public.digits import Digits
from cltheory_core.data.synthetic.base import LawSource
from cltheory_core.part import register
from cltheory_core.problems import refusal
from cltheory_core.streams import normal


@register
class MatchedNoise(Dataset):
    """Gaussian images with the power spectrum of a stored data set's training images.

    The channels' means, and their correlation at each frequency, match too. Pixels are not clipped
    to [0, 1], which would change the spectrum.
    """

    name = "matched_noise"
    made_from = "like"

    like: str = Field("digits", coerce_numbers_to_str=True)
    """The images to match: a built-in data set, or an upload."""
    _original: Dataset = PrivateAttr(default_factory=Digits)

    def matching(self, original: Dataset) -> Self:
        if not original.info.is_image or original.info.train_size is None:
            cause = f"{original.label} is not stored images"
            raise refusal("dataset.like", cause, "name a data set that is")
        bound = self.model_copy(update={"like": original.label})
        bound._original = original
        return bound

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=self._original.info.shape, digest=self._original.info.digest)

    @property
    def uses_upload(self) -> bool:
        return self._original.uses_upload

    @property
    def standardises_inputs(self) -> bool:
        return True

    def fingerprinted(self) -> dict[str, Any]:
        """The digest names the images, and this tells the noise from the images themselves."""
        return {"like": "spectrum"}

    def in_grey(self) -> Self:
        return self.matching(self._original.in_grey())

    def open(self, device: torch.device) -> Source:
        original = self._original.open(torch.device("cpu"))
        moments, shape = original.moments.to(device), self.info.shape
        gains = _square_root(cross_spectrum(original)).to(torch.complex64).to(device)

        def draw(count: int, generator: torch.Generator) -> Samples:
            white = torch.fft.rfft2(normal(generator, count, *shape))
            coloured = torch.einsum("hwab,nbhw->nahw", gains, white)
            return Samples(moments.mean + torch.fft.irfft2(coloured, shape[1:]))

        return LawSource(draw, moments)


def cross_spectrum(source: Source) -> Tensor:
    """E[F F*] of the training images less their channels' means, as (h, w // 2 + 1, c, c)."""
    total, count = torch.zeros((), dtype=torch.complex128), 0
    for x, _ in source.training_split():
        waves = torch.fft.rfft2((x - source.moments.mean).double(), norm="ortho")
        total, count = total + torch.einsum("nahw,nbhw->hwab", waves, waves.conj()), count + len(x)
    return total / count


def _square_root(hermitian: Tensor) -> Tensor:
    """The Hermitian one, which keeps the symmetry between k and -k that makes an image real."""
    values, axes = torch.linalg.eigh(hermitian)
    root: Tensor = axes * values.clamp(min=0).sqrt()[..., None, :] @ axes.mH
    return root
