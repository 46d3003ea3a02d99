"""With this folder on PYTHONPATH, MLflow and Ray's dashboard start and end sooner.

The collector takes a fifth of their imports, and most of their exit. Our own processes, workers
included, stay as a user has them.
"""

import atexit
import gc
import sys

_THEIRS = ("-m mlflow", "-m uvicorn", "/ray/dashboard/", "'ray.dashboard", "/ray/autoscaler/")

if any(words in " ".join(sys.orig_argv[:4]) for words in _THEIRS):
    gc.set_threshold(100_000, 20, 100)
    atexit.register(gc.freeze)
