"""gumbel_softmax, relaxed_topk and the distributions."""

import itertools
import math

import numpy as np
import pytest
import reference
import torch
from card import DEVICE, on_card
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.distributions import RelaxedOneHotCategorical
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import gumbelmax as gm
from gumbelmax.torch import Concrete, LogConcrete, PlackettLuce, gumbel_softmax, keys, relaxed_topk, score_function_loss

FIXED = {"seed": 3, "step": 1}
INF = math.inf


@pytest.fixture(params=["kernel", "plain"])
def route(request, monkeypatch):
    """Other devices take the plain route, which never reads a value. Here CPU tensors take it too."""
    if request.param == "plain":
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        monkeypatch.setattr(keys, "_temper", None)
    return request.param


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(dtype)


def indicator(logits, k, **address):
    return torch.zeros_like(logits).scatter(-1, gm.sample(logits=logits.detach(), k=k, **address), 1)


@settings(max_examples=80)
@given(
    st.sampled_from([(), (1,), (33,), (2, 50)]),
    st.sampled_from([1, 2, 7, 31, 64, 65, 128, 200, 1024, 1061]),
    st.sampled_from([torch.float32, torch.float64]),
    st.sampled_from([0.05, 1, 2.5]),
    st.sampled_from([0, 1e6]),
    st.integers(0, 2**63 - 1),
)
def test_it_is_the_softmax_of_the_race_keys(route, batch, size, dtype, tau, offset, seed):
    logits, address = 3 * normal(*batch, size, dtype=dtype) + offset, {"seed": seed, "step": seed % 5}
    logits[..., 1::3] = -INF
    noise = gm.gumbel_noise(logits.shape, like=logits, **address)
    expected, tolerance = ((logits.double() - offset + noise) / tau).softmax(-1), 50 * torch.finfo(dtype).eps / tau
    assert_close(gumbel_softmax(logits, tau, **address), expected.to(dtype), atol=tolerance, rtol=0)
    assert gumbel_softmax(logits, tau, True, **address).equal(indicator(logits, 1, **address))


def test_threads_axes_layouts_and_seeds_for_each_row_follow_sample(route, monkeypatch):
    monkeypatch.setattr(keys, "_NANOSECONDS", 1e4)
    logits, address = normal(6, 90, 70, dtype=torch.float32).transpose(0, 2), {"seed": np.arange(420).reshape(70, 6)}
    hard, soft = (gumbel_softmax(logits, 0.5, hard, 1, **address, step=2) for hard in (True, False))
    assert hard.is_contiguous()
    assert soft.is_contiguous()
    assert hard.argmax(1).equal(gm.sample(logits=logits, axis=1, **address, step=2))
    assert_close(soft[69, :, 5], gumbel_softmax(logits[69, :, 5], 0.5, seed=419, step=2))


def test_without_a_seed_it_follows_manual_seed():
    logits = normal(50, 9)
    torch.manual_seed(5)
    ours = [gumbel_softmax(logits, hard=True), gumbel_softmax(logits, hard=True), relaxed_topk(logits, 3, hard=True)]
    torch.manual_seed(5)
    assert_close(ours, [indicator(logits, k) for k in (1, 1, 3)])
    assert not ours[0].equal(ours[1])


@pytest.mark.parametrize("shape", [(3, 5), (2, 70), (300, 4)])
@pytest.mark.parametrize("tau", [0.7, "one", "rows"])
def test_derivatives_of_every_kind_pass_gradcheck(route, shape, tau):
    logits, mask = normal(*shape).requires_grad_(), torch.tensor([0, -INF] + [0] * (shape[1] - 2))
    if tau != 0.7:
        tau = (normal(shape[0], 1).exp() + 0.3 if tau == "rows" else torch.tensor(0.7).double()).requires_grad_()
    for function in (
        lambda logits, tau: gumbel_softmax(logits + mask, tau, **FIXED),
        lambda logits, tau: relaxed_topk(logits + mask, 2, tau=tau, **FIXED),
    ):
        assert gradcheck(function, (logits, tau), fast_mode=True, check_forward_ad=True)
        assert gradgradcheck(function, (logits, tau), fast_mode=True)


@pytest.mark.parametrize("function", [gumbel_softmax, lambda logits, **rest: relaxed_topk(logits, 3, **rest)])
def test_a_hard_sample_has_the_gradient_of_the_soft_one(route, function):
    logits, tau = normal(200, 8).requires_grad_(), torch.tensor(0.6, requires_grad=True)
    soft, hard = (
        grad(function(logits, tau=tau, hard=hard, **FIXED), (logits, tau), normal(200, 8) ** 2)
        for hard in (False, True)
    )
    assert_close(hard, soft)
    assert soft[0].any(1).all()


def test_float16_zeros_give_finite_rows():
    result = gumbel_softmax(torch.zeros(40_000, 1000, dtype=torch.float16), **FIXED)
    assert result.dtype == torch.float16
    assert ((result.sum(1, dtype=torch.float32) - 1).abs() < 2e-3).all()


@pytest.mark.parametrize(("dtype", "logit"), [(torch.bfloat16, 100), (torch.float32, 1e9), (torch.float64, 1e300)])
@pytest.mark.parametrize("tau", [1, 1e15])
def test_equal_large_logits_win_equally_often_at_any_tau(route, dtype, logit, tau):
    logits = torch.full((50_000, 2), logit, dtype=dtype)
    hard = gumbel_softmax(logits, tau, hard=True, **FIXED)
    assert reference.has_chance(hard[:, 0].bool().numpy(), 0.5)
    assert hard.equal(indicator(logits, 1, **FIXED))


@pytest.mark.parametrize("tau", [0, 1e-300, torch.zeros(()), torch.zeros(2000, 1)])
def test_tau_zero_is_the_one_hot_limit(route, tau):
    logits = normal(2000, 30, dtype=torch.float32).requires_grad_()
    for k, result in (1, gumbel_softmax(logits, tau, **FIXED)), (4, relaxed_topk(logits, 4, tau=tau, **FIXED)):
        assert result.equal(indicator(logits, k, **FIXED))
        assert not grad(result, logits, logits.detach())[0].any()


def test_masks_of_any_kind_keep_the_gradient_of_tau_finite(route):
    logits = torch.tensor([0.0, 1.0, 0.5, -INF, torch.finfo().min, -1e9])
    for value in 0.0, 0.01, 1.0:
        tau = torch.tensor(value, requires_grad=True)
        results = torch.stack((gumbel_softmax(logits, tau, **FIXED), relaxed_topk(logits, 2, tau=tau, **FIXED)))
        assert not results[:, 3:].any()
        assert grad(results.square().sum(), tau)[0].isfinite()


@pytest.mark.parametrize("route", ["plain"], indirect=True)
def test_faults_that_cannot_be_read_give_nan_rows(route):
    logits = torch.tensor([[0, 1], [0, math.nan], [0, INF], [-INF, -INF], [0, 1]])
    tau = torch.tensor([[1.0], [1], [1], [1], [-1]])
    for hard in False, True:
        assert gumbel_softmax(logits, tau, hard, **FIXED).isnan().all(1).tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_the_noise(route, reentrant):
    def block(logits):
        return (gumbel_softmax(logits, 0.5, True) * gumbel_softmax(logits) + relaxed_topk(logits, 2) ** 2).sum()

    gradients = []
    for run in block, lambda logits: checkpoint(block, logits, use_reentrant=reentrant):
        torch.manual_seed(0)
        run(logits := normal(20, 6).requires_grad_()).backward()
        gradients.append(logits.grad)
    assert_close(*gradients)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("generator", [torch.Generator(), np.random.default_rng(0)])
def test_checkpointing_refuses_a_generator_that_it_would_not_rewind(reentrant, generator):
    logits = normal(6).requires_grad_()
    for block in (
        lambda logits: gumbel_softmax(logits, seed=generator),
        lambda logits: relaxed_topk(logits, 2, seed=generator),
        lambda logits: logits[gm.sample(logits=logits, k=2, seed=generator)],
        lambda logits: gm.race(logits=logits, k=2, seed=generator).keys,
        lambda logits: Concrete(1, logits=logits).rsample(seed=generator),
        lambda logits: logits[PlackettLuce(logits=logits).sample(seed=generator)],
    ):
        block(logits)[0].backward()
        with pytest.raises(ValueError, match="does not rewind"):
            checkpoint(block, logits, use_reentrant=reentrant)[0].backward()


@pytest.mark.parametrize("shape", [(3, 5), (128, 1024)])
@pytest.mark.parametrize("hard", [False, True])
def test_selective_checkpointing_may_keep_every_step(shape, hard):
    def block(logits):
        return (gumbel_softmax(logits, 0.37, hard) * logits).sum()

    def keep_all():
        return create_selective_checkpoint_contexts(lambda *_, **__: CheckpointPolicy.MUST_SAVE)

    logits, gradients = normal(*shape).requires_grad_(), []
    for run in block, lambda logits: checkpoint(block, logits, use_reentrant=False, context_fn=keep_all):
        torch.manual_seed(0)
        gradients.append(grad(run(logits), logits))
    assert_close(*gradients)


def test_large_input_is_worked_in_place_with_the_same_results_and_derivatives(monkeypatch):
    def results(logits):
        return gumbel_softmax(logits, 0.7, **FIXED), gumbel_softmax(logits, 0.7, True, 0, **FIXED) * logits.exp()

    logits = normal(20, 70).index_fill(1, torch.tensor([3]), -50).requires_grad_()
    expected = with_gradients(results, logits)
    monkeypatch.setattr(keys, "_LARGE", 1)
    monkeypatch.setattr(keys, "tempered_keys", None)
    assert_close(with_gradients(results, logits), expected)
    assert gradcheck(lambda x: results(x)[0], logits, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(lambda x: results(x)[0], logits, fast_mode=True)
    with pytest.raises(ValueError, match=r"logits\[0, 99\] is nan"):
        gumbel_softmax(LONG)


def relaxations(logits, tau, **address):
    point, ranking = Concrete(tau, logits=logits), PlackettLuce(k=2, logits=logits)
    drawn = ranking.sample(**address)
    log_probs = logits.log_softmax(-1).gather(-1, drawn)
    return (
        gumbel_softmax(logits, tau, **address),
        gumbel_softmax(logits, 0.4, True, 0, **address),
        relaxed_topk(logits, 3, tau=tau, hard=True, **address),
        point.log_prob(point.rsample(**address)),
        ranking.log_prob(drawn),
        score_function_loss(drawn * tau, log_probs, replace=False),
    )


def with_gradients(function, *inputs, **address):
    results = function(*inputs, **address)
    return results, grad(sum(result.square().sum() for result in results), inputs)


def test_one_compiled_graph_gives_the_eager_results():
    inputs = normal(4, 9).requires_grad_(), normal().exp().requires_grad_()
    compiled = torch.compile(relaxations, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, *inputs, **FIXED), with_gradients(relaxations, *inputs, **FIXED))


def test_compiled_code_keeps_the_kernel_with_its_masks_and_checks_as_tau_falls():
    compiled = torch.compile(gumbel_softmax, fullgraph=True, backend="aot_eager")
    logits = torch.tensor([0.0, 1.0, -INF], requires_grad=True)
    for step in range(12):  # more than torch recompiles
        ours, eager = (function(logits, 0.9**step, seed=1, step=step) for function in (compiled, gumbel_softmax))
        assert_close((ours, grad(ours[0], logits)), (eager, grad(eager[0], logits)))
    with pytest.raises(ValueError, match=r"logits\[2\] is inf"):
        compiled(-logits, 0.5, seed=1, step=3)


def test_compiled_checkpoints_draw_fresh_noise_and_replay_it():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def twice(logits, tau):
        return checkpoint(gumbel_softmax, logits, tau, use_reentrant=False), gumbel_softmax(logits, tau)

    logits = normal(9).requires_grad_()
    for tau in torch.tensor([1.0, 0.5]):
        first, second = twice(logits, tau)
        assert not first.equal(second)
        assert_close(grad(first[0], logits)[0], first[0] * (torch.eye(9)[0] - first) / tau)


def test_the_triton_kernels_give_the_results_of_the_cpu(monkeypatch):
    inputs = normal(4, 9).requires_grad_(), normal().exp().requires_grad_()
    expected = with_gradients(relaxations, *inputs, **FIXED)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with on_card():
        got = with_gradients(relaxations, *(value.to(DEVICE) for value in inputs), **FIXED)
    assert_close(got, expected, check_device=False)


def test_no_value_is_read_from_a_device():
    logits, tau = (torch.ones(shape, device="meta", requires_grad=True) for shape in ((4, 9), (4, 1)))  # they have none
    point = Concrete(tau, logits)
    total = gumbel_softmax(logits, tau, True, **FIXED).sum() + point.log_prob(point.rsample(**FIXED)).sum()
    total = total + PlackettLuce(logits).log_prob(logits[:, :2].long()).sum()
    assert grad(total + score_function_loss(logits, logits, replace=False), logits)[0].shape == (4, 9)


def test_vmap_follows_its_randomness_setting():
    def three(logits):
        return torch.cat((gumbel_softmax(logits), relaxed_topk(logits, 2), PlackettLuce(logits=logits).sample()))

    for randomness, distinct in ("same", 1), ("different", 5):
        assert len(torch.vmap(three, randomness=randomness)(torch.zeros(5, 4)).unique(dim=0)) == distinct


def test_func_transforms_and_inference_mode():
    logits = normal(5).requires_grad_()
    expected = torch.autograd.functional.jacobian(lambda logits: gumbel_softmax(logits, **FIXED), logits)
    assert_close(torch.func.jacrev(lambda logits: gumbel_softmax(logits, hard=True, **FIXED))(logits), expected)
    assert_close(torch.func.jacfwd(lambda logits: relaxed_topk(logits, 1, **FIXED))(logits), expected)
    with torch.inference_mode():
        assert gumbel_softmax(logits, hard=True).sum() == 1


@settings(max_examples=80)
@given(
    st.integers(1, 90),
    st.floats(0, 1),
    st.sampled_from([0, 1, 30, 1e20]),
    st.sampled_from([1e-6, 0.01, 1, 100]),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_relaxed_top_k_lies_in_the_unit_cube_and_sums_to_k(route, size, share, spread, tau, dtype):
    logits, k = normal(20, size, dtype=dtype) * spread, round(share * size)
    result, chosen = relaxed_topk(logits, k, tau=tau, **FIXED), indicator(logits, k, **FIXED)
    assert 0 <= result.min() <= result.max() <= 1
    assert_close(result.sum(1), chosen.sum(1))
    assert (result.where(chosen == 1, 1).amin(1) >= result.where(chosen == 0, 0).amax(1)).all()
    assert relaxed_topk(logits, k, tau=tau, hard=True, **FIXED).equal(chosen)


def test_relaxed_top_k_caps_a_leader_and_tends_to_the_race(route):
    logits = torch.tensor([3.0, 0, 0], dtype=torch.float64) - gm.gumbel_noise(3, like=torch.ones(1), **FIXED)
    assert_close(relaxed_topk(logits, 2, **FIXED).tolist(), [1.0, 0.5, 0.5])
    assert_close(
        relaxed_topk(torch.tensor([1e20, 3, 0]), 2, **FIXED)[1:],
        gumbel_softmax(torch.tensor([-INF, 3, 0]), **FIXED)[1:],
    )
    logits = normal(100, 20)
    assert_close(relaxed_topk(logits, 1, tau=0.7, **FIXED), gumbel_softmax(logits, 0.7, **FIXED))
    gaps = [
        (relaxed_topk(logits, 5, tau=tau, **FIXED) - indicator(logits, 5, **FIXED)).norm() for tau in (1, 0.1, 1e-5)
    ]
    assert gaps[0] > gaps[1] > 1e-6 > gaps[2]


def test_empty_batches_pass_through(route):
    logits = torch.zeros(0, 4, requires_grad=True)
    for result in gumbel_softmax(logits, hard=True), relaxed_topk(logits, 2), Concrete(1, logits=logits).rsample():
        assert (result.shape, result.requires_grad) == ((0, 4), True)


def test_concrete_draws_gumbel_softmax_and_has_the_density_of_torch(route):
    logits, tau = normal(4, 6), torch.tensor(0.8, dtype=torch.float64)
    point = Concrete(tau, logits=logits).rsample((3,), **FIXED)
    assert_close(point, gumbel_softmax(logits.expand(3, 4, 6), tau, **FIXED))
    assert_close(LogConcrete(tau, logits.exp()).sample((3,), **FIXED), point.log())
    theirs = RelaxedOneHotCategorical(tau, logits=-logits)
    assert_close(Concrete(tau, logits=-logits).log_prob(point), theirs.log_prob(point))
    assert_close(Concrete(tau, logits=-logits).log_prob(point.clone()), theirs.log_prob(point))
    assert_close(LogConcrete(tau, logits=-logits).log_prob(point.log()), theirs.base_dist.log_prob(point.log()))


def test_the_density_beside_a_masked_item_integrates_to_the_chances_of_the_samples(route):
    law = Concrete(1.5, torch.tensor([3.0, 0.0, 1.0], dtype=torch.float64))
    x = torch.linspace(0, 1, 20_001, dtype=torch.float64)[1:-1]
    density = law.log_prob(torch.stack((x, 0 * x, 1 - x), -1)).exp()
    assert integrate.trapezoid(density, x) == pytest.approx(1, abs=1e-4)
    points = law.sample((50_000,), **FIXED)
    assert not points[:, 1].any()
    assert reference.has_chance((points[:, 0] < 0.4).numpy(), integrate.trapezoid(density[x <= 0.4], x[x <= 0.4]))
    assert law.log_prob(torch.ones(3) / 3) == -INF


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_cold_samples_have_a_finite_log_density_and_gradient(route, dtype):
    logits, densities = normal(10, dtype=dtype).requires_grad_(), []
    for kind in Concrete, LogConcrete:
        law, prior = kind(0.01, logits=logits), kind(0.02, torch.ones(10))
        value = law.rsample((2000,), **FIXED)
        assert law.log_prob(value).isfinite().all()
        densities.append(law.log_prob(value) - prior.log_prob(value))
        assert grad(densities[-1].mean(), logits)[0].isfinite().all()
    assert_close(*densities, atol=5e-3, rtol=0)


@pytest.mark.parametrize("kind", [Concrete, LogConcrete])
def test_a_temperature_for_each_row(route, kind):
    tau, logits = torch.tensor([[0.5], [1], [2]], dtype=torch.float64), normal(3, 2)
    law = kind(tau, logits=logits)
    value = law.sample(**FIXED)
    assert_close(
        law.log_prob(value),
        torch.stack([kind(t, logits=x).log_prob(v) for t, x, v in zip(tau, logits, value, strict=True)]),
    )
    assert kind(tau, logits=logits[0]).batch_shape == (3,)
    assert law.expand((5, 3)).log_prob(value).shape == (5, 3)

    def own_density(tau, weights):
        law = kind(tau, weights * torch.tensor([1, 0, 1, 1]))
        return law.log_prob(law.rsample(**FIXED))

    assert gradcheck(own_density, (tau.requires_grad_(), normal(3, 4).exp().requires_grad_()))


@pytest.mark.parametrize("kind", [Concrete, LogConcrete])
def test_the_lowest_float_masks_as_minus_infinity_does(route, kind):
    laws = [kind(0.5, logits=torch.tensor([0, 1, mask])) for mask in (torch.finfo().min, -INF)]
    assert_close(*(law.log_prob(law.sample((9,), **FIXED)) for law in laws))


def test_a_changed_sample_is_not_scored_by_its_old_logarithms():
    law = Concrete(0.01, logits=normal(50, 9, dtype=torch.float32))
    with pytest.raises(ValueError, match="no density there"):
        law.log_prob(law.sample(**FIXED).copy_(law.sample(seed=4, step=0)))


def test_rounded_points_pass_validation():
    for logits in torch.zeros(4, 200_000), normal(50, 9, dtype=torch.bfloat16):
        law = Concrete(0.5, logits=logits, validate_args=True)
        assert law.log_prob(gumbel_softmax(logits, 0.5, **FIXED)).isfinite().all()


def test_the_names_and_attributes_of_torch_work():
    class Cold(Concrete):
        def __init__(self, probs):
            super().__init__(0.1, probs=probs)

    ours, theirs = (law.expand((2, 3)) for law in (Cold(ONES), RelaxedOneHotCategorical(0.1, probs=ONES)))
    for name in "logits", "probs", "batch_shape", "event_shape":
        assert_close(getattr(ours, name), getattr(theirs, name))
    assert gumbel_softmax(ONES, eps=1e-10, **FIXED).equal(gumbel_softmax(ONES, **FIXED))


def test_draws_follow_a_temperature_that_an_optimiser_has_changed():
    logits, temperature = normal(50, 9), torch.ones((), requires_grad=True)
    laws = PlackettLuce(logits=logits, temperature=temperature), Concrete(temperature, logits=logits)
    temperature.data.fill_(0.25)
    assert laws[0].sample(**FIXED).equal(gm.sample(logits=logits, k=9, temperature=0.25, **FIXED))
    assert_close(laws[1].sample(**FIXED), gumbel_softmax(logits, 0.25, **FIXED))


@pytest.mark.parametrize("k", [None, 2])
def test_plackett_luce_draws_and_scores_rankings(route, k):
    weights = torch.tensor([4.0, 1, 2, 3], dtype=torch.float64)
    law, exact = PlackettLuce(weights**2, k, temperature=2), reference.ordered_law(weights, k or 4)
    assert_close(law.log_prob(torch.tensor([*exact])).exp(), torch.tensor([*exact.values()]))
    drawn = law.sample((30_000,), **FIXED)
    assert reference.follows(drawn, exact)
    assert drawn.equal(gm.sample(weights.expand(30_000, 4), k or 4, **FIXED))
    assert law.mode.tolist() == [0, 3, 2, 1][:k]
    assert law.expand((3,)).sample((2,)).shape == (2, 3, k or 4)


def test_plackett_luce_with_masks_and_extreme_logits(route):
    logits = torch.tensor([[40.0, 0, 0], [0, -INF, 1]], dtype=torch.float64, requires_grad=True)
    law, rankings = PlackettLuce(logits=logits, validate_args=True), torch.tensor([[0, 1, 2], [2, 0, -1]])
    assert law.sample(**FIXED)[1, 2] == -1
    assert_close(law.log_prob(rankings).exp().tolist(), [0.5, 1 / (1 + math.exp(-1))])
    assert law.log_prob(torch.tensor([1]))[1] == -INF
    assert gradcheck(
        lambda x, t: PlackettLuce(logits=x, temperature=t).log_prob(rankings), (logits, normal().exp().requires_grad_())
    )
    for ranking in [0, 0], [3], [-1, 0]:
        with pytest.raises(ValueError, match=r"ranking\[|distinct items"):
            law.log_prob(torch.tensor(ranking))
    every = torch.tensor(list(itertools.product(range(3), repeat=3)))
    assert law.support.check(every).sum() == 6


ONES = torch.ones(3, 2)
LONG = torch.zeros(2, 100).index_fill(1, torch.tensor([99]), math.nan)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gumbel_softmax(ONES, -1), ValueError, "tau is -1; it must not be negative"),
        (lambda: gumbel_softmax(ONES, math.nan), ValueError, "tau is nan"),
        (lambda: gumbel_softmax(ONES, torch.tensor(-1.0)), ValueError, "tau is -1.0"),
        (lambda: gumbel_softmax(ONES, torch.tensor([[1], [-2], [1]])), ValueError, r"tau\[1, 0\] is -2"),
        (lambda: gumbel_softmax(ONES, torch.ones(2)), ValueError, r"size 1 along the items.*unsqueeze\(-1\)"),
        (lambda: gumbel_softmax(ONES, torch.ones(2, 1)), ValueError, "does not fit"),
        (lambda: gumbel_softmax(ONES, True), TypeError, "tau is True"),
        (lambda: gumbel_softmax(ONES, dim=2), ValueError, "dim is 2"),
        (lambda: gumbel_softmax(ONES, seed=1), ValueError, "needs step="),
        (lambda: gumbel_softmax(ONES.long()), TypeError, "tensor of floats"),
        (lambda: gumbel_softmax([0.0]), TypeError, "logits is a list"),
        (lambda: gumbel_softmax(LONG), ValueError, r"logits\[0, 99\] is nan"),
        (lambda: gumbel_softmax(LONG.T, dim=0), ValueError, r"logits\[99, 0\] is nan"),
        (lambda: gumbel_softmax(torch.tensor([math.nan, 0]).half()), ValueError, r"logits\[0\] is nan"),
        (lambda: gumbel_softmax(torch.tensor([0, INF])), ValueError, r"logits\[1\] is inf"),
        (lambda: gumbel_softmax(torch.tensor([[0], [-INF]])), ValueError, r"logits\[1, :\] has nothing to draw"),
        (lambda: gumbel_softmax(torch.ones(2, 0)), ValueError, "nothing to draw"),
        (lambda: relaxed_topk(torch.tensor([0, -INF]), 2), ValueError, "only 1 item above -inf; lower k$"),
        (lambda: relaxed_topk(ONES, 1, seed=1), ValueError, "needs step="),
        (lambda: Concrete(0, ONES), ValueError, "must be positive"),
        (lambda: Concrete(torch.ones(3), ONES), ValueError, "size 1 along the items"),
        (lambda: Concrete(1, [1, -1]), ValueError, r"weights\[1\] is -1"),
        (lambda: make_fx(lambda x: gumbel_softmax(x))(ONES), NotImplementedError, "cannot record the noise"),
        (lambda: Concrete(1, ONES, probs=ONES), TypeError, "only one"),
        (lambda: Concrete(1, ONES, validate_args=False).log_prob(torch.ones(1)), ValueError, "needs 2 items"),
        (lambda: Concrete(1, ONES, validate_args=True).log_prob(torch.tensor([2.0, -1])), ValueError, "support"),
        (lambda: Concrete(1), TypeError, "either weights or logits"),
        (lambda: Concrete(1, [1, 1]).log_prob(torch.tensor([1.0, 0])), ValueError, r"value\[1\] is 0.0.*LogConcrete"),
        (lambda: Concrete(1, [1, 1], validate_args=True).log_prob(torch.ones(2)), ValueError, "support"),
        (lambda: LogConcrete(1, ONES).rsample(seed=1), ValueError, "needs step="),
        (lambda: PlackettLuce(ONES, 3), ValueError, "only 2 items"),
        (lambda: PlackettLuce([0, 0]), ValueError, "nothing to draw"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
