import itertools

import mpmath
import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import gammaln

import gumbelmax as gm

SPREADS = st.sampled_from([0, 0.1, 1, 3, 10, 30, 100, 1000])


def assert_close(got, expected, rtol=1e-9):
    expected = np.asarray(expected, float)
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=1e-259)


def enumerated(logits, k):
    """Each ordered sample's chance, with no underflow."""
    weights = [mpmath.exp(logit) for logit in logits]
    law = {}
    for order in itertools.permutations(range(len(weights)), k):
        left = [mpmath.fsum(w for item, w in enumerate(weights) if item not in order[:rank]) for rank in range(k)]
        law[order] = mpmath.fprod(weights[item] / total for item, total in zip(order, left, strict=True))
    return law


def by_classes(logits, sizes, k):
    """Exact placement chances for a few classes of equal logits. Only positive terms are summed."""
    logits, sizes = np.array(logits, np.longdouble), np.array(sizes)
    chances, states = np.zeros((len(sizes), k), np.longdouble), {(0,) * len(sizes): np.longdouble(1)}
    for rank in range(k):
        following = {}
        for drawn, chance in states.items():
            left = sizes - drawn
            shares = left * np.exp(np.where(left > 0, logits - logits[left > 0].max(), -np.inf))
            shares *= chance / shares.sum()
            chances[:, rank] += shares
            for kind in np.flatnonzero(shares > 1e-300):
                state = (*drawn[:kind], drawn[kind] + 1, *drawn[kind + 1 :])
                following[state] = following.get(state, 0) + shares[kind]
        states = following
    return (chances / sizes[:, None]).astype(float)


@settings(max_examples=60)
@given(st.integers(1, 6), st.integers(1, 6), SPREADS, st.integers(0, 999))
def test_everything_equals_enumeration(size, k, spread, seed):
    rng, k = np.random.default_rng(seed), min(k, size)
    logits, rank_weights = rng.normal(size=size) * spread, rng.random(k)
    law, placement, sets = enumerated(logits, k), np.zeros((size, k), object), {}
    for order, chance in law.items():
        placement[order, range(k)] += chance
        sets[tuple(sorted(order))] = sets.get(tuple(sorted(order)), 0) + chance
    assert_close(gm.placement_probabilities(logits=logits, k=k), placement)
    assert_close(gm.inclusion_probabilities(logits=logits, k=k), placement.sum(1))
    assert_close(gm.exposure(logits=logits, rank_weights=rank_weights), placement @ rank_weights)
    for got, exact in (
        (gm.ranking_log_prob(logits=logits, ranking=[*law]), law),
        (
            gm.subset_log_prob(logits=logits, subset=[*sets]),
            sets,
        ),
    ):
        np.testing.assert_allclose(got, [float(mpmath.log(chance)) for chance in exact.values()], rtol=1e-13, atol=1e-9)


@given(
    st.lists(st.sampled_from([1, 2, 3, 7, 11, 30, 45, 200, 3000]), min_size=1, max_size=4),
    st.integers(1, 12),
    SPREADS,
    st.integers(0, 999),
)
def test_light_and_heavy_items_are_right_at_any_spread(sizes, k, spread, seed):
    levels, k = np.random.default_rng(seed).normal(size=len(sizes)) * spread, min(k, sum(sizes))
    logits, expected = np.repeat(levels, sizes), np.repeat(by_classes(levels, sizes, k), sizes, axis=0)
    assert_close(gm.placement_probabilities(logits=logits, k=k), expected)
    assert_close(gm.inclusion_probabilities(logits=logits, k=k), expected.sum(1))


@pytest.mark.parametrize(
    ("levels", "sizes", "k"),
    [
        ([0, 2], [900, 5], 200),
        ([0, 40, 3], [810, 3, 2], 200),
        ([0, 1, 9], [5000, 2, 3], 1200),
        ([0, -3], [700, 4], 703),
        ([0, 800], [300, 300], 400),
    ],
)
def test_many_ranks(levels, sizes, k):
    logits, expected = np.repeat(levels, sizes), by_classes(levels, sizes, k)
    assert_close(gm.placement_probabilities(logits=logits, k=k, items=np.cumsum(sizes) - 1), expected)
    assert_close(
        gm.inclusion_probabilities(logits=logits, k=k), expected.sum(1).repeat(sizes), 1e-9 if k <= 200 else 1e-6
    )


def by_brute_integration(logits, k):
    """The integral on a fine, even grid, with every item treated alike and left out by prefix and suffix products."""
    log_times = np.arange(-logits.max() - np.log(len(logits)) - 30, 5 - np.sort(logits)[-k], 0.1)
    expected = np.exp(np.minimum(logits[:, None] + log_times, 7))
    prefixes, suffixes = np.zeros((2, len(logits) + 1, k, len(log_times)))
    for counts, clocks in ((prefixes, expected), (suffixes, expected[::-1])):
        counts[0, 0] = 1
        for at, clock in enumerate(clocks):
            counts[at + 1] = counts[at] * np.exp(-clock)
            counts[at + 1, 1:] -= counts[at, :-1] * np.expm1(-clock)
    before, after = prefixes[:-1] * (0.1 * expected * np.exp(-expected))[:, None], suffixes[-2::-1]
    return np.stack([(before[:, : r + 1] * after[:, r::-1]).sum((1, 2)) for r in range(k)], 1)


@pytest.mark.parametrize("spread", [0.3, 1, 3, 30])
@pytest.mark.parametrize("k", [2, 10, 25])
def test_200_logits_are_as_accurate_at_any_spread(spread, k):
    logits = np.random.default_rng(0).normal(size=200) * spread
    assert_close(gm.placement_probabilities(logits=logits, k=k), by_brute_integration(logits, k))


LARGE = {
    "normal": lambda rng, size: rng.normal(size=size),
    "wide": lambda rng, size: rng.normal(size=size) * 30,
    "steep": lambda rng, size: np.arange(size) * -0.7,
    "flat": lambda rng, size: np.zeros(size),
    "steps": lambda rng, size: rng.choice([0, 6, 30, 1e9], size, p=[0.3, 0.1, 0.2, 0.4]),
    "gap": lambda rng, size: rng.normal(size=size) * 0.1 + 12 * (np.arange(size) < 300),
}


@pytest.mark.parametrize("kind", LARGE)
@pytest.mark.parametrize("k", [201, 299, 300, 301, 590, 599])
def test_the_method_for_large_k_equals_the_one_for_small_k(kind, k):
    logits = LARGE[kind](np.random.default_rng(k), 600)
    expected = gm.exposure(logits=logits, rank_weights=np.ones(k))
    assert_close(gm.inclusion_probabilities(logits=logits, k=k), expected, 1e-6)


@pytest.mark.parametrize("k", [10**4, 10**6, 2 * 10**6 - 3])
@pytest.mark.parametrize("odd_weight", [1e-9, 0.05, 3])
def test_one_odd_item_among_millions_has_its_closed_form(k, odd_weight):
    size = 2 * 10**6
    chances = gm.inclusion_probabilities(np.append(odd_weight, np.ones(size)), k)
    left = np.arange(size, size - k, -1)
    odd = -np.expm1(-np.log1p(odd_weight / left).sum())
    assert_close(chances[[0, 1, -1]], [odd, (k - odd) / size, (k - odd) / size], 1e-6)


def test_k_equal_to_n_includes_everything():
    assert (gm.inclusion_probabilities(np.arange(10**6), 10**6 - 1) == (np.arange(10**6) > 0)).all()


@pytest.mark.parametrize(("size", "k"), [(12, 5), (5000, 700)])
def test_the_sampler_has_these_frequencies(size, k):
    logits, draws = np.random.default_rng(0).normal(size=size) * 1.5, 20_000
    drawn = gm.sample(logits=reference.repeated(logits, draws), k=k, seed=0)
    counts, chances = np.bincount(drawn.ravel(), minlength=size), gm.inclusion_probabilities(logits=logits, k=k)
    tails = np.minimum(stats.binom.cdf(counts, draws, chances), stats.binom.sf(counts - 1, draws, chances))
    assert 2 * tails.min() > reference.FALSE_ALARM / size
    if size < 100:
        last = gm.placement_probabilities(logits=logits, k=k)[:, -1]
        assert reference.follows(drawn[:, -1], {(item,): chance for item, chance in enumerate(last)})


def test_known_values():
    assert gm.inclusion_probabilities([100, 1, 1], 2).round(6).tolist() == [0.999806, 0.500097, 0.500097]
    assert_close(gm.placement_probabilities(np.ones(50), 7), np.full((50, 7), 1 / 50))
    assert_close(gm.inclusion_probabilities(np.ones(50), 7), np.full(50, 7 / 50))
    assert gm.ranking_log_prob(logits=[40, 0, 0], ranking=[0, 1, 2]) == pytest.approx(np.log(0.5))
    assert gm.ranking_log_prob(logits=[40, 0], ranking=[0]) == pytest.approx(-np.exp(-40), abs=0)


@pytest.mark.parametrize(("size", "k"), [(50, 20), (5000, 300), (100_000, 50_000), (100_000, 99_999)])
def test_equal_weights_make_every_set_equally_likely(size, k):
    expected = gammaln(k + 1) + gammaln(size - k + 1) - gammaln(size + 1)
    assert gm.subset_log_prob(np.ones(size), subset=np.arange(k)) == pytest.approx(expected, rel=1e-12, abs=1e-9)


@pytest.mark.parametrize("huge", [1e20, 1.7e308])
def test_a_huge_logit_does_not_blur_the_others(huge):
    logits, second = [huge, 3, 0, -huge], 1 / (1 + np.exp(-3))
    assert_close(gm.inclusion_probabilities(logits=logits, k=2), [1, second, 1 - second, 0])
    assert_close(gm.ranking_log_prob(logits=logits, ranking=[0, 1]), np.log(second))
    assert_close(gm.subset_log_prob(logits=logits, subset={0, 1}), np.log(second), 1e-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_batches_padding_tensors_and_temperature(dtype):
    logits = torch.tensor(np.random.default_rng(0).normal(size=(2, 700, 30))).to(dtype)
    logits[..., 20:] = logits[1, :, 9:] = -torch.inf
    placement = gm.placement_probabilities(logits=logits, k=4, temperature=2)
    assert (placement.shape, placement.dtype) == ((2, 700, 30, 4), torch.float64)
    row = np.exp(logits[1, 333, :9].double().numpy() / 2)
    assert_close(placement[1, 333], np.pad(gm.placement_probabilities(row, 4), ((0, 21), (0, 0))))
    items = torch.randint(-1, 30, (2, 700, 5), generator=torch.Generator().manual_seed(0))
    picked = torch.take_along_dim(placement, items[..., None].clamp(0), 2) * (items[..., None] >= 0)
    assert_close(gm.placement_probabilities(logits=logits, k=4, temperature=2, items=items), picked)
    rankings = [[[[3, 1, -1]]], [[[0, 2, 25]]]]
    log_probs = gm.ranking_log_prob(logits=logits, ranking=rankings, temperature=2)
    assert log_probs.shape == (2, 2, 700)
    assert_close(log_probs[0, 1, 333], gm.ranking_log_prob(row, ranking=[3, 1]))
    assert (log_probs[1] == -np.inf).all()


@given(st.lists(st.integers(-2, 130), max_size=40), st.integers(0, 3))
def test_a_ranking_is_refused_at_its_first_fault_exactly_when_it_is_outside_the_support(items, padding):
    ranking, law = np.array(items + [-1] * padding, np.int64), gm.torch.PlackettLuce(np.ones(130))
    faults = [at for at in range(len(ranking)) if not law.support.check(torch.tensor(ranking[: at + 1]))]
    if not faults:
        assert gm.ranking_log_prob(np.ones(130), ranking=[ranking, ranking]).max() > -np.inf
        return
    with pytest.raises(ValueError, match=rf"ranking\[1, {faults[0]}\] is {ranking[faults[0]]}"):
        gm.ranking_log_prob(np.ones(130), ranking=[np.full_like(ranking, -1), ranking])


def test_a_ranking_of_a_long_row_keeps_its_accuracy():
    size, weight = 10**6, 4e-8  # equal weights, whose roundings beside a heavy one all lean one way
    ranks = np.arange(1, 1001)
    expected = np.sum(np.log(weight) - np.log1p((size - ranks) * weight))
    assert abs(gm.ranking_log_prob(np.r_[1, np.full(size - 1, weight)], ranking=ranks) - expected) < 1e-10


def test_threads_do_not_change_a_bit_of_rankings_that_share_a_row(monkeypatch):
    logits, found = np.random.default_rng(0).normal(size=(4, 1, 60_000)), []
    logits[..., 0] = 14
    for threads in "1", "3":
        monkeypatch.setenv("GUMBELMAX_NUM_THREADS", threads)
        found.append(gm.ranking_log_prob(logits=logits, ranking=[[0]] * 5))
    np.testing.assert_array_equal(*found)


def test_temperature_zero_is_the_sorted_order():
    given = {"weights": [1, 3, 3, 0, 2], "temperature": 0}
    assert gm.placement_probabilities(k=3, **given).argmax(0).tolist() == [1, 2, 4]
    assert gm.exposure(rank_weights=[4, 3, 2, 1, 9], allow_short=True, **given).tolist() == [1, 4, 3, 0, 2]
    assert gm.ranking_log_prob(ranking=[[1, 2], [2, 1], [1, -1]], **given).tolist() == [0, -np.inf, 0]
    assert gm.subset_log_prob(subset=[[2, 1], [2, 4], [1, -1]], **given).tolist() == [0, -np.inf, 0]
    assert gm.inclusion_probabilities(np.arange(9000), 6000, temperature=0).argmax() == 3000


def test_short_rows_and_empty_requests():
    weights = [[1, 3, 0], [0, 0, 0]]
    assert gm.inclusion_probabilities(weights, 500, allow_short=True).tolist() == [[1, 1, 0], [0, 0, 0]]
    assert_close(gm.placement_probabilities(weights, 4, allow_short=True)[0, 0], [0.25, 0.75, 0, 0])
    assert gm.inclusion_probabilities([1, 2], 0).tolist() == [0, 0]
    assert gm.placement_probabilities(np.ones((0, 3)), 2).shape == (0, 3, 2)
    assert gm.ranking_log_prob([1, 2], ranking=[]) == gm.subset_log_prob([1, 2], subset=[1, 0]) == 0
    assert gm.subset_log_prob([1, 0, 0], subset=[0, 1]) == -np.inf


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gm.ranking_log_prob([1, 1, 1], ranking=[[0, 1], [2, 2]]), ValueError, r"ranking\[1, 1\] is 2 again"),
        (lambda: gm.subset_log_prob([1, 1], subset=[2]), ValueError, r"subset\[0\] is 2; items are numbered"),
        (lambda: gm.ranking_log_prob([1, 1], ranking=[-1, 0]), ValueError, "follow the padding"),
        (lambda: gm.ranking_log_prob([1, 1], ranking=[0.0]), TypeError, "integer indices"),
        (lambda: gm.ranking_log_prob(np.ones((2, 2)), ranking=[[0]] * 3), ValueError, "does not fit"),
        (lambda: gm.ranking_log_prob([0, 0], ranking=[0]), ValueError, "nothing to draw"),
        (lambda: gm.subset_log_prob([1, np.nan], subset=[0]), ValueError, r"weights\[1\] is nan"),
        (lambda: gm.inclusion_probabilities([1, 0, 1], 3), ValueError, "only 2 items.*allow_short"),
        (lambda: gm.inclusion_probabilities(np.arange(400), 400), ValueError, "only 399 items"),
        (lambda: gm.exposure([1, -1], rank_weights=[1]), ValueError, r"weights\[1\] is -1"),
        (lambda: gm.exposure([1, 1], rank_weights=[np.nan]), ValueError, r"rank_weights\[0\] is nan"),
        (lambda: gm.exposure(np.ones(9000), rank_weights=np.ones(6000)), ValueError, "limit of 5,000"),
        (lambda: gm.placement_probabilities(np.broadcast_to(1.0, 10**10), 1000), ValueError, "GB.*items="),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
