"""score_function_loss, WeightedSampler and the examples."""

import itertools
import math
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.data import DataLoader

import gumbelmax as gm
from gumbelmax.torch import WeightedSampler, score_function_loss


def every_sample(log_probs, k, replace):
    """All samples of k draws, and their chances. Without replacement only the set matters."""
    items = range(len(log_probs))
    drawn = torch.tensor(list(itertools.product(items, repeat=k) if replace else itertools.combinations(items, k)))
    log_probs = log_probs.detach()
    return drawn, (log_probs[drawn].sum(1) if replace else gm.subset_log_prob(logits=log_probs, subset=drawn)).exp()


@settings(max_examples=60)
@given(st.integers(2, 5), st.integers(1, 5), st.booleans(), st.sampled_from([0, 1, 5, 40]), st.integers(0, 999))
def test_the_value_and_its_first_two_derivatives_are_unbiased(size, k, replace, spread, seed):
    rng = np.random.default_rng(seed)
    start, direction, costs = torch.tensor(rng.normal(size=(3, size)))
    x = torch.zeros((), dtype=torch.float64, requires_grad=True)
    log_probs, losses = (start * spread + x * direction).log_softmax(0), (costs + x) ** 2
    drawn, chances = every_sample(log_probs, min(k, size), replace)
    estimate = score_function_loss(losses[drawn], log_probs[drawn], replace=replace, reduction="none") @ chances
    exact = log_probs.exp() @ losses
    for _ in range(3):
        assert_close(estimate, exact, atol=1e-8, rtol=1e-8)
        estimate, exact = (grad(value, x, create_graph=True)[0] for value in (estimate, exact))


def three_bernoullis(k, replace):
    """The mean and variance of the estimated gradient in their shared logit."""
    bits = torch.tensor(list(itertools.product([0.0, 1.0], repeat=3)), dtype=torch.float64)
    losses = (bits - torch.tensor([0.6, 0.51, 0.48], dtype=torch.float64)).square().sum(1)
    drawn, chances = every_sample(torch.full((8,), -math.log(8), dtype=torch.float64), k, replace)
    logit = torch.zeros(len(drawn), 1, 1, dtype=torch.float64, requires_grad=True)
    log_probs = torch.distributions.Bernoulli(logits=logit).log_prob(bits[drawn]).sum(-1)
    estimates = grad(score_function_loss(losses[drawn], log_probs, replace=replace, reduction="sum"), logit)[0].ravel()
    return float(chances @ estimates), float(chances @ (estimates + 0.045) ** 2)


def test_three_bernoullis_have_the_published_gradient_and_no_variance_at_k_8():
    means, variances = zip(*(three_bernoullis(k, False) for k in range(1, 9)), strict=True)
    independent = [three_bernoullis(k, True) for k in (2, 4)]
    assert [*means, *(mean for mean, _ in independent)] == pytest.approx([-0.045] * 10, abs=1e-9)
    assert list(variances) == sorted(variances, reverse=True)
    assert variances[7] < 1e-20 < variances[6]
    assert variances[1] < independent[0][1] < variances[0] / 10
    assert variances[3] < independent[1][1] < independent[0][1]


@pytest.mark.parametrize(("size", "k"), [(10**6, 3), (2000, 300), (300, 299)])
def test_equally_likely_draws_have_a_closed_form(size, k):
    log_probs = torch.full((k,), -math.log(size), dtype=torch.float64, requires_grad=True)
    losses = torch.arange(k, dtype=torch.float64) + 1e6
    (got,) = grad(score_function_loss(losses, log_probs, replace=False), log_probs)
    assert_close(got, (1 - 1 / size) * (losses - losses.mean()) / (k - 1), rtol=1e-8, atol=1e-8)


def test_padding_axes_and_narrow_floats():
    logits = torch.tensor([0.0, 1.0, -math.inf], dtype=torch.bfloat16, requires_grad=True)
    log_probs, losses = logits.log_softmax(0)[:, None].expand(3, 2000), torch.tensor([[1], [5], [math.nan]])
    loss = score_function_loss(losses.expand(3, 2000), log_probs, replace=False, dim=0)
    assert loss.item() == pytest.approx(3.924, abs=0.02)
    assert grad(loss, logits)[0].tolist() == pytest.approx([-0.786, 0.786, 0], abs=0.02)


@pytest.mark.parametrize("replace", [True, False])
def test_reductions_agree_along_any_axis(replace):
    x = torch.randn(3, 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    losses, log_probs = x.square(), x.log_softmax(1) - 1
    each = score_function_loss(losses.mT, log_probs.mT, replace=replace, reduction="none")
    for reduction, expected in ("sum", each.sum()), ("mean", each.mean()):
        got = score_function_loss(losses, log_probs, replace=replace, dim=1, reduction=reduction)
        assert_close(*((value, grad(value, x, retain_graph=True)) for value in (got, expected)))


WEIGHTS = np.array([4.0, 1, 0, 2, 3])


def test_an_epoch_is_a_sample_and_feeds_a_data_loader():
    for replace, count in (True, 5), (False, 4):
        sampler = WeightedSampler(WEIGHTS, replace=replace, seed=7)
        loader = DataLoader(range(5), batch_size=2, sampler=pickle.loads(pickle.dumps(sampler)), num_workers=1)
        for epoch in range(2):
            expected = gm.sample(WEIGHTS, count, replace=replace, seed=7, step=epoch).tolist()
            assert list(sampler) == torch.cat(list(loader)).tolist() == expected
        assert len(sampler) == count
        assert type(next(iter(sampler))) is int


def test_it_takes_the_arguments_of_weighted_random_sampler():
    expected = gm.sample(WEIGHTS, 4, seed=torch.Generator().manual_seed(1)).tolist()
    assert list(WeightedSampler(WEIGHTS, 4, False, torch.Generator().manual_seed(1))) == expected
    assert list(WeightedSampler(WEIGHTS, 4, replacement=False, generator=torch.Generator().manual_seed(1))) == expected


def test_set_epoch_takes_over_from_the_count_of_passes():
    sampler, later = (WeightedSampler(logits=torch.zeros(99).bfloat16(), seed=1, step=step) for step in (0, 6))
    assert list(sampler) != list(sampler)
    sampler.set_epoch(6)
    assert list(sampler) == list(sampler) == list(later)


def test_without_a_seed_epochs_follow_manual_seed_and_the_law():
    weights = WEIGHTS.copy()
    sampler = WeightedSampler(weights, 2, replace=False, temperature=2)
    weights[:] = 1  # it has its own copy
    torch.manual_seed(0)
    epochs = [list(sampler) for _ in range(5000)]
    assert reference.follows(epochs, reference.ordered_law(WEIGHTS**0.5, 2))
    torch.manual_seed(0)
    assert [list(WeightedSampler(WEIGHTS, 2, replace=False, temperature=2, step=n)) for n in range(9)] == epochs[:9]


@given(st.integers(1, 9), st.integers(9, 60), st.booleans(), st.integers(0, 2**32 - 1))
@settings(max_examples=40)
def test_shards_are_equal_disjoint_parts_of_one_draw(replicas, count, replace, epoch):
    weights, shards = np.arange(1, 61), []
    for rank in range(replicas):
        sampler = WeightedSampler(weights, count, replace=replace, seed=2, rank=rank, num_replicas=replicas)
        sampler.set_epoch(epoch)
        shards.append(list(sampler))
        assert len(sampler) == len(shards[-1]) == count // replicas
    whole = gm.sample(weights, count, replace=replace, seed=2, step=epoch)
    assert np.ravel(shards, "F").tolist() == whole[: count - count % replicas].tolist()


@pytest.mark.parametrize("replace", [True, False])
def test_items_past_2_to_the_24_are_drawn(replace):
    weights = torch.zeros(2**24 + 2)
    weights[-1] = 1
    assert list(WeightedSampler(weights, 1, replace=replace)) == [2**24 + 1]


HALVES = torch.full((2,), -math.log(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: score_function_loss(HALVES, HALVES), TypeError, "replace"),
        (lambda: score_function_loss(HALVES[:, None], HALVES, replace=True), ValueError, "must agree"),
        (lambda: score_function_loss(HALVES, HALVES + 1, replace=False), ValueError, "total probability.*normalise"),
        (lambda: score_function_loss(HALVES, HALVES / 0, replace=True), ValueError, r"log_probs\[0\] is -inf"),
        (lambda: score_function_loss(HALVES, HALVES / 0, replace=False), ValueError, "total probability.* is 0"),
        (lambda: score_function_loss(HALVES[:0], HALVES[:0], replace=True), ValueError, "at least one draw"),
        (lambda: score_function_loss(HALVES, HALVES, replace=True, reduction="max"), ValueError, "reduction"),
        (lambda: WeightedSampler([1, -1]), ValueError, r"weights\[1\] is -1"),
        (lambda: WeightedSampler(WEIGHTS, replace="no"), TypeError, "True or False"),
        (lambda: WeightedSampler(WEIGHTS, 2, True, replace=False), TypeError, "only one of each"),
        (lambda: WeightedSampler([]), ValueError, "nothing to draw"),
        (lambda: WeightedSampler([[1, 1]]), ValueError, "one for each item"),
        (lambda: WeightedSampler(WEIGHTS, 5, replace=False), ValueError, "only 4 items"),
        (lambda: WeightedSampler(WEIGHTS, rank=0, num_replicas=2), ValueError, "same integer seed"),
        (lambda: WeightedSampler(WEIGHTS, rank=0, num_replicas=2, seed=torch.Generator()), ValueError, "integer seed"),
        (lambda: WeightedSampler(WEIGHTS, rank=2, num_replicas=2, seed=0), ValueError, "below num_replicas"),
        (lambda: WeightedSampler(WEIGHTS, rank=1, seed=0), TypeError, "both rank and num_replicas"),
        (lambda: WeightedSampler(WEIGHTS, 1, rank=0, num_replicas=2, seed=0), ValueError, "at least 2"),
        (lambda: WeightedSampler(WEIGHTS).set_epoch(-1), ValueError, "epoch is -1"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")


def test_the_autoencoder_learns_a_useful_code_with_every_estimator(monkeypatch, capsys):
    run_example(monkeypatch, "autoencoder.py", "--epochs", 12)
    no_code, *losses = (float(line.split("|")[2]) for line in capsys.readouterr().out.splitlines()[2:])
    assert len(losses) == 4
    assert max(losses) < no_code - 1


def test_the_plot_shows_relaxations_trading_bias_for_variance(monkeypatch, tmp_path):
    curves = run_example(monkeypatch, "estimators.py", tmp_path / "plot.png", "--repeats", 5000)["curves"]
    (cold_bias, cold_variance), *_, (hot_bias, hot_variance) = curves["soft"]
    assert max(cold_bias, curves["score function, unordered set"][0][0]) < hot_bias / 4
    assert cold_variance > 100 * hot_variance
    assert (tmp_path / "plot.png").stat().st_size > 10_000
