"""The claims about a batch of N, on planted results and through the service."""

import math

import pytest

from tests.doubles import plant, submit, work_off

TABLE = {"encoder": "table", "N": 8, "d": [4, 7], "steps": 400}
SIGMOID = TABLE | {"objective": "siglip", "siglip.learn_temperature": False, "d": 8}
SIGMOID |= {"temperature": [0.5, 1, 2.5]}


def estimates(trained, best=1.95):
    def values(p, step):
        ceiling = min(2, math.log(p["N"]))
        known = {"mutual_information": 2, "mi_ceiling": ceiling, "best_mi_estimate": best}
        return known | {"mi_estimate": trained[p["N"] > 4] if step else 0}

    return values


def losses(*trained):
    return lambda p, step: {"least_table_loss": 1, "table_loss": trained[p["d"] > 4] if step else 2}


def cosines(cosine, loss):
    known = {"best_table_pair_cosine": 0.5, "least_table_loss": 1}
    return lambda p, step: known | {"table_pair_cosine": cosine * bool(step), "table_loss": loss}


EXACT = {
    "information_ceiling": [
        ({"N": [4, 256]}, estimates((1, 1.9)), "supported", ""),
        ({"N": [4, 256]}, estimates((1, 2.2)), "contradicted", "at most 2"),
        ({"N": [4, 256]}, estimates((1.5, 1.9)), "contradicted", "at most 1.39"),
        ({"N": [4, 256]}, estimates((1.3, 1), best=1), "inconclusive", "rise of mi_estimate"),
        ({"N": [4, 256]}, estimates((1, 1.5)), "inconclusive", "cosine critic"),
        ({"N": [4, 256]}, estimates((1, 1.5), best=1.6), "supported", ""),
    ],
    "simplex": [
        (TABLE, losses(1.1, 1.00005), "supported", ""),
        (TABLE, losses(1.1, 1.001), "inconclusive", "train for longer"),
        (TABLE, losses(1.1, 0.999), "contradicted", "d=7"),
        (TABLE, losses(0.99999, 1), "contradicted", "d=4"),
        (TABLE, losses(1, 1), "inconclusive", "within rounding"),
        (TABLE | {"d": 4}, losses(1.1), "inconclusive", "d = 7 or more"),
    ],
    "sigmoid_transition": [
        (SIGMOID, cosines(0.5, 1), "supported", ""),
        (SIGMOID, cosines(0.6, 1.01), "inconclusive", "train for longer"),
        (SIGMOID, cosines(0.6, 0.99), "contradicted", ""),
        (SIGMOID | {"temperature": [0.5, 1]}, cosines(0.5, 1), "inconclusive", "one over both"),
        (SIGMOID | {"d": 7}, cosines(0.5, 1), "not_applicable", "d >= N"),
    ],
}


@pytest.mark.parametrize(
    ("claim", "parameters", "values", "due", "words"),
    [(claim, *case) for claim, cases in EXACT.items() for case in cases],
)
def test_planted_results_get_the_verdict_that_is_due(
    api, service, claim, parameters, values, due, words
):
    sweep = plant(service, {"parameters": parameters}, values)
    (found,) = api.get(f"/v1/sweeps/{sweep}/claims?claim={claim}").json()["items"]
    assert (found["verdict"], words in found["reason"]) == (due, True), found["reason"]


def test_a_table_gets_its_own_claim_alone_and_its_theory_curve(api, service, series):
    sweep = work_off(service, submit(service, {"parameters": TABLE})).id
    (found,) = api.get(f"/v1/sweeps/{sweep}/claims").json()["items"]
    assert (found["id"], found["verdict"]) == ("simplex", "supported")
    (found,) = series(f"sweep={sweep}&metric=table_loss&by=d")
    assert [point["theory"] for point in found["points"]] == pytest.approx([0.53761] * 2, abs=1e-6)
    assert "Simplex" in api.get(f"/v1/sweeps/{sweep}/report").text
