from importlib.metadata import version

import pytest

from cltheory_core import NUMERICS_VERSION
from cltheory_workers.inspection import inspect_node
from cltheory_workers.storage import Folder

SAME = NUMERICS_VERSION, version("cltheory")


@pytest.fixture
def shared(tmp_path):
    (storage := Folder(tmp_path / "shared")).save("probes/question", b"?")
    return storage


def test_a_node_with_the_same_code_answers_through_the_storage(shared):
    assert inspect_node(*SAME, shared.uri, "probes/question") is None
    assert shared.content("probes/question.answer") == b"?"


@pytest.mark.parametrize(
    ("service", "words"),
    [((NUMERICS_VERSION + 1, "9.0"), "other numbers"), ((NUMERICS_VERSION, "9.0"), "install 9.0")],
)
def test_a_node_with_other_code_is_refused(shared, service, words):
    assert words in inspect_node(*service, shared.uri, "probes/question")


def test_a_node_may_mount_the_storage_elsewhere_but_not_another(shared, tmp_path, monkeypatch):
    def refusal(mounted):
        monkeypatch.setenv("CLTHEORY_NODE_STORAGE", mounted)
        return inspect_node(*SAME, str(tmp_path / "as the service has it"), "probes/question")

    assert "there is no folder" in refusal("")
    assert "is not the service's storage" in refusal(str(tmp_path))
    assert refusal(shared.uri) is None
