"""The examples in the docstrings of the public names."""

import doctest
import inspect

import pytest

import cltheory
from cltheory_core.plugins import stored_metrics
from cltheory_workers.node import CACHE

DOCUMENTED = [name for name in cltheory.__all__ if callable(getattr(cltheory, name))]


@pytest.mark.xdist_group("docstrings")  # Later examples reuse the trials of earlier ones.
@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_name_has_an_example_and_all_its_examples_run(name, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(stored_metrics, "_known", {})
    monkeypatch.setenv(CACHE, str(tmp_path_factory.getbasetemp() / "docstrings"))
    public = getattr(cltheory, name)
    assert doctest.DocTestParser().get_examples(inspect.cleandoc(public.__doc__)), "add an example"

    runner, report = doctest.DocTestRunner(verbose=False), []
    # The examples get no globals, so each must import what it uses.
    for docstring in doctest.DocTestFinder().find(public, name, globs={"__name__": "__main__"}):
        runner.run(docstring, out=report.append)
    assert not runner.failures, "".join(report)
