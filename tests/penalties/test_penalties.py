import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from torch.utils._python_dispatch import TorchDispatchMode

from skinv import _kernels
from skinv.penalties import (
    CORAL,
    DANN,
    EQRM,
    ERM,
    IBIRM,
    IRM,
    LEIR,
    MMD,
    Batch,
    CLOvE,
    Fishr,
    GroupDRO,
    TrainingSetup,
    VREx,
)
from skinv.penalties._registry import PENALTIES
from tests import reference

MODES = ("marginal", "conditional", "weighted")
FIXED_WIDTH = [
    ERM(),
    LEIR(gamma=0.4, gram_weight=0.3, n_queries=None),
    *(
        MMD(layer, mode, gamma=0.4, n_queries=None)
        for layer in ("representation", "output")
        for mode in MODES
    ),
    CLOvE(),
    CLOvE(width=1e-3),
    IRM(),
    IRM(unbiased=True),
    IRM(normalize=True),
    IBIRM(bottleneck_weight=0.5),
    VREx(),
    GroupDRO(),
    EQRM(),
    EQRM(quantile=0.3),
    EQRM(log_tail=-1000),
    CORAL(),
    Fishr(),
]
SCALED = [
    LEIR(gamma_scale=2.0, n_queries=None),
    MMD(n_queries=None),
    MMD("output", n_queries=None),
]
# The number of classes (None is regression), and the environments' sizes.
TASKS = [(2, (6, 6)), (4, (1, 5, 5, 8)), (None, (4, 7, 4))]


def cases(penalties):
    """Cross the penalties with the tasks that they support."""
    return [
        pytest.param(penalty, n_classes, sizes, id=f"{penalty!r}-{n_classes}")
        for penalty in penalties
        for n_classes, sizes in TASKS
        if n_classes is not None or penalty.supports_regression
    ]


def make_rows(n_classes, sizes, seed=0):
    """Draw a batch in NumPy, with three features. A regression has two outputs."""
    rng = np.random.default_rng(seed)
    n_rows = sum(sizes)
    if n_classes is None:
        output = rng.normal(size=(n_rows, 2))
        y = rng.normal(size=(n_rows, 2))
    else:
        n_logits = 1 if n_classes == 2 else n_classes
        output = rng.normal(size=(n_rows, n_logits))
        y = rng.permutation(n_rows) % n_classes
    features = rng.normal(size=(n_rows, 3))
    weights = rng.uniform(0.5, 2, n_rows)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return reference.Rows(features, output, y, weights, groups)


def cast(rows, dtype):
    rows.h = rows.h.astype(dtype)
    rows.z = rows.z.astype(dtype)
    if rows.y.dtype.kind == "f":
        rows.y = rows.y.astype(dtype)
    return rows


def build(penalty, rows, n_classes):
    setup = TrainingSetup(
        n_environments=len(rows.masks),
        n_inputs=100,
        n_features=rows.h.shape[1],
        n_classes=n_classes,
        generator=torch.Generator().manual_seed(0),
    )
    return penalty.build(setup).double().eval()


def leaves(rows, device="cpu"):
    """Return the features and the output, as tensors to differentiate by."""
    return [
        torch.tensor(x, requires_grad=True, device=device) for x in (rows.h, rows.z)
    ]


def make_batch(rows, h, z, seed=0, **options):
    return Batch(
        h,
        z,
        torch.tensor(rows.y).to(h.device),
        np.bincount(rows.groups).tolist(),
        weights=torch.tensor(rows.w).to(h),
        generator=torch.Generator().manual_seed(seed),
        **options,
    )


def value_and_gradient(module, rows, seed=0, device="cpu"):
    h, z = leaves(rows, device)
    value = module(make_batch(rows, h, z, seed))
    gradients = torch.autograd.grad(value + 0 * (h.sum() + z.sum()), (h, z))
    return torch.cat([value.detach()[None], *(g.flatten() for g in gradients)])


class Products(TorchDispatchMode):
    """Counts the multiplications in matrix products."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.__name__.startswith(("mm.", "addmm")):
            self.count += args[-2].numel() * args[-1].shape[1]
        return function(*args, **(kwargs or {}))


def set_tile_width(monkeypatch, n_queries):
    limits = _kernels._tiles._CPU_TILE._replace(max_queries=n_queries)
    monkeypatch.setattr(_kernels._tiles, "_CPU_TILE", limits)


@pytest.fixture
def narrow_tiles(monkeypatch):
    set_tile_width(monkeypatch, 5)


@pytest.mark.parametrize(
    ("dtype", "times", "tolerance"),
    [(np.float32, 23, 2e-3), (np.float64, 1, 1e-7)],
    ids=["single precision past a tile", "double precision"],
)
@pytest.mark.parametrize(("penalty", "n_classes", "sizes"), cases(FIXED_WIDTH + SCALED))
def test_value_matches_the_formula(
    penalty, n_classes, sizes, dtype, times, tolerance, monkeypatch
):
    monkeypatch.setattr("skinv.penalties._kernel._MEDIAN_ROWS", 1000)
    rows = make_rows(n_classes, np.multiply(sizes, times))
    logged = []
    expected = getattr(reference, type(penalty).__name__.lower())(penalty, rows)
    batch = make_batch(rows, *leaves(cast(rows, dtype)), on_total=logged.append)
    value = build(penalty, rows, n_classes).to(batch.output.dtype)(batch).item()
    assert value == pytest.approx(expected, rel=tolerance, abs=tolerance * 1e-5)
    assert logged[0].shape == (len(sizes),)
    assert logged[0].sum().item() == pytest.approx(value, rel=tolerance)
    assert_allclose(batch.risks.detach(), rows.risks(), rtol=tolerance)


@pytest.mark.parametrize(
    ("penalty", "n_classes", "sizes"),
    cases([*FIXED_WIDTH, *SCALED, LEIR(), MMD(), DANN(True)]),
)
def test_single_precision_gives_the_gradient_of_double(penalty, n_classes, sizes):
    results = []
    for dtype in (np.float64, np.float32):
        rows = cast(make_rows(n_classes, np.multiply(sizes, 23)), dtype)
        module = build(penalty, rows, n_classes).to(torch.from_numpy(rows.h).dtype)
        results.append(value_and_gradient(module.train(), rows)[1:])
    exact, single = results
    assert single.dtype == torch.float32
    assert (single - exact).norm() <= 0.01 * exact.norm()


@pytest.mark.parametrize("name", PENALTIES)
def test_a_penalty_reads_only_the_public_record_and_leaves_it_as_it_was(name):
    class Public:
        def __getattr__(self, name):
            assert not name.startswith("_")
            return getattr(batch, name)

    rows = make_rows(3, (5, 6))
    batch = make_batch(rows, *leaves(rows))
    before = dict(vars(batch))
    values = {k: v.clone() for k, v in before.items() if torch.is_tensor(v)}
    build(PENALTIES[name](), rows, 3).train()(Public())
    assert vars(batch).keys() == before.keys()
    assert all(getattr(batch, key) is value for key, value in before.items())
    assert all(getattr(batch, key).equal(value) for key, value in values.items())
    with pytest.raises(AttributeError):
        batch.risks = None


@pytest.mark.usefixtures("narrow_tiles")
@pytest.mark.parametrize(
    ("penalty", "n_classes", "sizes"),
    cases(
        [*FIXED_WIDTH[1:], LEIR(gamma=0.4, n_queries=7), MMD(gamma=0.4, n_queries=7)]
    ),
)
@pytest.mark.slow
def test_gradcheck(penalty, n_classes, sizes):
    rows = make_rows(n_classes, sizes)
    module = build(penalty, rows, n_classes)
    module.train()(make_batch(rows, *leaves(rows)))  # moves GroupDRO's weights
    assert torch.autograd.gradcheck(
        lambda h, z: module.eval()(make_batch(rows, h, z)), leaves(rows), atol=1e-7
    )


@pytest.mark.parametrize(("penalty", "n_classes", "sizes"), cases(SCALED))
@pytest.mark.slow
def test_scaled_gamma_differentiates_the_spread(penalty, n_classes, sizes, monkeypatch):
    rows = make_rows(n_classes, sizes)
    start = torch.tensor(rows.h if penalty.layer == "representation" else rows.z)
    # The median is detached, so the finite differences must hold it fixed too.
    ratio = _kernels.median_heuristic(start, penalty.gamma_scale) * start.var(0).sum()
    monkeypatch.setattr(
        _kernels, "median_heuristic", lambda z, _: ratio / z.detach().var(0).sum()
    )
    assert torch.autograd.gradcheck(
        lambda h, z: penalty.forward(make_batch(rows, h, z)), leaves(rows), atol=1e-7
    )


@given(
    st.sampled_from(SCALED),
    st.sampled_from([None, 2, 3]),
    st.lists(st.integers(2, 9), min_size=2, max_size=4),
    st.integers(1, 12),
)
def test_neither_tiles_nor_symmetry_change_the_gradient(penalty, task, sizes, width):
    rows = make_rows(task, sizes)
    in_one_tile = value_and_gradient(penalty.forward, rows)
    for features_for_symmetry in (1, np.inf):
        with pytest.MonkeyPatch.context() as patch:
            set_tile_width(patch, width)
            patch.setattr(
                _kernels._tiles, "_SYMMETRY_MIN_FEATURES", features_for_symmetry
            )
            tiled = value_and_gradient(penalty.forward, rows)
        assert_allclose(tiled, in_one_tile, atol=1e-12)


def test_symmetry_saves_a_third_of_the_products(monkeypatch):
    rows = make_rows(2, (200, 200))
    rows.h = np.tile(rows.h, 100)
    set_tile_width(monkeypatch, 20)
    flops = []
    for most_bytes in (0, 2**28):
        monkeypatch.setattr(_kernels._tiles, "_SYMMETRY_MAX_BYTES", most_bytes)
        with Products() as products:
            value_and_gradient(LEIR(n_queries=None).forward, rows)
        flops.append(products.count)
    assert flops[1] / flops[0] == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize(
    "penalty", [LEIR(), MMD(), MMD("output", "conditional")], ids=repr
)
@pytest.mark.slow
def test_sampled_estimates_average_to_the_exact_value_and_gradient(penalty):
    rows = make_rows(3, (7, 13))
    exact = value_and_gradient(penalty.set_params(n_queries=None).forward, rows)
    sampled = penalty.set_params(n_queries=6).forward
    estimates = torch.stack([value_and_gradient(sampled, rows, s) for s in range(600)])
    assert estimates[:, 0].std() > 0
    error = (estimates.mean(0) - exact).abs()
    assert (error <= 4.5 * estimates.std(0) / 600**0.5 + 1e-12).all()


def test_every_row_is_equally_likely_to_be_a_query(monkeypatch):
    counts = torch.zeros(23)
    for start in range(23):
        monkeypatch.setattr(torch, "randint", lambda *a, start=start, **k: start)
        queries = _kernels.sample_queries(23, 5, None)
        assert len(queries.unique()) == 5
        counts[queries] += 1
    assert (counts == 5).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", ["equal risks", "constant", "missing class", "far"])
@pytest.mark.parametrize("penalty", [*FIXED_WIDTH, *SCALED, DANN(True)], ids=repr)
def test_gradients_stay_finite(penalty, case, dtype):
    rows = make_rows(3, (6, 6))
    if case == "equal risks":
        for values in (rows.h, rows.z, rows.y, rows.w):
            values[6:] = values[:6]
    elif case == "constant":
        rows.h[:] = 1
        rows.z[:] = 0
    elif case == "missing class":
        rows.y[:6] = 0
    else:
        rows.h *= 1e3
        rows.z *= 1e3
    module = (
        build(penalty, cast(rows, dtype), 3).to(torch.from_numpy(rows.h).dtype).train()
    )
    assert value_and_gradient(module, rows).isfinite().all()


@pytest.mark.parametrize("step_size", [0, 0.5])
def test_groupdro_keeps_its_weights_over_steps(step_size):
    rows = make_rows(2, (4, 5, 6))
    penalty = GroupDRO(step_size)
    module = build(penalty, rows, 2).train()
    for n_steps in (1, 2, 3):
        value = module(make_batch(rows, *leaves(rows))).item()
        assert value == pytest.approx(reference.groupdro(penalty, rows, n_steps))


def test_groupdro_does_not_overflow():
    rows = make_rows(2, (4, 5))
    value = build(GroupDRO(1e6), rows, 2).train()(make_batch(rows, *leaves(rows)))
    assert value.item() == pytest.approx(rows.risks().max() - rows.risks().mean())


@pytest.mark.parametrize("conditional", [False, True])
def test_dann_reverses_the_gradient_for_the_encoder_only(conditional):
    rows = make_rows(3, (4, 5, 6))
    module = build(DANN(conditional), rows, 3)
    params = {k: v.detach().numpy() for k, v in module.named_parameters()}

    def loss(h, head_bias):
        hidden = h @ params["features.weight"].T + params["features.bias"]
        if conditional:
            hidden = (
                hidden + params["classes.weight"].T[rows.y] + params["classes.bias"]
            )
        logits = np.maximum(hidden, 0) @ params["head.weight"].T + head_bias
        losses = -log_softmax(logits, axis=1)[np.arange(len(h)), rows.groups]
        shares = rows.w / np.bincount(rows.groups, rows.w)[rows.groups]
        if conditional:
            shares = shares / np.bincount(rows.y, shares)[rows.y]
        return np.average(losses, weights=shares)

    h, z = leaves(rows)
    value = module(make_batch(rows, h, z))
    value.backward()
    bias = params["head.bias"]
    step = 1e-7
    assert value.item() == pytest.approx(loss(rows.h, bias))
    along_h = h.grad.numpy()
    along_bias = module.head.bias.grad.numpy()
    by_h = (loss(rows.h + step * along_h, bias) - value.item()) / step
    by_bias = (loss(rows.h, bias + step * along_bias) - value.item()) / step
    assert by_h == pytest.approx(-(along_h**2).sum(), rel=1e-4)
    assert by_bias == pytest.approx((along_bias**2).sum(), rel=1e-4)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("penalty", [*SCALED, CLOvE()], ids=repr)
def test_no_square_matrix_is_held(penalty):
    rows = make_rows(2, (1500, 1500))
    with LargestTensor() as largest:
        value_and_gradient(penalty.forward, rows)
    assert 3000 <= largest.size <= 3000 * 256


@pytest.mark.parametrize(
    "penalty",
    [*FIXED_WIDTH, *SCALED, MMD(n_queries=4), LEIR(n_queries=4), DANN(True)],
    ids=repr,
)
def test_no_penalty_reads_a_value_back_from_the_device(penalty, monkeypatch):
    # Meta tensors hold no values, and refuse to mix with tensors left on the CPU.
    monkeypatch.setattr(torch, "pdist", lambda z: z.new_empty(len(z)))
    rows = make_rows(3, (5, 6, 6))
    module = build(penalty, rows, 3).to("meta").train()
    assert value_and_gradient(module, rows, device="meta").is_meta


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("penalty", "n_classes", "sizes"),
    cases([*FIXED_WIDTH, *SCALED, LEIR(n_queries=4), DANN()]),
)
def test_cuda_agrees_with_the_cpu(penalty, n_classes, sizes):
    rows = make_rows(n_classes, sizes)
    on_cpu, on_gpu = (
        value_and_gradient(
            build(penalty, rows, n_classes).to(d).train(), rows, device=d
        )
        for d in ("cpu", "cuda")
    )
    assert_allclose(on_gpu.cpu(), on_cpu, atol=1e-9)


def test_batch_slices():
    rows = make_rows(2, (2, 3))
    assert make_batch(rows, *leaves(rows)).slices == [slice(0, 2), slice(2, 5)]
