"""More than two views, some of them small crops: Caron et al., arXiv 2006.09882."""

from pydantic import Field

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder
from cltheory_core.objectives.base import BatchRecipe, SmallCrops
from cltheory_core.objectives.siamese import Siamese
from cltheory_core.problems import Problem
from cltheory_core.training_options import Training

_LEAST_AREA = 0.05


class MultiCrop(Siamese):
    """An objective that takes any number of views."""

    meaning_of_n = "the number of samples in a batch, each seen in all its views"

    views: int = Field(2, ge=2, le=16)
    """Number of full-size views of each sample."""
    small_views: int = Field(0, ge=0, le=32)
    """Number of extra, small crops of each image (multi-crop). They get the trial's augmentations,
    with their own crop in place of `crop`."""
    small_side: float = Field(0.5, gt=0, le=1)
    """The side of a small view in pixels, as a fraction of the image's side. The paper's ImageNet
    value is 96/224."""
    small_area: float = Field(0.4, ge=_LEAST_AREA, le=1)
    """The fraction of the image's area that a small view covers is uniform from 0.05 to this value,
    at any strength."""

    def idle(self) -> set[str]:
        return set() if self.small_views else {"small_side", "small_area"}

    def batch_recipe(self) -> BatchRecipe:
        small = SmallCrops(self.small_views, self.small_side, (_LEAST_AREA, self.small_area))
        passes = self.views + self.small_views * small.side**2
        return BatchRecipe(passes=passes, copies=self.views, small=small if small.copies else None)

    def network_conflicts(
        self, encoder: Encoder, training: Training, data: DataInfo
    ) -> list[Problem]:
        if not (small := self.batch_recipe().small):
            return []
        if not data.is_image or not (unit := encoder.least_side(data.shape)):
            cause = "small crops need images, and an encoder that takes them at any size"
            return [Problem(f"{self.name}.small_views", cause, "use cnn, a ResNet or vit")]
        if any(side % unit for side in small.size(data.shape)):
            cause = f"gives sides of {small.size(data.shape)}, and a patch's are {unit}"
            return [Problem(f"{self.name}.small_side", cause, "make them whole patches")]
        return []
