import json
import subprocess
import sys
from pathlib import Path

import pytest

import cltheory_core
from cltheory_core import InvalidInput, configure, load_npz, train
from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.configuration.resolve import parameter_types
from cltheory_core.data.synthetic.gaussian import Gaussian
from cltheory_core.data.user import UserDataset
from cltheory_core.encoders.linear import Linear
from cltheory_core.encoders.mlp import Mlp
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.part import Part, register
from cltheory_core.registry import parts
from cltheory_core.training_options import Training


def test_the_public_names_are_these():
    names = {
        *("NUMERICS_VERSION", "GaussianModel", "InvalidInput", "TrialResult", "EmbeddingAnalysis"),
        *("analyze", "configure", "load_dataset", "load_network", "load_npz", "train"),
        *("Objective", "Learner", "Batch", "Encoder", "Network", "Augmentation"),
        *("StoredDataset", "SyntheticDataset", "DataInfo", "Moments", "Samples"),
        *("Analyser", "Findings", "Law", "Metric", "Subject"),
        *("GupaSolution", "solve_gupa"),
    }
    assert set(cltheory_core.__all__) == names
    assert all(getattr(cltheory_core, name) for name in names)


def test_the_cores_records_load_without_torch():
    code = "import sys, cltheory_workers.messages; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_every_spelling_of_a_trial_has_one_fingerprint():
    ways = [
        {"mlp.width": 64, "dataset.dim": 8, "temperature": 1},
        {"encoder.width": "64", "gaussian.dim": 8.0, "infonce.temperature": 1.0},
        {
            "encoder": "MLP",
            "mlp.width": 64,
            "dataset.dim": 8,
            "objective.temperature": "1",
            "N": 128,
        },
    ]
    assert len({configure(way).fingerprint for way in ways}) == 1


def test_parameters_describe_a_trial_completely():
    config = configure({"dataset": "digits", "crop.min_area": 0.5}, seed=4)
    assert configure(config.parameters, seed=4) == config


def test_every_parameter_but_the_logging_changes_the_fingerprint():
    given = {"optimiser": "sgd", "projector": "mlp"}  # So that no option is idle.
    base = configure(given)
    numbers = {name: v for name, v in base.parameters.items() if type(v) in (int, float)}
    changes = [{name: value / 2 if value else 0.5} for name, value in numbers.items()]
    changes = [change for change in changes if "projector_depth" not in change]
    changes += [{"projector_depth": 2}, {"nesterov": True}, {"optimiser": "lars"}]
    changes += [{"encoder": "linear"}, {"dataset": "laplace"}]
    assert [c for c in changes if configure(given | c).fingerprint == base.fingerprint] == [
        {"log_points": 10}
    ]
    assert configure(given, seed=1).fingerprint != base.fingerprint


def test_the_fingerprint_follows_the_datas_content_and_not_its_name(npz, images):
    data = {"a": load_npz(npz(**images)), "b": load_npz(npz(**images))}
    data["c"] = load_npz(npz(**images | {"x_test": images["x_test"][::-1]}))
    a, b, c = (configure({"dataset": name}, datasets=data).fingerprint for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"temprature": 1}, "temprature: unknown; did you mean temperature?"),
        ({"cnn.width": 8}, "cnn.width: is not used"),
        ({"d": True}, "d: True is not allowed"),
        ({"temperature": float("nan")}, "finite"),
        ({"encoder": "cnn"}, "cnn needs images"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(InvalidInput, match=message):
        configure(parameters)


def test_an_analyser_that_does_not_suit_is_refused_before_training():
    with pytest.raises(InvalidInput, match="probe: needs labelled data"):
        train([configure({"steps": 10**9})], analysers={"probe": {}})


def test_a_parts_name_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="taken"):
        register(type("Again", (Linear,), {"__module__": Linear.__module__}))


def test_parameters_metrics_and_query_options_never_share_a_name():
    options = {"sweep", "step", "layer", "format", "metric", "by", "limit", "cursor"}
    columns = {"trial_id", "sweep_id", "state", "seed", "data_hash", "fingerprint"}
    groups = [set(parameter_types()), set(all_metrics()), options, columns]
    assert len(set().union(*groups)) == sum(map(len, groups))


FIRST_DEFAULTS = json.loads(Path(__file__).with_name("first_defaults.json").read_text())


def test_a_fingerprint_leaves_out_each_option_at_its_first_default_alone():
    """To change a default, put the old one in `former_defaults`. Add a new option to the file."""
    owners = {name: part for name, part in parts(Part).items() if part.kind in PART_PARAMETERS}
    owners |= {"training": Training, "uploaded": UserDataset}
    implied = {
        f"{name}.{option}": owner.implied(option)
        for name, owner in owners.items()
        for option in owner.model_fields
    }
    assert implied == FIRST_DEFAULTS


@pytest.mark.parametrize(
    ("owner", "option", "name", "new", "others"),
    [
        (Training, "steps", "steps", 4000, {}),
        (Training, "projector_width", "projector_width", 64, {"projector": "mlp"}),
        (Mlp, "width", "mlp.width", 64, {}),
        (Gaussian, "dim", "dataset.dim", 64, {}),
    ],
)
def test_a_changed_default_parts_new_trials_from_stored_ones_and_changes_no_fingerprint(
    monkeypatch, owner, option, name, new, others
):
    stored, asked, plain = configure(others), configure(others | {name: new}), configure({})
    prints = [config.fingerprint for config in (stored, asked, plain)]
    field = owner.model_fields[option]
    try:
        with monkeypatch.context() as patch:
            patch.setattr(owner, "former_defaults", {option: field.default})
            patch.setattr(field, "default", new)
            owner.model_rebuild(force=True)
            assert configure(others).fingerprint == prints[1] != prints[0]
            again = [configure(config.parameters).fingerprint for config in (stored, asked, plain)]
            assert again == prints
    finally:
        owner.model_rebuild(force=True)


def test_configure_takes_the_short_names_of_a_spec():
    short = {"lr": 0.01, "batch_size": 16, "dim": 4, "optimizer": "sgd"}
    assert configure(short) == configure(
        {"learning_rate": 0.01, "N": 16, "d": 4, "optimiser": "sgd"}
    )
    with pytest.raises(InvalidInput, match="lr: sets learning_rate again"):
        configure({"learning_rate": 0.1, "lr": 0.1})


def test_an_unknown_name_is_not_answered_with_every_known_one():
    with pytest.raises(InvalidInput, match="see `cltheory catalog` for the choices"):
        configure({"?": 1})
