import numpy as np
import pytest
import torch
from reference import has_mean, repeated
from scipy.special import log_softmax

import gumbelmax as gm

WEIGHTS = np.array([8, 0, 1, 1, 3, 0.2, 5, 2])
AMOUNTS = np.array([1.0, 100, -2, 5, 3, 10, 0, 4])


@pytest.mark.parametrize("name", ["weights", "logits"])
@pytest.mark.parametrize("temperature", [1, 0.3])
@pytest.mark.parametrize("shape", [(9,), (40, 7), (3, 5000), (1_500_001,)])
def test_fields_match_their_definitions(name, temperature, shape):
    logits = np.random.default_rng(0).normal(size=shape)
    given = {name: logits if name == "logits" else np.exp(logits), "temperature": temperature, "seed": 4}
    draws = gm.race(k=5, **given)
    keys = logits / temperature + gm.gumbel_noise(shape, seed=4)
    best = -np.sort(-keys)[..., :6]
    tempered = np.take_along_axis(logits, draws.items, -1) / temperature
    np.testing.assert_array_equal(draws.items, gm.sample(k=5, **given))
    np.testing.assert_allclose(draws.keys, best[..., :5], atol=1e-12)
    np.testing.assert_allclose(draws.clocks, np.exp(-best[..., :5]))
    np.testing.assert_allclose(draws.threshold, best[..., 5], atol=1e-12)
    np.testing.assert_allclose(
        draws.log_probs, np.take_along_axis(log_softmax(logits / temperature, -1), draws.items, -1)
    )
    np.testing.assert_allclose(draws.estimation_weights, -1 / np.expm1(-np.exp(tempered - best[..., 5:])))


def test_totals_and_means_are_unbiased():
    draws = gm.race(repeated(WEIGHTS, 200_000), 4, seed=0)
    amounts = AMOUNTS[draws.items]
    totals = (draws.estimation_weights * amounts).sum(-1)
    assert has_mean(totals, AMOUNTS[WEIGHTS > 0].sum())
    assert not has_mean(totals * 1.03, AMOUNTS[WEIGHTS > 0].sum())
    assert has_mean(draws.estimate(amounts), np.average(AMOUNTS, weights=WEIGHTS))
    np.testing.assert_allclose(draws.estimate(np.full(amounts.shape, 3), normalize=True), 3)


@pytest.mark.parametrize("offset", [1e20, -1e300])
def test_an_offset_changes_no_estimate(offset):
    plain, shifted = (gm.race(logits=np.full(50, level), k=4, seed=1) for level in (0.0, offset))
    np.testing.assert_allclose(shifted.estimation_weights, plain.estimation_weights)
    np.testing.assert_allclose(shifted.log_probs, -np.log(50))


@pytest.mark.parametrize("scale", [1e308, 1e-320])
def test_log_probs_survive_any_scale(scale):
    np.testing.assert_allclose(gm.race(np.full(4, scale), 2).log_probs, np.log(0.25))


def test_with_nothing_left_out_the_estimate_is_exact():
    draws = gm.race(WEIGHTS, 7, seed=0)
    assert draws.threshold == -np.inf
    assert draws.estimate(AMOUNTS[draws.items]) == pytest.approx(np.average(AMOUNTS, weights=WEIGHTS))
    assert gm.race([0, 2]).estimation_weights.tolist() == [1]


def test_estimates_of_infinite_variance_are_refused():
    with pytest.raises(ValueError, match="infinite variance"):
        gm.race(WEIGHTS).estimate([1.0])
    with pytest.raises(ValueError, match="infinite variance"):
        _ = gm.race(WEIGHTS).estimation_weights


def test_temperature_zero_shows_the_logits_and_estimates_nothing():
    draws = gm.race(WEIGHTS, 2, temperature=0)
    np.testing.assert_allclose([*draws.keys, draws.threshold], np.log([8, 5, 3]))
    assert draws.log_probs.tolist() == [0, -np.inf]
    with pytest.raises(ValueError, match="temperature 0"):
        draws.estimate([1, 2])


def test_values_may_be_vectors_along_any_axis():
    weights = np.random.default_rng(0).random((9, 4))
    values = np.random.default_rng(1).random((3, 4, 2))
    along, across = gm.race(weights, 3, axis=0, seed=1), gm.race(weights.T, 3, seed=1)
    np.testing.assert_allclose(along.estimate(values), across.estimate(values.swapaxes(0, 1)))
    assert along.estimate(values).shape == (4, 2)
    with pytest.raises(ValueError, match="one value for each drawn item"):
        along.estimate(weights)


def test_tensors_give_tensors_and_values_keep_their_gradient():
    draws = gm.race(torch.tensor(WEIGHTS), 3, seed=0)
    values = torch.ones(3, requires_grad=True)
    draws.estimate(values).backward()
    torch.testing.assert_close(values.grad, (draws.log_probs.exp() * draws.estimation_weights).float())
    assert draws.estimate([1, 2, 3]).item() == pytest.approx(gm.race(WEIGHTS, 3, seed=0).estimate([1, 2, 3]))


def test_race_checks_k_and_takes_empty_cases():
    with pytest.raises(ValueError, match="only 7 items"):
        gm.race(WEIGHTS, 8)
    assert gm.race(WEIGHTS, 0, seed=0).threshold == gm.race(WEIGHTS, 1, seed=0).keys[0]
    assert gm.race(np.ones((0, 5)), 2).keys.shape == (0, 2)


@pytest.mark.parametrize("name", ["weights", "logits"])
def test_an_estimates_gradient_is_unbiased(name):
    given = torch.tensor([3.0, 1, 0 if name == "weights" else -np.inf, 0.5, 2], dtype=torch.float64, requires_grad=True)
    costs, rows = torch.tensor([1.0, -2, 9, 4, 0]), given.expand(20_000, -1).clone()
    draws = gm.race(**{name: rows}, k=3, temperature=2.0, seed=1)
    (slopes,) = torch.autograd.grad(draws.estimate(costs[draws.items]).sum(), rows)
    tempered = given.clamp_min(1e-99).sqrt() if name == "weights" else (given / 2).exp()
    (exact,) = torch.autograd.grad((tempered * costs).sum() / tempered.sum(), given)
    assert all(has_mean(slopes[:, item], exact[item].item()) for item in (0, 1, 3, 4))
    assert not slopes[:, 2].any()
    assert torch.equal(draws.keys, gm.race(**{name: rows.detach()}, k=3, temperature=2.0, seed=1).keys)


@pytest.mark.parametrize("heat", [0.0, 0.5])
def test_a_races_gradients_stay_finite(heat):
    logits = torch.tensor([1, 2, 3, np.finfo(float).min, -np.inf], dtype=torch.float64, requires_grad=True)
    temperature = torch.tensor(heat, requires_grad=True)
    gm.race(logits=logits, k=1, temperature=temperature, seed=0).log_probs.sum().backward()
    assert torch.cat([logits.grad, temperature.grad[None]]).isfinite().all()
    assert bool(logits.grad.any()) == bool(heat)
