"""Which kernel `bmm` would get on a card. torch decides that without one."""

import os
import subprocess
import sys

import pytest
import torch

pytestmark = pytest.mark.skipif(
    not (hasattr(torch.backends, "python_native") and torch.version.cuda),
    reason="this torch compiles no kernels of its own accord",
)
SWITCH = "TORCH_DISABLE_NATIVE_JIT"


def compiles_after(*statements):
    """Whether it would need a compiler, after each of these in a new process."""
    ask = "print('torch/_native' in torch._C._dispatch_dump('aten::bmm'))"
    script = "\n".join(f"{statement}; {ask}" for statement in statements)
    env = {name: value for name, value in os.environ.items() if name != SWITCH}
    answers = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    return [answer == "True" for answer in answers.split()]


def test_a_torch_that_is_imported_after_the_core_needs_no_compiler():
    assert compiles_after("import cltheory_core, torch") == [False]


def test_nor_does_one_that_came_first_unless_the_user_asks():
    assert compiles_after(
        "import importlib, os, torch",
        f"os.environ['{SWITCH}'] = '0'; import cltheory_core",
        f"del os.environ['{SWITCH}']; importlib.reload(cltheory_core)",
    ) == [True, True, False]
