from importlib.metadata import version

import pytest

from cltheory_core import NUMERICS_VERSION
from cltheory_workers.inspection import inspect_node
from cltheory_workers.storage import Folder

SAME = NUMERICS_VERSION, version("cltheory"), 0


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    (storage := Folder(tmp_path / "shared")).mark()
    storage.save("probes/question", b"?")
    return storage


def test_a_node_with_the_same_code_answers_through_the_storage(shared):
    assert inspect_node(*SAME, shared.uri, "probes/question") is None
    assert shared.content("probes/question.answer") == b"?"


@pytest.mark.parametrize(
    ("service", "words"),
    [((NUMERICS_VERSION + 1, "9.0"), "other numbers"), ((NUMERICS_VERSION, "9.0"), "install 9.0")],
)
def test_a_node_with_other_code_is_refused(shared, service, words):
    assert words in inspect_node(*service, 0, shared.uri, "probes/question")


def test_a_node_may_mount_the_storage_elsewhere_but_not_another(shared, tmp_path, monkeypatch):
    def refusal(mounted):
        monkeypatch.setenv("CLTHEORY_NODE_STORAGE", mounted)
        return inspect_node(*SAME, str(tmp_path / "as the service has it"), "probes/question")

    Folder(tmp_path).mark()
    assert "is not mounted" in refusal("")
    assert "is not the service's storage" in refusal(str(tmp_path))
    assert refusal(shared.uri) is None


@pytest.mark.parametrize(
    ("cards", "words"), [("driverless", "cannot use the GPUs"), ("sound,old", "GPU is sm_70")]
)
def test_a_node_is_refused_if_it_offers_a_gpu_that_torch_cannot_use(
    shared, fake_cards, cards, words
):
    fake_cards(cards)
    assert words in inspect_node(*SAME[:2], 2, shared.uri, "probes/question")
    assert inspect_node(*SAME[:2], 0, shared.uri, "probes/question") is None


def test_rays_fake_gpus_are_not_checked(shared, monkeypatch):
    monkeypatch.setattr("cltheory_workers.cards._NVIDIA_DRIVER", shared.path("absent"))
    assert inspect_node(*SAME[:2], 1, shared.uri, "probes/question") is None
