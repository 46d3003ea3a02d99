"""The REST API, its Python client and the command line.

The routes, the command's flags and the names in `__all__` are public.
"""

from cltheory_api.client import Client
from cltheory_api.connection import ApiError
from cltheory_api.frames import compare, fit
from cltheory_api.schemas import SweepOut as Sweep
from cltheory_api.schemas import TrialOut as Trial
from cltheory_api.study import Study, run
from cltheory_service.claims.schemas import Verdict
from cltheory_service.scaling.schemas import Comparison, Relation, Scaling

__all__ = [
    "ApiError",
    "Client",
    "Comparison",
    "Relation",
    "Scaling",
    "Study",
    "Sweep",
    "Trial",
    "Verdict",
    "compare",
    "fit",
    "run",
]
