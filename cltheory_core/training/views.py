"""Augmenting a whole pack's samples at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Pipeline
from cltheory_core.augmentations.crop import WIDEST, Crop, random_box, resized_crop
from cltheory_core.data.base import Samples, Source
from cltheory_core.objectives.base import SmallCrops
from cltheory_core.streams import uniform


class Views:
    """Makes `count` views of each of n samples, for blocks of samples that each have a strength."""

    def __init__(
        self,
        stages: Sequence[Augmentation],
        source: Source,
        count: int,
        n: int,
        strengths: Sequence[float],
        *,
        makes_first: bool = False,
    ) -> None:
        self._pipeline, self._count, self._strengths = Pipeline(stages, source), count, strengths
        self._later = slice(n if makes_first else 0, None)
        by_block = torch.tensor(strengths, dtype=torch.double)
        self._by_row = by_block.repeat_interleave(count * n).to(source.moments.mean.device)

    def draw(self, x: Tensor, generator: torch.Generator) -> list[Tensor]:
        """For one block."""
        shape = torch.Size([self._count * len(x), *x.shape[1:]])
        return self._pipeline.draw(shape, generator, self._later)

    def of(self, x: Tensor, labels: Tensor | None, draws: Sequence[Tensor]) -> Tensor:
        """From (blocks, n, ...) to (blocks, count, n, ...)."""
        originals = torch.cat([x] * self._count, dim=1)
        y = None if labels is None else torch.cat([labels] * self._count, dim=1)
        if any(stage.provider for stage in self._pipeline.stages):  # It may mix a batch's rows.
            views = torch.stack(
                [
                    self._pipeline.apply(
                        Samples(originals[block], None if y is None else y[block]),
                        [numbers[block] for numbers in draws],
                        strength,
                    )
                    for block, strength in enumerate(self._strengths)
                ]
            )
        else:
            rows = Samples(originals.flatten(0, 1), None if y is None else y.flatten(0, 1))
            mixed = len(set(self._strengths)) > 1
            strength = self._by_row if mixed else self._strengths[0]
            views = self._pipeline.apply(rows, [t.flatten(0, 1) for t in draws], strength)
            if mixed and 0 in self._strengths:
                views = views.where((self._by_row > 0).view(-1, *[1] * (views.ndim - 1)), rows.x)
        return views.reshape(len(x), self._count, *x.shape[1:])


class SmallViews(Views):
    """Each is a small box of a view. That takes the place of the trial's own crop."""

    def __init__(
        self,
        stages: Sequence[Augmentation],
        source: Source,
        crops: SmallCrops,
        n: int,
        strengths: Sequence[float],
    ) -> None:
        others = [stage for stage in stages if not isinstance(stage, Crop)]
        super().__init__(others, source, crops.copies, n, strengths)
        self._crops = crops

    def draw(self, x: Tensor, generator: torch.Generator) -> list[Tensor]:
        return [uniform(generator, self._count * len(x), 4), *super().draw(x, generator)]

    def of(self, x: Tensor, labels: Tensor | None, draws: Sequence[Tensor]) -> Tensor:
        views, for_box = super().of(x, labels, draws[1:]), draws[0].flatten(0, 1)
        (least, most), size = self._crops.areas, self._crops.size(x.shape[2:])
        box = random_box(least + (most - least) * for_box[:, 0], WIDEST, for_box[:, 1:])
        return resized_crop(views.flatten(0, 2), *box, size=size).view(*views.shape[:4], *size)
