"""A linear map of Gaussian data obeys the exact laws, from the analysers to the exponents."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

from cltheory_core.theory.infonce import sphere_excess_kurtosis
from tests.doubles import submit, work_off

EXAMPLE = Path(__file__).parents[3] / "examples/exact-laws.yaml"


@pytest.mark.long
def test_the_example_obeys_the_exact_laws_and_trains_its_mlp(api, service, series, rows):
    """Of the mlp's trials, only those at one N are run."""
    document = yaml.safe_load(EXAMPLE.read_text())
    document["exclude"] = [{"encoder": "mlp", "N": n} for n in (64, 128, 256)]
    sweep = work_off(service, submit(service, document))
    for metric, axis, law, tolerance in (
        ("norm_cv", "d", -0.5, 0.07),
        ("loss_bias", "N", -1, 0.2),
        ("loss_sd", "N", -0.5, 0.12),
    ):
        found = series(f"metric={metric}&by={axis}&encoder=linear")
        exponents = [one["fit"]["exponents"][axis]["value"] for one in found]
        assert exponents == pytest.approx([law] * 4, abs=tolerance)
    linear, mlp = (pd.DataFrame(rows(f"encoder={name}&limit=99")) for name in ("linear", "mlp"))
    assert (len(linear), len(mlp)) == (48, 12)
    assert ((linear.excess_kurtosis - sphere_excess_kurtosis(linear.d)).abs() < 0.04).all()
    assert (linear.alignment < linear.alignment_bound).all()
    assert (mlp.uniformity_gap < mlp["control.uniformity_gap"] / 5).all()
    verdicts = api.get(f"/v1/sweeps/{sweep.id}/claims").json()["items"]
    exact = {one["verdict"] for one in verdicts if one["fixed"]["encoder"] == "linear"}
    assert exact == {"holds_without_training"}
    assert "contradicted" not in {one["verdict"] for one in verdicts}
