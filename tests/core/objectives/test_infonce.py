import math

import pytest
import torch

from cltheory_core.objectives.infonce import infonce
from tests.draws import correlated_pairs, seeded


def test_the_loss_equals_its_definition_written_out():
    u, v = correlated_pairs(7, 5, 0.6)
    terms = [
        math.log(sum(math.exp(u[i] @ v[j] / 0.3) for j in range(7))) - u[i] @ v[i] / 0.3
        for i in range(7)
    ]
    assert float(infonce(u, v, 0.3)) == pytest.approx(float(sum(terms)) / 7, rel=1e-5)


def test_orthogonal_aligned_pairs_have_the_closed_form_loss():
    assert float(infonce(torch.eye(6), torch.eye(6), 0.5)) == pytest.approx(
        math.log(math.exp(2) + 5) - 2
    )


def test_a_collapsed_embedding_scores_log_n():
    same = torch.eye(4)[:1].expand(10, 4)
    assert float(infonce(same, same, 0.1)) == pytest.approx(math.log(10))


def test_the_loss_ignores_rotation_and_order_but_not_direction():
    u, v = correlated_pairs(16, 4, 0.6)
    rotation = torch.linalg.qr(torch.randn(4, 4, generator=seeded(1))).Q
    order = torch.randperm(16, generator=seeded(2))
    loss = float(infonce(u, v, 0.2))
    assert float(infonce(u[order] @ rotation, v[order] @ rotation, 0.2)) == pytest.approx(
        loss, 1e-5
    )
    assert float(infonce(v, u, 0.2)) != pytest.approx(loss, 1e-3)
