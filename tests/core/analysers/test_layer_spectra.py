"""Relations, exponents and cosines within layers: planted, unrelated, and worked out by hand."""

import threading

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import preprocessing
from torch import nn
from torch.func import functional_call, grad, hessian, vmap
from torch.nn.functional import cross_entropy

from cltheory_core import configure, train
from cltheory_core.analysers.layers._held_out_loss import HeldOutLoss
from cltheory_core.analysers.layers._moments import LayerMoments, SideMoments, layer_moments
from cltheory_core.analysers.layers._shared import input_rows, matrix_of, output_rows, written_out
from cltheory_core.analysers.layers.layer_exponents import exponents
from cltheory_core.analysers.layers.layer_relations import LayerRelations, relations
from cltheory_core.analysers.layers.spectral_cosines import SpectralCosines, Spectrum, cosines
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.encoders.solved import SOLVERS
from cltheory_core.theory.layers import entry_correlation, unrelated_correlation
from cltheory_core.training.learners import build_learner
from tests.core.devices import TRIALS, label, pack

WIDTH = 64
SPECTRUM = np.arange(1.0, WIDTH + 1) ** -1.5
SIX = [f"{pair}_{side}" for side in ("in", "out") for pair in ("hg", "hz", "gz")]
SMALL = {"objective": "supervised", "dataset": "digits", "augmentation_strength": 0, "d": 4}
TINY_MLP = SMALL | {"encoder": "mlp", "mlp.width": 3, "mlp.depth": 1, "N": 100}


def rotated(values, seed):
    basis = stats.ortho_group.rvs(len(values), random_state=seed)
    return torch.tensor(basis * values @ basis.T)


def layer(h, g, z):
    side = SideMoments({"h": h, "g": g, "z": z}, whole=True)
    return LayerMoments("planted", (WIDTH, WIDTH), 1000, {"in": side, "out": side})


def subject_of(parameters):
    config = configure(parameters)
    source = config.dataset.open(torch.device("cpu"))
    learner = build_learner(config, source.moments)
    subject = TrialSubject(config, learner.network.eval(), source, learner=learner)
    arrays = config.dataset.arrays()
    return subject, torch.tensor(arrays.x_test).movedim(-1, 1), torch.tensor(arrays.y_test)


def proportional(first, second):
    return first / first.norm() == pytest.approx(second.double() / second.norm(), abs=2e-4)


def test_aligned_matrices_score_one_in_all_six_relations():
    found = relations(layer(*(scale * rotated(SPECTRUM, 0) for scale in (1, 1e-9, 40))))
    assert [found[f"relation_{name}"] for name in SIX] == pytest.approx([1] * 6)
    assert found["relation_excess"] > 0.9


@pytest.mark.parametrize(("values", "null"), [(SPECTRUM, 0.07), (np.linspace(0.1, 1, WIDTH), 0.81)])
def test_unrelated_matrices_score_their_null_which_is_high_for_a_flat_spectrum(values, null):
    found = relations(layer(*(rotated(values, seed) for seed in range(3))))
    assert found["relation_hg_in"] == pytest.approx(null, abs=0.05)
    assert found["relation_excess"] == pytest.approx(0, abs=0.03)


def test_a_correlation_is_numpys_and_its_null_the_mean_over_rotations():
    a, values = rotated(SPECTRUM**0.3, 0) + 0.01, SPECTRUM**0.5
    others = [rotated(values, seed) for seed in range(1, 200)]
    literal = [np.corrcoef(a.flatten(), b.flatten())[0, 1] for b in others]
    assert entry_correlation(a, others[0]) == pytest.approx(literal[0])
    assert unrelated_correlation(a, others[0]) == pytest.approx(np.mean(literal), abs=0.01)


@pytest.mark.parametrize("power", [-1, 0.5, 1, 3])
def test_planted_exponents_are_recovered(power):
    found = exponents(layer(*(rotated(SPECTRUM**p, 0) for p in (power, 2, 1))), ranks=32)
    assert [found[f"power_{name}"] for name in SIX] == pytest.approx([power / 2, power, 2] * 2)
    assert (found["decay_z"], found["decay_g_in"]) == pytest.approx((1.5, 3))
    assert (found["power_hz_in_r2"], found["decay_z_r2"]) == pytest.approx((1, 1))


def test_unrelated_matrices_have_no_power_law_however_alike_their_spectra():
    found = exponents(layer(*(rotated(SPECTRUM, seed) for seed in range(3))), ranks=64)
    assert [found[f"power_{name}"] for name in SIX] == pytest.approx([0] * 6, abs=0.15)
    assert max(found[f"power_{name}_r2"] for name in SIX) < 0.1


def test_a_fit_leaves_out_what_a_low_rank_makes_zero():
    low = rotated(np.where(np.arange(WIDTH) < 5, SPECTRUM, 0), 0)
    found = exponents(layer(low @ low, torch.eye(WIDTH).double(), low), ranks=32)
    assert (found["decay_z"], found["power_hz_in"]) == pytest.approx((1.5, 2))
    assert "power_hg_in" not in found


def test_random_spectra_have_a_cosine_near_one_which_the_null_exposes():
    def wishart(seed):
        x = np.random.default_rng(seed).standard_normal((2000, 256))
        return Spectrum(torch.tensor(np.linalg.eigvalsh(x.T @ x)).flip(0), (2000, 256))

    steep = Spectrum(torch.tensor(np.arange(1.0, 257) ** -2), (256, 256))
    found = cosines({"h": wishart(0), "g": wishart(1), "z": steep})
    assert found["cosine_h_g"] > 0.9999
    assert 1 > found["null_cosine_h_g"] == pytest.approx(found["cosine_h_g"], abs=1e-4)
    assert found["cosine_h_z"] < 0.2 < 0.8 < found["null_cosine_h_z"]
    assert cosines({"h": steep, "z": steep})["cosine_h_z"] == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1},
        {"groups": 2, "dilation": 2},
        {"padding": "same", "padding_mode": "circular"},
    ],
    ids=str,
)
def test_a_convolution_is_its_matrix_on_patches(options):
    convolution, x = nn.Conv2d(4, 6, (3, 2), bias=False, **options), torch.randn(3, 4, 7, 8)
    rows = input_rows(convolution, x) @ matrix_of(convolution).T
    torch.testing.assert_close(rows, output_rows(convolution, convolution(x)))


@pytest.mark.parametrize("n", [7, 100, 1000])
def test_moments_are_of_each_samples_own_gradient_over_the_whole_held_out_split(n):
    subject, x, y = subject_of(TINY_MLP | {"N": n})
    network, head = subject.network, subject.learner.classifier
    h, w = network.features(x).detach(), network.projector.weight.detach()
    g = vmap(grad(lambda z, c: cross_entropy(head(z), c)))(network(x).detach(), y).detach()
    found = layer_moments(HeldOutLoss(subject, len(x)), 64, normalise=False)
    assert [one.name for one in found] == ["network.backbone.1", "network.projector", "classifier"]
    assert found[1].rows == 2 * 359
    for side, rows, slopes, z in (("in", h, g @ w, w.T @ w), ("out", h @ w.T, g, w @ w.T)):
        matrices = found[1].sides[side].matrices
        assert matrices["h"] == pytest.approx(rows.T @ rows / len(x), abs=1e-6)
        assert matrices["z"] == pytest.approx(z, abs=1e-6)
        assert proportional(matrices["g"], slopes.T @ slopes)


def test_by_default_h_and_g_are_scaled_to_unit_length_and_centred():
    subject, x, y = subject_of(TINY_MLP)
    network, head = subject.network, subject.learner.classifier
    h, w = network.features(x).detach(), network.projector.weight.detach()
    g = vmap(grad(lambda z, c: cross_entropy(head(z), c)))(network(x).detach(), y).detach()
    assert not h.any(dim=1).all()
    found = LayerRelations().layers(subject)[0][1]
    for side, both in (("in", (h, g @ w)), ("out", (h @ w.T, g))):
        for name, rows in zip("hg", both, strict=True):
            units = preprocessing.normalize(rows[rows.any(dim=1)])
            expected = np.cov(units.T, bias=True)
            assert found.sides[side].matrices[name].numpy() == pytest.approx(expected, abs=1e-5)


def test_a_confident_classifiers_gradients_keep_their_directions():
    """Each sums to 0 over the classes, however small it is."""
    subject, x, y = subject_of(TINY_MLP | {"mlp.width": 64, "d": 32})
    z = subject.network(x).detach()
    fitted = torch.linalg.lstsq(z, 20.0 * nn.functional.one_hot(y), driver="gelsd").solution
    subject.learner.classifier.weight.data = fitted.T
    values, _ = LayerRelations().layers(subject)[0][-1].sides["out"].eigenpairs["g"]
    assert (values > 0).sum() == 9


def test_a_convolutions_gradients_are_of_each_position():
    subject, x, y = subject_of(SMALL | {"cnn.width": 2})
    network = subject.network
    maps = network.backbone[:4](network.standardise(x)).detach().requires_grad_()
    logits = subject.learner.classifier(network.projector(network.backbone[4:](maps)))
    (g,) = torch.autograd.grad(cross_entropy(logits, y), maps)
    found = layer_moments(HeldOutLoss(subject, len(x)), 64, normalise=False)[1]
    assert (found.shape, found.rows) == ((4, 18), 2 * 359 * 4)
    assert proportional(found.sides["out"].matrices["g"], torch.einsum("nchw,ndhw->cd", g, g))
    maps = maps.detach()
    assert proportional(found.sides["out"].matrices["h"], torch.einsum("nchw,ndhw->cd", maps, maps))


def test_a_wide_side_is_sampled_and_has_no_spectra():
    subject, _, _ = subject_of(TINY_MLP)
    with torch.no_grad():
        whole, cut = (LayerRelations(widest=w).measure(subject) for w in (64, 48))
    name = "relation_gz_in:layer1"
    assert cut.values[name] == pytest.approx(whole.values[name], abs=0.05)
    assert "layer 1: a side is wider" in cut.notes[1]
    found = exponents(LayerRelations(widest=48).layers(subject)[0][0], ranks=8)
    assert "decay_h_in" not in found
    assert "decay_h_out" in found


def test_an_energy_by_parseval_is_watched_as_its_convolution():
    subject, x, _ = subject_of(SMALL | {"encoder": "one_layer_cnn", "encoder.size": 3})
    torch.testing.assert_close(written_out(subject.network)(x), subject.network(x))
    assert layer_moments(HeldOutLoss(subject, 64), 64, normalise=True)[0].shape == (32, 9)


@pytest.mark.parametrize("curvature", ["network", "layers"])
def test_the_matrix_free_spectra_are_those_of_the_dense_matrices(curvature):
    subject, x, y = subject_of(TINY_MLP)
    model = nn.Sequential(subject.network, subject.learner.classifier)
    weights = {name: w.detach() for name, w in model.named_parameters()}
    if curvature == "layers":
        weights = {"0.backbone.1.weight": weights["0.backbone.1.weight"]}
    flat = torch.cat([w.flatten() for w in weights.values()])

    def loss(entries, inputs, labels):
        parts = zip(
            weights.items(), entries.split([w.numel() for w in weights.values()]), strict=True
        )
        scores = functional_call(model, {n: p.view_as(w) for (n, w), p in parts}, inputs)
        return cross_entropy(scores, labels)

    each = vmap(grad(loss), (None, 0, 0))(flat, x[:, None], y[:, None]).detach()
    dense = {"hessian": hessian(loss)(flat, x, y).detach(), "fisher": each.T @ each / len(x)}
    tops = {name: torch.linalg.eigvalsh(matrix).flip(0)[:5] for name, matrix in dense.items()}
    with torch.no_grad():
        found = SpectralCosines(top=5, curvature=curvature).measure(subject).values
    for name, top in tops.items():
        suffix = ":layer1" if curvature == "layers" else ""
        assert found[f"{name}_top{suffix}"] == pytest.approx(top[0].item(), rel=1e-3)
    expected = torch.cosine_similarity(*tops.values(), dim=0).item()
    assert found["cosine_hessian_fisher:layer1"] == pytest.approx(expected, abs=1e-4)


def test_cosines_without_curvature_need_no_copy_beyond_that_for_the_layers():
    subject, _, _ = subject_of(TINY_MLP)
    LayerRelations().measure(subject)
    subject.learner.lock = threading.Lock()  # Which cannot be copied.
    assert "cosine_h_z" in SpectralCosines(curvature="none").measure(subject).values


def test_the_rival_starts_of_nce_change_no_cosine_and_no_null():
    ica = {"objective": "nce", "nce.energy": "ica", "dataset": "mixed_laplace", "steps": 0}
    configs = [configure(ica | {"nce.starts": starts}) for starts in (1, 4)]
    alone, raced = train(configs, analysers={"spectral_cosines": {"samples": 256}})
    assert "null_cosine_z_hessian" in alone.metrics
    assert raced.metrics == pytest.approx(alone.metrics)


def test_zero_embeddings_neither_drown_the_gradients_nor_end_the_trial():
    masked = {"dataset.dim": 8, "encoder": "linear", "augmentation": "masking", "d": 4, "steps": 2}
    chosen = {"layer_relations": {"samples": 2048}, "spectral_cosines": {"samples": 2048, "top": 2}}
    (result,) = train([configure(masked)], analysers=chosen)
    assert result.state == "finished"
    assert any("exactly zero" in note for note in result.notes)
    assert result.metrics["fisher_top"] < 1e4


def test_a_layer_that_cannot_be_watched_is_named():
    subject, _, _ = subject_of(TINY_MLP)
    subject.network.backbone.extend([nn.Unflatten(1, (1, 3)), nn.Conv1d(1, 1, 1), nn.Flatten()])
    with torch.no_grad():
        assert "Conv2d: backbone.4" in LayerRelations().measure(subject).notes[1]


# ResNets differ only in size, a solved encoder has no layer, and a table no held-out sample.
EACH_PART = [
    trial
    for trial in TRIALS
    if trial.keys() in ({"dataset", "objective"}, {"dataset", "encoder"})
    and trial.get("encoder") not in ("resnet50", "table", *SOLVERS)
]


@pytest.mark.parametrize("parameters", EACH_PART, ids=label)
def test_any_objective_and_encoder_is_measured_and_left_as_it_was(parameters):
    narrow = {} if "encoder" in parameters else {"encoder": "linear"}
    narrow |= (
        {"vit.width": 6, "vit.depth": 1, "vit.patch": 4} if "vit" in parameters.values() else {}
    )
    (config,) = pack(parameters | narrow | {"steps": 1}, 1)
    slow = parameters.get("encoder") in ("resnet18", "cnn")
    cheap = {"samples": 48, "widest": 24}
    cosines = cheap | {"top": 2, "curvature": "none" if slow else "network"}
    chosen = {"layer_relations": cheap, "layer_exponents": cheap, "spectral_cosines": cosines}
    watched, plain = (train([config], analysers=some)[0] for some in (chosen, {}))
    assert "relation_hg_in:layer1" in watched.metrics
    assert slow or {"hessian_top", "fisher_top"} < watched.metrics.keys()
    states = (result.network.state_dict() for result in (watched, plain))
    torch.testing.assert_close(*states, atol=0, rtol=0)
