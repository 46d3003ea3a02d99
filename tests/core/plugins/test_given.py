"""Parts that are given as classes or in a file, and the hashes that tell their versions apart."""

import sys
import types

import pytest

from cltheory_core import InvalidInput, configure, train
from cltheory_core.plugins import files
from cltheory_core.registry import plugin_faults
from tests.plugins import CELL, run_cell

TINY = {"encoder": "linear", "dataset.dim": 8, "d": 4, "N": 8, "steps": 2}


def fingerprint(source):
    return configure({"objective": run_cell(source)["MyLoss"]}).fingerprint


def test_a_class_with_no_source_is_named_configured_and_trained():
    config = configure({"objective": run_cell(CELL)["MyLoss"], "my_loss.weight": 2, **TINY})
    assert (config.parameters["objective"], config.parameters["my_loss.weight"]) == ("my_loss", 2)
    assert train([config], analysers={})[0].metrics["train.loss"] > 0
    with pytest.raises(InvalidInput, match="'my_loss' is unknown"):
        configure({"objective": "my_loss"})


def test_a_class_with_no_docstring_inherits_no_instructions_as_its_meaning():
    source = """
class Bare(Objective):
    meaning_of_d = meaning_of_n = "a size"
    build = MyLoss.build
class Told(Bare): "One.\\n\\nTwo."
class Heir(Told): pass"""
    names = run_cell(CELL + source)
    assert names["Bare"].meaning() == "A training criterion."
    assert names["Heir"].meaning() == "One. Two."


def test_a_class_has_its_own_name_but_not_that_of_its_base():
    source = CELL + "class A(MyLoss): name = 'mine'\nclass TwoViewNCE(A): pass"
    names = [
        configure({"objective": run_cell(source)[n]}).objective.name for n in ("A", "TwoViewNCE")
    ]
    assert names == ["mine", "two_view_nce"]


@pytest.mark.parametrize(
    ("given", "cause"), [("z.sum()", "must return"), ("{'train.loss': z}", r"shape \(2, 8, 4\)")]
)
def test_a_loss_in_the_wrong_form_is_named(given, cause):
    source = f"{CELL}Pulling.forward = lambda self, batch: (lambda z: {given})(self.embed(batch))"
    with pytest.raises(TypeError, match=f"Pulling.forward .*{cause}"):
        train([configure({"objective": run_cell(source)["MyLoss"], **TINY})], analysers={})


USES = {
    "constant": "K = $\ndef slack(z): return z * K",
    "comprehension": "K = $\ndef slack(z): return [z * K for _ in z]",
    "default": "def slack(z, *, k=$): return z * k",
    "closure": "slack = (lambda k: lambda z: z * k)($)",
    "partial": "import functools\nslack = functools.partial(torch.mul, other=$)",
    "decorated": "@torch.no_grad()\ndef slack(z): return z * $",
    "cached": "import functools\n@functools.cache\ndef k(): return $\nslack = lambda z: k()",
    "tensor": "K = torch.zeros(5000); K[2500] = $\ndef slack(z): return K",
    "array": "import numpy\nK = numpy.zeros(5000); K[2500] = $\nslack = lambda z: numpy.exp(K)",
    "array function": "from numpy import exp, mean\nslack = lambda z: mean(exp($))",
    "frame": "import pandas\nK = pandas.DataFrame({'a': [$]})\nslack = lambda z: K",
    "nested": "K = {'a': [{$, 'b'}]}\ndef slack(z): return K",
    "recursive": "def slack(z): return slack(z) + $",
    "module": "slack = torch.nn.Softplus(beta=$)",
    "method": "class A:\n @property\n def k(self): return $\n def f(self, z): pass\nslack = A().f",
    "instance": "import dataclasses\n@dataclasses.dataclass\nclass A: k: int\nslack = A($)",
    "option": "class MyLoss(MyLoss): weight: float = Field($, ge=0)",
    "base": "class A(MyLoss): _k = $\nclass MyLoss(A): pass",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_fingerprint_changes_with_all_that_a_class_uses_and_with_nothing_else(use):
    first = fingerprint(CELL + use.replace("$", "1"))
    assert first == fingerprint("# Moved down.\nunused = object()\n" + CELL + use.replace("$", "1"))
    assert first != fingerprint(CELL + use.replace("$", "2"))


@pytest.mark.parametrize(
    "use", ["import lab\nslack = lambda z: lab.K", "def slack(z): from lab import K"]
)
def test_a_module_of_the_users_own_is_hashed_too(use, monkeypatch):
    monkeypatch.setitem(sys.modules, "lab", lab := types.ModuleType("lab"))
    lab.K = 1
    first, again = fingerprint(CELL + use), fingerprint(CELL + use)
    lab.K = 2
    assert first == again != fingerprint(CELL + use)


@pytest.mark.parametrize(
    "use",
    [
        "slack = lambda z: globals()['K']",
        "slack = (k for k in [1])",
        "import numpy\nslack = numpy.frompyfunc(lambda z: z, 1, 1)",
    ],
)
def test_a_class_that_cannot_be_hashed_is_never_taken_for_an_earlier_one(use):
    with pytest.warns(UserWarning, match="MyLoss is trained anew"):
        assert fingerprint(CELL + use) != fingerprint(CELL + use)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("name = 'infonce'", "own objective infonce has that name"),
        ("claims = {'name': 'one'}", "claims are not a tuple of mappings"),
        ("curves = (Metric('train.x', '', law='1/d'),)", "is not a Law"),
        ("curves = (Metric('train.x', '', Law('', {'d': '1'})),)", "has exponents that"),
        ("curves = (Metric('train.x', '', Law('', at_dimension=3)),)", "has an at_dimension"),
        ("curves = (Metric('train.x', '', Law('', given_by='y')),)", "is given by y"),
    ],
)
def test_a_class_that_breaks_a_rule_is_refused(body, cause):
    with pytest.raises(InvalidInput, match=f"parts: MyLoss cannot be used, because .*{cause}"):
        fingerprint(f"{CELL}class MyLoss(MyLoss): {body}")


@pytest.mark.parametrize("name", ["between", "baseline"])
def test_a_metric_may_not_have_the_name_of_an_option_of_a_comparison(name):
    source = f"class A(Analyser): metrics = (Metric({name!r}, ''),); measure = lambda *_: 0"
    with pytest.raises(InvalidInput, match="cltheory itself uses the name"):
        configure({"objective": run_cell(CELL + source)["A"]})


def test_a_files_parts_are_found_and_hashed_with_the_modules_that_it_imports(
    site, tmp_path, monkeypatch
):
    monkeypatch.setenv(files.VARIABLE, "[]")
    files.offer_files([file := tmp_path / "my_loss.py"])

    def found(own, imported):
        file.write_text(f"{CELL}def later(): from lab_constants import K\n{own}")
        (tmp_path / "lab_constants.py").write_text(imported)
        site.restart()
        return configure({"objective": "my_loss"})

    first = found("", "K = 1")
    assert first.parameters["my_loss.package"].startswith("my_loss.py==0+src.")
    assert first.fingerprint == found("", "K = 1").fingerprint
    assert first.fingerprint != found("", "K = 2").fingerprint
    assert first.fingerprint != found("POWER = 4", "K = 1").fingerprint
    with pytest.raises(InvalidInput):
        found("1 / 0", "")
    assert "ZeroDivisionError" in plugin_faults()[0].cause
