"""Gradients of the probabilities."""

import itertools
from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad, grad, gradcheck

import gumbelmax as gm


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def enumerated(logits, k):
    """Each ordered sample's chance, and the gradient of its logarithm."""
    weights = np.array([mpmath.exp(logit) for logit in logits])
    for order in itertools.permutations(range(len(weights)), k):
        left, chance, score = weights.copy(), 1, 0
        for item in order:
            chance *= left[item] / left.sum()
            score = score + (np.arange(len(left)) == item) - left / left.sum()
            left[item] = 0
        yield list(order), chance, score


@settings(max_examples=40)
@given(st.integers(2, 5), st.integers(1, 5), st.sampled_from([0, 0.1, 1, 3, 10, 30]), st.integers(0, 999))
def test_gradients_equal_enumeration(size, k, spread, seed):
    rng, k = np.random.default_rng(seed), min(k, size)
    values, relevance, by_rank = rng.normal(size=size) * spread, rng.normal(size=size), rng.normal(size=k)
    logits = leaf(values)
    with mpmath.workdps(150):
        law = list(enumerated(values, k))
        order, _, score = law[seed % len(law)]
        same = [(chance, score) for other, chance, score in law if set(other) == set(order)]
        of_set = sum(score * chance for chance, score in same) / sum(chance for chance, _ in same)
        of_reward = sum(score * chance * mpmath.fdot(relevance[other], by_rank) for other, chance, score in law)
        of_reward = of_reward.astype(float)
    (got,) = grad(gm.exposure(logits=logits, rank_weights=by_rank), logits, torch.tensor(relevance))
    np.testing.assert_allclose(got, of_reward, rtol=1e-7, atol=1e-9 * abs(of_reward).max())
    (got,) = grad(gm.ranking_log_prob(logits=logits, ranking=order), logits)
    np.testing.assert_allclose(got, score.astype(float), atol=1e-13)
    (got,) = grad(gm.subset_log_prob(logits=logits, subset=order), logits)
    np.testing.assert_allclose(got, of_set.astype(float), atol=1e-9)


@pytest.mark.parametrize(
    ("size", "k", "spread"),
    [(100, 10, 1), (100, 10, 5), (40, 1, 1), (3000, 2, 0.1), (3000, 20, 2), (200, 25, 30), (900, 250, 2)],
)
def test_exposure_of_light_and_heavy_items_has_the_slope_of_its_values(size, k, spread):
    rng = np.random.default_rng(0)
    values, direction, by_rank = rng.normal(size=size) * spread, rng.normal(size=size), rng.random(k)
    logits = leaf(values)
    (got,) = grad(gm.exposure(logits=logits, rank_weights=by_rank), logits, torch.tensor(direction))
    # The Jacobian is symmetric, so one directional derivative checks every entry of the gradient.
    around = gm.exposure(logits=values + np.array([[-2], [-1], [1], [2]]) * 2e-3 * direction, rank_weights=by_rank)
    np.testing.assert_allclose(got, np.array([1, -8, 8, -1]) @ around / 24e-3, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("lead", [0, 9, 200])
@pytest.mark.parametrize(("function", "name"), [(gm.ranking_log_prob, "ranking"), (gm.subset_log_prob, "subset")])
def test_draws_that_share_a_long_row_get_what_each_would_alone(function, name, lead):
    rng = np.random.default_rng(0)
    logits, cotangent = leaf(rng.normal(size=(2, 300)) + np.r_[lead, [0] * 298, -np.inf]), torch.ones(6, 2).cumsum(0)
    draws = np.array([[0, -1, -1], [5, 6, 7], [0, 5, 9], [5, 299, 1], [8, 0, -1], [7, 5, 2]])[:, None]
    shared, alone = (function(logits=given, **{name: draws}) for given in (logits, logits.expand(6, 2, 300)))
    torch.testing.assert_close(shared, alone, rtol=1e-13, atol=1e-13 * (name == "subset"))
    torch.testing.assert_close(*(grad(found, logits, cotangent) for found in (shared, alone)), rtol=1e-11, atol=0)


def test_a_pullback_called_after_its_transform_returns_a_plain_tensor():
    pullback = torch.func.vjp(lambda logits: gm.ranking_log_prob(logits=logits, ranking=[0]), leaf([0, 0]).detach())[1]
    (found,) = pullback(torch.tensor(1.0, dtype=torch.float64))
    np.testing.assert_allclose(found.numpy(), [0.5, -0.5])


def test_a_nearly_certain_item_keeps_its_tiny_gradient():
    logits = leaf([200.0, 0.0])
    (got,) = grad(gm.exposure(logits=logits, rank_weights=[1.0])[0], logits)
    np.testing.assert_allclose(got, np.exp(-200) * np.array([1, -1]), rtol=1e-9)


DRAWS = [[[0, 2, 3]], [[4, 0, -1]]]  # two for each of two rows
FUNCTIONS = {
    "exposure": partial(gm.exposure, rank_weights=[1, 0.5, 2]),
    "inclusion": partial(gm.inclusion_probabilities, k=2),
    "placement": partial(gm.placement_probabilities, k=3),
    "some placements": partial(gm.placement_probabilities, k=6, items=[[1, -1, 1], [4, 0, 2]], allow_short=True),
    "ranking": partial(gm.ranking_log_prob, ranking=DRAWS),
    "subset": partial(gm.subset_log_prob, subset=DRAWS),
}
VALUES = [[0.3, 1.1, 2.0, 0.7, 0.2], [1.5, 0.1, 0.4, 3.0, 0.9]]


@pytest.mark.parametrize("name", ["weights", "logits"])
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_gradcheck_in_the_distribution_and_the_temperature(function, name):
    def call(values, temperature):
        return function(**{name: values}, temperature=temperature)

    assert gradcheck(call, (leaf(VALUES), leaf(0.7)), atol=1e-7, rtol=1e-6)


def test_rank_weights_get_a_gradient_even_beside_an_array():
    assert gradcheck(lambda by_rank: gm.exposure(VALUES, rank_weights=by_rank, allow_short=True), leaf([1.0] * 7))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_masked_items_get_no_gradient_and_change_no_other(function):
    found = []
    for padding in 0, 2:
        weights, temperature = leaf(np.pad(VALUES, ((0, 0), (0, padding)))), leaf(2.0)
        found.append(grad(function(weights, temperature=temperature).square().sum(), (weights, temperature)))
    torch.testing.assert_close(found[1], (torch.nn.functional.pad(found[0][0], (0, 2)), found[0][1]))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_big_batch_in_any_dtype_gives_each_row_its_own_gradient(function):
    if "items" in function.keywords:
        function = partial(function, items=[1, 3])
    elif function.func in (gm.ranking_log_prob, gm.subset_log_prob):
        function = partial(function, **{key: [[[[0, 2]]], [[[4, 1]]]] for key in function.keywords})
    logits = torch.randn(3, 900, 5, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    row = logits[2:, 777:778].detach().double().requires_grad_()
    whole, alone = (grad(function(logits=given).square().sum(), given)[0] for given in (logits, row))
    torch.testing.assert_close(whole[2:, 777:778], alone.bfloat16())


def test_impossible_draws_temperature_zero_and_empty_requests_give_zeros():
    logits = leaf([0.0, 1.0, -np.inf])
    for result in (
        gm.ranking_log_prob(logits=logits, ranking=[0, 2]),
        gm.subset_log_prob(logits=logits, subset=[0, 2]),
        gm.subset_log_prob(logits=logits, subset={0, 1}),
        gm.ranking_log_prob(logits=logits, ranking=np.zeros((0, 1), int)),
        gm.ranking_log_prob(logits=logits, ranking=[]),
        gm.exposure(logits=logits, rank_weights=[2, 1], temperature=0)[0],
        gm.placement_probabilities(logits=logits, k=0),
        gm.inclusion_probabilities(logits=logits, k=0),
        gm.inclusion_probabilities(logits=logits.expand(0, 3), k=1),
    ):
        assert grad(result.sum(), logits)[0].tolist() == [0, 0, 0]


def test_a_policy_learns_the_best_ranking_from_its_exact_reward():
    logits, relevance = leaf([0.0] * 6), torch.tensor([1.0, 5, 0, 3, 2, 4], dtype=torch.float64)
    optimiser = torch.optim.Adam([logits], 0.3, maximize=True)
    for _ in range(100):
        optimiser.zero_grad()
        (reward := gm.exposure(logits=logits, rank_weights=[3, 2, 1]) @ relevance).backward()
        optimiser.step()
    assert 25.5 < reward < 26


def test_changes_between_the_passes_cannot_corrupt_a_gradient():
    logits, ranking = leaf([0.0, 0.0]), np.array([0])
    result = gm.ranking_log_prob(logits=logits, ranking=ranking)
    ranking[0] = 1
    assert grad(result, logits, retain_graph=True)[0].tolist() == [0.5, -0.5]
    with torch.no_grad():
        logits += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.backward()


def test_func_transforms_and_compile_give_the_same_gradient():
    def reward(logits):
        return gm.exposure(logits=2 * logits, rank_weights=[1, 0.5]).square().sum()

    logits = leaf(VALUES)
    (expected,) = grad(reward(logits), logits)
    torch.testing.assert_close(torch.func.grad(reward)(logits.detach()), expected)
    torch.testing.assert_close(torch.vmap(torch.func.jacrev(reward))(logits.detach()), expected)
    torch.testing.assert_close(grad(torch.compile(reward, backend="eager")(logits), logits)[0], expected)


def test_missing_derivatives_are_refused_and_never_zero():
    logits = leaf([0.0, 1.0])
    (first,) = grad(gm.ranking_log_prob(logits=logits, ranking=[0]), logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="ranking_log_prob has no second derivative"):
        (first.square().sum() + logits.sum()).backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        gm.inclusion_probabilities(forward_ad.make_dual(torch.ones(2), torch.ones(2)))
    with pytest.raises(TypeError, match="rank_weights is a list of tensors"):
        gm.exposure(logits=logits, rank_weights=[leaf(1.0)])
    with pytest.raises(ValueError, match="6,000 ranks is over the limit"):
        gm.inclusion_probabilities(leaf([1.0] * 9000), 6000).sum().backward()
