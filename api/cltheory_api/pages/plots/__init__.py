"""The pages' plots."""

from cltheory_api.pages.plots.answers import comparison, scaling
from cltheory_api.pages.plots.search import parallel
from cltheory_api.pages.plots.training import curves

__all__ = ["comparison", "curves", "parallel", "scaling"]
