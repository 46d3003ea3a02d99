"""A plug-in that keeps a sweep underway for as long as a test needs, on any machine."""

import time
from pathlib import Path

from cltheory_core.objectives.contrastive import ContrastiveLearner
from cltheory_core.objectives.infonce import InfoNce, infonce


class Paced(InfoNce):
    """InfoNCE, number for number, with a rest after each step."""

    until: str = ""
    """It stops resting once there is a file of this name."""

    def build(self, network, d, data):
        learner = ContrastiveLearner(network, infonce, self.temperature)
        learner.after_step = lambda: Path(self.until).is_file() or time.sleep(0.4)
        return learner

    def packable(self, device_type):
        return True
