import copy

import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy, normalize
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cltheory_core import configure, train
from cltheory_core.configuration.analysers import default_analysers, suited
from cltheory_core.encoders.base import Encoder
from cltheory_core.encoders.solved import SOLVERS
from cltheory_core.precision import arithmetic, sound_convolutions
from cltheory_core.registry import parts
from cltheory_core.training.feed import Feed
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import DEVICES, pack, sizes

BF16 = {"dataset": "digits", "precision": "bfloat16"}
# Most CPUs emulate bfloat16, and take a minute for a step of a ResNet at the usual sizes.
SMALL = {"resnet18": {"resnet18.stem": "standard", "N": 4}}
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
# resnet50 is a slower resnet18, and a solved encoder takes no steps.
ENCODERS = [name for name in parts(Encoder) if name not in ("resnet50", *SOLVERS)]
PACKABLE = [name for name in ENCODERS if 3 in sizes(BF16 | {"encoder": name})]
every_encoder = pytest.mark.parametrize(
    ("encoder", "size"), [*((name, 1) for name in ENCODERS), *((name, 3) for name in PACKABLE)]
)
alone_and_packed = pytest.mark.parametrize("size", [1, 3], ids=["alone", "packed"])
pytestmark = pytest.mark.parametrize("device", DEVICES)


class Operations(TorchDispatchMode):
    """Each operation's name, and its floating-point arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        floats = [x for x in tree_leaves(args) if torch.is_tensor(x) and x.is_floating_point()]
        self.seen.append((op.overloadpacket.__name__, floats))
        return op(*args, **kwargs or {})

    def dtypes(self, names=None):
        return {x.dtype for name, xs in self.seen if names is None or name in names for x in xs}


def trainer_of(parameters, size, device, analysers=()):
    small = SMALL.get(parameters.get("encoder"), {})
    return PackTrainer(pack(BF16 | small | parameters, size), analysers, torch.device(device))


def losses(member):
    return [m.value for m in member.measurements if m.metric == "train.loss"]


@every_encoder
def test_training_matches_a_plain_autocast_loop(encoder, size, device):
    steady = {"learning_rate": 1e-3, "schedule": "constant"}
    trainer = trainer_of({"encoder": encoder, "log_points": 4} | steady, size, device)
    member = trainer.members[-1]
    network = copy.deepcopy(member.learner.network)
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)
    feed, expected = Feed([member.config], member.config.dataset.open(torch.device(device))), []
    with arithmetic():
        for _ in range(4):
            x = network.standardise(feed.next().row(0).views.flatten(0, 1))
            with torch.autocast(device, torch.bfloat16), sound_convolutions(device):
                z = network.projector(network.backbone(x))
            u, v = normalize(z.float(), dim=-1).chunk(2)
            loss = cross_entropy(u @ v.T / 0.5, torch.arange(len(u), device=device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            expected.append(loss.item())
    list(trainer.run())
    # A pack rounds a product before it adds the bias, so it agrees only to bfloat16's rounding.
    assert losses(member) == pytest.approx(expected, rel=1e-5 if size == 1 else 2e-3)


@pytest.mark.parametrize("encoder", PACKABLE)  # An untrained ResNet magnifies any rounding.
@alone_and_packed
def test_gradients_are_near_those_of_float32_but_not_equal(encoder, size, device):
    gradients = []
    for precision in ("bfloat16", "float32"):
        trainer = trainer_of({"encoder": encoder, "precision": precision}, size, device)
        trainer._update()
        gradients.append(torch.cat([p.grad.flatten() for p in trainer._stack.parameters.values()]))
    low, full = gradients
    assert cosine_similarity(low, full, dim=0) > 0.97
    assert 1e-4 < (low - full).norm() / full.norm() < 0.25


@every_encoder
@pytest.mark.parametrize("objective", ["infonce", "supervised"])
def test_the_networks_products_are_bfloat16_and_the_objectives_are_not(
    encoder, objective, size, device
):
    made = {
        "one_layer_cnn": {"encoder.padding": "none"},  # Not by Parseval.
        "vit": {"vit.depth": 1, "vit.width": 6},
        "resnet18": {"resnet18.stem": "small"},  # On a CPU, a strided 1x1 map is summed in float32.
    }.get(encoder, {})
    trainer = trainer_of({"encoder": encoder, "objective": objective} | made, size, device)
    network = trainer.members[0].learner.network
    layers = [m for m in network.modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv2d)]
    given = set()
    for layer in network.modules():
        if layer in layers or isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(lambda _, inputs, output: given.add(output.dtype))
    with Operations() as operations:
        trainer._update()
    products = [{x.dtype for x in xs} for name, xs in operations.seen if name in PRODUCTS]
    # The objective has one product, and two for its gradients. Attention has two, and four.
    exact = 3 + 6 * (encoder == "vit")
    assert products.count({torch.float32}) == exact
    trained = sum(layer.weight.requires_grad for layer in layers)
    assert products.count({torch.bfloat16}) == len(products) - exact >= len(layers) + trained
    assert given == {torch.bfloat16}
    rest = {"_log_softmax", "_log_softmax_backward_data", "linalg_vector_norm", "_fused_adam_"}
    assert operations.dtypes(rest) == {torch.float32}


@alone_and_packed
def test_an_energy_by_parseval_stays_float32(size, device):
    trainer = trainer_of({"encoder": "one_layer_cnn"}, size, device)
    network, given = trainer.members[0].learner.network, []
    for stage in (network.backbone, network.projector):
        stage.register_forward_hook(lambda _, inputs, output: given.append(output.dtype))
    trainer._update()
    assert given == [torch.float32, torch.bfloat16]


@alone_and_packed
def test_calibration_analysers_and_the_returned_network_never_see_bfloat16(size, device):
    analysers = suited(default_analysers(), pack(BF16, 1)[0])
    trainer = trainer_of({"steps": 1, "cnn.width": 4}, size, device, analysers)
    trainer._update()
    list(trainer.watch())  # The test of convergence is of the training's own loss.
    with Operations() as operations:
        next(trainer.run())
        trainer.members[0].learner.network(torch.zeros(2, 1, 8, 8, device=device))
    assert trainer.members[0].state == "finished"
    assert operations.dtypes() == {torch.float32, torch.float64}


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_tf32_follows_the_trial_and_not_the_callers_switches(precision, device):
    matmul, cudnn, seen = torch.backends.cuda.matmul, torch.backends.cudnn, set()
    trainer = trainer_of({"encoder": "mlp", "precision": precision}, 1, device)

    def look(*_):
        if trainer.step < 4:
            seen.update([matmul.allow_tf32, cudnn.allow_tf32, cudnn.rnn.fp32_precision == "tf32"])

    trainer.members[0].learner.network.backbone.register_forward_hook(look)
    callers = precision == "float32"
    with arithmetic("tf32" if callers else "float32"):
        list(trainer.run())
        assert matmul.allow_tf32 == cudnn.allow_tf32 == callers
    assert seen == {precision == "tf32"}


def test_precisions_share_a_control_but_neither_a_pack_nor_a_fingerprint(device):
    low, full = (pack(BF16 | {"precision": p}, 1)[0] for p in ("bfloat16", "float32"))
    assert low.pack_key != full.pack_key
    assert low.fingerprint != full.fingerprint
    assert configure({"precision": "float32"}).fingerprint == configure({}).fingerprint
    low, full = train([low, full], analysers={"alignment": {}}, device=device)
    assert low.control == full.control
    assert low.metrics["alignment"] != full.metrics["alignment"]
    assert low.metrics["alignment"] == pytest.approx(full.metrics["alignment"], abs=0.01)


@pytest.mark.parametrize("encoder", PACKABLE)
def test_a_diverged_member_leaves_its_pack_untouched(encoder, device):
    healthy, doomed = (pack(BF16 | {"encoder": encoder, "temperature": t}, 2) for t in (1, 1e-45))
    trainers = [
        PackTrainer([healthy[0], other[1]], [], torch.device(device)) for other in (doomed, healthy)
    ]
    for trainer in trainers:
        list(trainer.run())
    assert [member.state for member in trainers[0].members] == ["finished", "diverged"]
    assert losses(trainers[0].members[0]) == losses(trainers[1].members[0])
