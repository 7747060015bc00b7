import itertools
import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from audit_cases import FAULTS, REGIMES, SIX, VOCABULARY, right, softmax
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import ordered_law, run_python
from scipy import stats

import gumbelmax as gm
from gumbelmax.auditing.counts import Picks, count, distinct, heaviest_first, ladder_of
from gumbelmax.kernels.values import Law


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("regime", REGIMES)
def test_a_right_sampler_raises_no_more_false_alarms_than_stated(regime, rng):
    logits, m, k = REGIMES[regime]
    p_values = np.array([gm.audit(right(rng, logits, m, k), logits=logits).p_value for _ in range(120)])
    for level in (0.001, 0.01, 0.05, 0.3):
        assert (p_values <= level).sum() <= stats.binom.isf(1e-4, len(p_values), level)


def test_with_ample_counts_the_p_value_is_nearly_uniform(rng):
    p_values = [gm.audit(right(rng, SIX, 5000), logits=SIX).p_value for _ in range(600)]
    assert stats.kstest(p_values, "uniform").statistic < 0.15


@pytest.mark.parametrize(
    ("weights", "m", "k"),
    [([1, 1], 1, 1), ([1, 1], 12, 1), ([999, 1], 40, 1), ([5, 3, 2], 12, 1), ([50, 3, 2], 5, 2), ([9, 5, 1, 1], 2, 4)],
)
def test_over_every_possible_input_no_level_is_exceeded(weights, m, k):
    orders, chances = map(np.array, zip(*ordered_law(np.array(weights), k).items(), strict=True))
    inputs = [list(rows) for rows in itertools.combinations_with_replacement(range(len(orders)), m)]
    p_values = np.array([gm.audit(orders[rows], weights).p_value for rows in inputs])
    likelihoods = stats.multinomial.pmf([np.bincount(rows, minlength=len(orders)) for rows in inputs], m, chances)
    assert all(likelihoods[p_values <= level].sum() <= level for level in [*p_values[p_values < 0.9], 0.9])


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_samplers_are_caught(fault, rng):
    sampler, logits, m, k = FAULTS[fault]
    assert gm.audit(sampler(rng, logits, m, k), logits=logits).p_value < 1e-3


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("a right first pick, a uniform second", "later ranks"),
        ("a second pick near the first", "dependence"),
        ("one pick for each of 16 lanes", "dependence"),
        ("0.03% of tail mass lost", "tail"),
    ],
)
def test_the_verdict_names_the_check_that_failed(fault, check, rng):
    sampler, logits, m, k = FAULTS[fault]
    report = gm.audit(sampler(rng, logits, m, k), logits=logits)
    assert report.verdict.startswith("Does not follow the law")
    assert check in report.verdict
    assert check == "tail" or "first pick" not in report.verdict


def test_a_third_pick_that_the_first_two_decide_is_caught(rng):
    samples = right(rng, np.zeros(4), 500, 4)
    odd = np.linalg.det(np.eye(4)[samples]) < 0
    samples[odd, 2:] = samples[odd, :1:-1]  # even permutations only: every pair of ranks still looks right
    assert gm.audit(samples, np.ones(4)).p_value < 1e-9


def test_one_item_that_is_never_drawn_is_found_among_many(rng):
    assert gm.audit(rng.integers(1999, size=60_000), np.ones(2000)).p_value < 1e-6


def test_one_draw_of_a_nearly_impossible_item_is_enough(rng):
    logits, samples = np.append(SIX, -40), right(rng, SIX, 10_000)
    assert gm.audit(samples, logits=logits).p_value > 1e-3
    samples[5] = 6
    assert gm.audit(samples, logits=logits).p_value < 1e-12


def test_a_million_draws_from_a_vocabulary_pass():
    report = gm.audit(gm.AliasTable(logits=VOCABULARY).sample(10**6, seed=0), logits=VOCABULARY)
    assert report.p_value > 1e-3
    assert report.total_variation == pytest.approx(report.chance_total_variation, rel=0.02)


@given(
    st.lists(st.floats(-5, 5) | st.sampled_from([0.0, -400.0, -900.0, -901.0, 1e20]), min_size=1, max_size=9),
    st.data(),
)
@settings(max_examples=100)
def test_expected_counts_are_the_sums_of_each_draw_s_chances(values, data):
    logits, n = np.sort(values)[::-1], len(values)
    last = data.draw(st.integers(0, n - 1))
    ranks, m = range(data.draw(st.integers(0, last)), last + 1), data.draw(st.sampled_from([1, 30]))
    samples = gm.sample(logits=np.tile(logits * data.draw(st.sampled_from([0, 1])), (m, 1)), k=last + 1, seed=0)
    expected = sum(
        softmax(np.where(np.isin(np.arange(n), row[:rank]), -np.inf, logits)) for row in samples for rank in ranks
    )
    counts = count(Picks(*distinct(samples, n)), ladder_of(logits, Law(True, 1.0)), ranks)
    np.testing.assert_allclose(counts.expected[0], expected, rtol=1e-9, atol=1e-10)
    np.testing.assert_array_equal(counts.observed[0], np.bincount(samples[:, ranks].ravel(), minlength=n))


@given(st.lists(st.sampled_from([-np.inf, -1e308, -0.0, 0.0, 1.0]) | st.floats(-5, 5), min_size=1, max_size=300))
def test_items_are_ordered_by_weight_and_then_by_index(values):
    np.testing.assert_array_equal(heaviest_first(np.array(values)), np.argsort(-np.array(values), kind="stable"))


def test_figures_are_those_of_the_definitions():
    report = gm.audit([[0, 1], [0, 2], [0, 1], [1, 0]], [8, 1, 1])
    assert (report.samples, report.k, report.impossible) == (4, 2, 0)
    assert report.total_variation == pytest.approx(0.15)
    assert report.inclusion_error == pytest.approx(23 / 45 - 1 / 4)
    by_chance = sum(stats.binom(4, p).expect(lambda hits, p=p: abs(hits / 4 - p)) for p in (0.8, 0.1, 0.1)) / 2
    assert report.chance_total_variation == pytest.approx(by_chance)


@pytest.mark.parametrize(("logits", "k"), [(SIX, 3), (np.append(VOCABULARY[:20_000] / 3, 9), 1)])
def test_chance_inclusion_error_is_about_that_of_a_right_sampler(logits, k, rng):
    reports = [gm.audit(right(rng, logits, 500, k), logits=logits) for _ in range(150)]
    assert np.mean([r.inclusion_error for r in reports]) == pytest.approx(reports[0].chance_inclusion_error, rel=0.2)


@pytest.mark.parametrize(
    ("samples", "note"),
    [
        ([1, 3, 2], "Sample 2 holds item 2, which is masked"),
        ([[1, 3], [3, 3]], "Sample 1 repeats item 3"),
        ([[1, 3, 0]], "Sample 0 holds item 0, which is masked"),
        ([[1, 3, 1, 3, 1]], "Flatten draws made with replacement"),
    ],
)
def test_an_impossible_sample_gives_zero_and_is_named(samples, note):
    report = gm.audit(samples, [0, 1, 0, 1])
    assert (report.p_value, report.impossible) == (0, 1)
    assert note in str(report)


def test_every_copy_of_an_impossible_sample_counts_and_is_left_out_of_the_checks(rng):
    samples = right(rng, SIX, 1000, 2)
    report = gm.audit(np.vstack([[[2, 2]] * 7, samples]), logits=SIX)
    assert (report.impossible, report.checks) == (7, gm.audit(samples, logits=SIX).checks)
    assert report.frequencies[2] == ((samples[:, 0] == 2).sum() + 7) / 1007
    assert report.inclusion_frequencies[2] == ((samples == 2).sum() + 7) / 1007


def test_sorted_samples_get_a_hint(rng):
    assert "sorted by index" in str(gm.audit(np.sort(right(rng, SIX, 500, 3)), logits=SIX))


@pytest.mark.parametrize(
    "law",
    [
        {"logits": [1e20, 1e20, 3, 0, -np.inf, -900, -901]},
        {"logits": [1e308, -1e308, 0]},
        {"weights": [1e308, 1e308, 5e-324, 0, 1]},
        {"weights": np.float16([3, 0, 6e-8, 1])},
        {"weights": np.uint8([200, 0, 7, 7])},
        {"logits": torch.tensor([1.0, 0, -1]).bfloat16().requires_grad_()},
        {"weights": [4, 1, 2], "temperature": 3.0},
        {"logits": [1, 2, 2, 0], "temperature": 0},
        {"logits": [2**60, 2**60 + 1], "temperature": 0},
        {"weights": [5]},
    ],
)
def test_the_library_s_own_padded_shuffles_pass_at_any_scale(law):
    samples = gm.sample(k=8, fill=-1, seed=0, **{n: v if n == "temperature" else stacked(v) for n, v in law.items()})
    report = gm.audit(samples, **law)
    assert report.p_value > 1e-3
    assert math.isfinite(report.chance_total_variation + report.total_variation + report.inclusion_error)


def stacked(row):
    return row.expand(2000, -1) if torch.is_tensor(row) else np.tile(row, (2000, 1))


def test_faults_far_below_the_heaviest_item_are_seen(rng):
    samples = np.insert(1 + right(rng, np.zeros(2), 200, 2), 0, 0, axis=1)
    assert gm.audit(samples, logits=[1e20, 3, 0]).p_value < 1e-9
    assert gm.audit([[0, 1, 2]] * 50 + [[0, 2, 1]], logits=[3, 2, 1], temperature=0).p_value == 0


def test_the_result_depends_on_nothing_but_the_input(rng, monkeypatch):
    logits = VOCABULARY[:300]
    samples = right(rng, logits, 20_000, 5)
    report = gm.audit(samples, logits=logits)
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", "1")
    for same in (samples.tolist(), samples.astype(">u2"), np.asfortranarray(samples), torch.tensor(samples)):
        again = gm.audit(same, logits=pd.Series(logits))
        assert (again.p_value, str(again)) == (report.p_value, str(report))


@pytest.mark.parametrize(
    ("samples", "weights", "error", "message"),
    [
        ([0, 3], [1, 1, 1], ValueError, r"samples\[1\] is 3; items are numbered from 0 to 2"),
        ([[0, 1], [1, -1]], [1, 1, 1], ValueError, r"samples\[1, 1\] is -1; .* every unmasked item"),
        ([0] * 9 + [-2], [1, 1], ValueError, r"samples\[9\] is -2"),
        ([[1, 0]] * 9 + [[0, 2]], [1, 1], ValueError, r"samples\[9, 1\] is 2"),
        (np.uint64([0, 1, 2**64 - 1]), [1, 1], ValueError, rf"samples\[2\] is {2**64 - 1}"),
        ([0.0, 1.0], [1, 1], TypeError, "integer indices"),
        (["a"], [1, 1], TypeError, "integer indices"),
        (0, [1, 1], TypeError, "integer indices"),
        ([], [1, 1], ValueError, "not empty"),
        ([[[0]]], [1, 1], ValueError, r"shape \(1, 1, 1\)"),
        ([[0], [0, 1]], [1, 1], ValueError, "rectangular"),
        ([0], [[1, 1], [1, 2]], ValueError, "the one row"),
        ([0], [1, -1], ValueError, r"weights\[1\] is -1"),
        ([0], [1, np.nan], ValueError, r"weights\[1\] is nan"),
        ([0], [0, 0], ValueError, "nothing to draw"),
        ([0], [], ValueError, "nothing to draw"),
        ([0], None, TypeError, "weights or logits"),
    ],
)
def test_bad_input_is_named(samples, weights, error, message):
    with pytest.raises(error, match=message):
        gm.audit(samples, weights)


def test_a_notebook_shows_the_terminal_s_figures():
    report = gm.audit([0] * 100, [1, 1])
    assert "p < 1e-12" in str(report)
    assert "p &lt; 1e-12" in report._repr_html_()
    assert "<td>0.5</td>" in report._repr_html_()


@pytest.mark.parametrize(("logits", "k"), [(SIX, 3), (np.append(VOCABULARY[:5000], -np.inf), 1)])
def test_the_plot_shows_observed_beside_exact(logits, k, rng, tmp_path):
    plt.switch_backend("agg")
    report = gm.audit(right(rng, logits, 2000, k), logits=logits)
    figure = report.plot()
    figure.savefig(tmp_path / "audit.png")
    exact, observed = figure.axes[0].lines
    assert len(figure.axes) == 2 * min(k, 2)
    assert exact.get_ydata()[0] == report.probabilities.max()
    assert observed.get_ydata()[0] == report.frequencies[logits.argmax()]
    plt.close(figure)


def test_without_matplotlib_the_plot_names_its_extra():
    code = """
import sys; sys.modules["matplotlib"] = None
import gumbelmax as gm
try:
    gm.audit([0, 1], [1, 1]).plot()
except ImportError as error:
    print(error)
"""
    assert "extra 'plot'" in run_python(code)
