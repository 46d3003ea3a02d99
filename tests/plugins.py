"""Installing packages for this process alone, as pip would lay them out."""

import importlib
import shutil
import sys
import textwrap
from pathlib import Path

from cltheory_core import registry
from cltheory_core.plugins import stored_metrics

EXAMPLE = Path(__file__).parents[1] / "examples" / "plugin"
_PREAMBLE = "import torch\nfrom pydantic import Field\nfrom cltheory_core import *\n"


class Site:
    """Each change takes effect as it would after a restart."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        folder.mkdir()
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        self.restart()

    def install(self, package, source, version="1.0", **parts):
        """`parts` maps names to the classes in `source`."""
        module, record = package.replace("-", "_"), self._record(package)
        record.mkdir(exist_ok=True)
        self.edit(package, source)
        entries = "".join(f"{name} = {module}:{part}\n" for name, part in parts.items())
        (record / "entry_points.txt").write_text(f"[cltheory.parts]\n{entries}")
        (record / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        self.restart()

    def edit(self, package, source):
        """With no restart."""
        file = self._folder / f"{package.replace('-', '_')}.py"
        file.write_text(_PREAMBLE + textwrap.dedent(source))

    def uninstall(self, package):
        shutil.rmtree(self._record(package))
        self.restart()

    def restart(self):
        self.unload()
        importlib.invalidate_caches()
        unloaded = {"_plugged_in": {}, "_faults": [], "_stage": "before"}
        for name, fresh in unloaded.items():
            self._monkeypatch.setattr(registry, name, fresh)
        self._monkeypatch.setattr(stored_metrics, "_known", {})

    def unload(self):
        for file in self._folder.glob("*.py"):
            sys.modules.pop(file.stem, None)

    def _record(self, package):
        return self._folder / f"{package.replace('-', '_')}-0.dist-info"


EVERY_KIND = '''
class Pull(Objective):
    """Draws two views together, and holds them at unit length."""
    meaning_of_d, meaning_of_n = "the embedding's", "the batch's"
    curves = (Metric("train.distance", "Mean squared distance of two views."),)
    stiffness: float = 1
    """Of the pull towards unit length."""
    def build(self, network, d, data):
        return PullLearner(network, self.stiffness)

class PullLearner(Learner):
    def __init__(self, network, stiffness):
        super().__init__(network)
        self.stiffness = stiffness
    def forward(self, batch):
        z = self.embed(batch)
        distance, slack = (z[0] - z[1]).square().mean(), (z.norm(dim=-1) - 1).square().mean()
        return {"train.loss": distance + self.stiffness * slack, "train.distance": distance}

class Squashed(Encoder):
    """One layer with tanh."""
    width: int = Field(8, ge=1)
    """Units in it."""
    def build(self, shape, d):
        layers = torch.nn.Linear(shape[0], self.width), torch.nn.Tanh()
        return Network(torch.nn.Sequential(*layers), torch.nn.Linear(self.width, d))
    def widest_embedding(self, shape):
        return self.width

class Signs(SyntheticDataset):
    """Coordinates of 1 or -1."""
    def draw(self, count, generator):
        coins = torch.rand(count, self.dim, generator=generator, device=generator.device)
        return Samples((coins - 0.5).sign())

class Mask(Augmentation):
    """Sets each coordinate to 0 with probability `strength`."""
    def draw(self, shape, generator):
        return torch.rand(shape, generator=generator, device=generator.device)
    def apply(self, x, draws, strength, moments):
        return x * (draws >= strength)

class Length(Analyser):
    """How long the embeddings are."""
    metrics = (Metric("mean_length", "Mean |z|.", headline=True, goal="maximize"),)
    def measure(self, subject):
        z = subject.embeddings(self.samples, "clean")
        return Findings({"mean_length": float(z.norm(dim=-1).mean())})
'''
PARTS = {"pull": "Pull", "squashed": "Squashed", "signs": "Signs", "mask": "Mask"}
PARTS |= {"length": "Length"}
USING_ALL = {"objective": "pull", "encoder": "squashed", "dataset": "signs", "augmentation": "mask"}

CELL = f"""{_PREAMBLE}
POWER = 2
def slack(z):
    return (z.norm(dim=-1) - 1).pow(POWER).mean()

class Pulling(Learner):
    def forward(self, batch):
        z = self.embed(batch)
        return {{"train.loss": (z[0] - z[1]).square().mean() + self.weight * slack(z)}}

class MyLoss(Objective):
    meaning_of_d, meaning_of_n = "the embedding's", "the batch's"
    weight: float = 1
    def build(self, network, d, data):
        learner = Pulling(network)
        learner.weight = self.weight
        return learner
"""


def run_cell(source, names=None):
    """As a notebook does, but with no source to be found afterwards. Gives the names."""
    names = names or {"__name__": "__main__"}
    exec(compile(source, "<cell>", "exec"), names)
    return names
