import itertools
import zlib

import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_softmax

import gumbelmax as gm
from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.seeds import as_streams
from gumbelmax.search.sequences.beam import Beam


def model(vocabulary, spread=1.0):
    """Unnormalised logits that depend on the whole prefix."""

    def next_logits(prefixes):
        assert prefixes.dtype == np.int64
        rngs = (np.random.default_rng(zlib.crc32(prefix.tobytes())) for prefix in prefixes)
        return np.array([rng.normal(size=vocabulary) * spread + 100 * rng.normal() for rng in rngs])

    return next_logits


def enumerated(next_logits, length, eos, prefix=()):
    if len(prefix) == length or (prefix and prefix[-1] == eos):
        return {prefix: 0.0}
    steps = log_softmax(next_logits(np.array([prefix], np.int64))[0])
    return {
        tokens: step + rest
        for token, step in enumerate(steps)
        for tokens, rest in enumerated(next_logits, length, eos, (*prefix, token)).items()
    }


def many_searches(table, k, length, searches, eos=None):
    """The core that `beam_sample` drives, on many seeds at once, for a model that looks at the last token."""
    beam = Beam(k, as_streams(np.arange(searches), 0, (searches,)), searches)
    logits = table[np.zeros(searches, int)]
    for _ in range(length):
        _, tokens = beam.advance(Distribution(None, logits))
        beam.finish(tokens == eos)
        logits = table[beam.prefixes[:, -1]]
    return beam.results()


def test_ordered_pairs_follow_the_law_and_estimates_are_unbiased():
    table = np.log([[0.5, 0.3, 0.2], [0.1, 0.5, 0.4], [1, 1, 1]])

    def next_logits(prefixes):
        return table[prefixes[:, -1] if prefixes.size else [0]]

    log_probs = enumerated(next_logits, 2, 2)
    sequences, chances = list(log_probs), np.exp(list(log_probs.values()))
    results = many_searches(table, 3, 2, 60_000, eos=2)
    assert results[17].items == gm.beam_sample(next_logits, 3, max_new_tokens=2, eos=2, seed=17).items
    drawn = [[sequences.index(tokens) for tokens in draws.items[:2]] for draws in results]
    assert reference.follows(drawn, reference.ordered_law(chances, 2))
    assert reference.has_mean([draws.estimate(-draws.log_probs) for draws in results], stats.entropy(chances))
    assert reference.has_mean([draws.estimate(np.ones(3)) for draws in results], 1)


def test_the_likeliest_of_64_sequences_is_included_at_its_true_rate():
    chances = np.prod(list(itertools.product([0.4, 0.3, 0.2, 0.1], repeat=3)), 1)
    rate = gm.inclusion_probabilities(chances, 2)[0]
    assert rate == pytest.approx(0.125, abs=5e-4)
    results = many_searches(np.log([[0.4, 0.3, 0.2, 0.1]] * 4), 2, 3, 40_000)
    assert reference.has_chance([(0, 0, 0) in draws.items for draws in results], rate)


@settings(max_examples=40)
@given(st.sampled_from([2, 5, 300]), st.sampled_from([0, 1, 30]), st.sampled_from([1, 3, 40, 150]), st.integers(0, 99))
def test_wider_beams_and_the_iterator_extend_a_sample(vocabulary, spread, k, seed):
    options = {"max_new_tokens": 3, "eos": [0, 1] if vocabulary > 2 else None, "seed": seed, "step": 1}
    draws, wider = (gm.beam_sample(model(vocabulary, spread), width, **options) for width in (k, k + 9))
    lazy = list(itertools.islice(gm.iter_distinct(model(vocabulary, spread), **options), k + 1))
    assert draws.items == wider.items[:k] == [sequence.tokens for sequence in lazy[:k]]
    assert len(set(draws.items)) == len(draws.items)
    assert [*zip(draws.keys, draws.log_probs, draws.finished, strict=True)] == [
        (sequence.key, sequence.log_prob, sequence.finished) for sequence in lazy[:k]
    ]
    assert draws.threshold == (lazy[k].key if len(lazy) > k else -np.inf)


def test_an_exhausted_model_gives_all_its_sequences():
    expected = enumerated(model(3), 3, 2)
    draws = gm.beam_sample(lambda prefixes: torch.tensor(model(3)(prefixes)), 99, max_new_tokens=3, eos=2)
    assert dict(zip(draws.items, draws.log_probs, strict=True)) == pytest.approx(expected)
    assert draws.finished.tolist() == [tokens[-1] == 2 for tokens in draws.items]
    assert (draws.threshold, draws.estimation_weights.tolist()) == (-np.inf, [1] * len(expected))
    assert len(gm.beam_sample(model(2), 8, max_new_tokens=2).items) == 4


@pytest.mark.parametrize("log_odds", [np.log(1e-20), -1e4, float(np.finfo(np.float32).min)])
def test_the_rarest_outcomes_are_reached(log_odds):
    drawn = [sequence.tokens for sequence in gm.iter_distinct(lambda _: [[0, log_odds]], max_new_tokens=2)]
    assert (drawn[0], set(drawn[1:3]), drawn[3:]) == ((0, 0), {(0, 1), (1, 0)}, [(1, 1)])


@pytest.mark.parametrize("penalty", [float(np.finfo(np.float32).min), -1e308])
@pytest.mark.parametrize("k", [2, 9, 40])
def test_equal_keys_fill_a_beam_and_no_more(penalty, k):
    draws = gm.beam_sample(lambda seen: [[0, *[penalty] * 6]] * len(seen), k, max_new_tokens=3, eos=1, seed=0)
    assert (draws.items[0], len(set(draws.items)), len(draws.items)) == ((0, 0, 0), k, k)
    assert draws.keys[-1] >= draws.threshold


def test_the_model_is_called_no_more_than_needed():
    shapes = []

    def counted(prefixes):
        shapes.append(prefixes.shape)
        return model(50)(prefixes)

    gm.beam_sample(counted, 6, max_new_tokens=3)
    assert shapes == [(1, 0), (6, 1), (6, 2)]
    sequences = gm.iter_distinct(counted, max_new_tokens=3)
    assert len(shapes) == 3
    next(sequences)
    assert shapes[3:] == [(1, 0), (1, 1), (1, 2)]


def test_temperature_and_empty_requests():
    warm = gm.beam_sample(model(5, 2), 4, max_new_tokens=3, temperature=2, seed=1)
    assert warm.items == gm.beam_sample(model(5), 4, max_new_tokens=3, seed=1).items
    greedy = gm.beam_sample(lambda prefixes: [[0, 1]], 4, max_new_tokens=3, temperature=0)
    assert (greedy.items, greedy.log_probs.tolist()) == ([(1, 1, 1)], [0])
    assert gm.beam_sample(None, 0, max_new_tokens=3).items == []
    assert gm.beam_sample(None, 2, max_new_tokens=0).items == [()]


@pytest.mark.parametrize(
    ("next_logits", "message"),
    [
        (lambda prefixes: [0.0, 0.0], r"it gave shape \(2,\), not \[1, vocabulary\]"),
        (lambda prefixes: [[0.0]], "1 logits, but eos is 1"),
        (
            lambda prefixes: [[np.nan if prefixes.size else 0, -np.inf]],
            r"next_logits\(\[\[0\]\]\): logits\[0, 0\] is nan",
        ),
        (lambda prefixes: [[-np.inf] * 2], "nothing to draw"),
    ],
)
def test_a_faulty_model_is_named(next_logits, message):
    with pytest.raises(ValueError, match=message):
        gm.beam_sample(next_logits, 2, max_new_tokens=3, eos=1)
    with pytest.raises(ValueError, match=message):
        next(gm.iter_distinct(next_logits, max_new_tokens=3, eos=1))


@pytest.mark.parametrize("upper", [np.inf, 3.0, -4.0, -20.0])
def test_truncated_gumbel_follows_its_law(upper):
    drawn = gm.truncated_gumbel(np.full((50, 1000), 2.0), upper, seed=0).ravel()
    assert drawn.max() <= upper
    waits = np.exp(2 - drawn) if upper == np.inf else np.exp(2 - upper) * np.expm1(upper - drawn)
    assert stats.kstest(waits, "expon").pvalue > reference.FALSE_ALARM


def test_truncated_gumbel_at_the_extremes():
    drawn = gm.truncated_gumbel(torch.tensor([1e30, -1e30, -np.inf, 0]), [0, 0, -np.inf, -np.inf])
    assert drawn.tolist() == [0, pytest.approx(-1e30), -np.inf, -np.inf]
    assert gm.truncated_gumbel(0, np.inf, seed=1) != gm.gumbel_noise((), seed=1)
    with pytest.raises(ValueError, match=r"upper\[1\] is nan"):
        gm.truncated_gumbel(0, [0, np.nan])
