from importlib.util import find_spec

from cltheory_core.encoders.pretrained import Pretrained
from tests import hub

# The tests that follow the registry build each encoder with its defaults, as they are collected.
if find_spec("timm"):
    hub.put_in_cache(Pretrained().model, hub.timm_model()[1])
