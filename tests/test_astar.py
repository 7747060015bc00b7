import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import FALSE_ALARM, follows, has_chance, has_mean
from scipy import special, stats

import gumbelmax as gm
from gumbelmax.search.astar import sampling as astar
from gumbelmax.search.astar.proposal import Marginal

CIRCLE = [stats.uniform(0, 2 * np.pi)]


def sine(x):
    return np.sin(x[:, 0])


def sine_bound(low, high):
    return np.maximum(sine(np.clip(np.pi / 2, low, high)), sine(high))


def bell(centre, width=1.0):
    """A Gaussian likelihood and its exact bound."""

    def log_ratio(x):
        return -0.5 * (((x - centre) / width) ** 2).sum(1)

    return log_ratio, lambda low, high: log_ratio(np.clip(centre, low, high))


def between(start, stop):
    def bound(low, high):
        return np.where(((high >= start) & (low <= stop)).all(1), 0.0, -np.inf)

    return lambda x: bound(x, x), bound


def constant(value):
    return lambda points, *_: np.full(len(points), value)


def fits(samples, cdf):
    return stats.kstest(samples, cdf).pvalue > FALSE_ALARM


def sine_cdf(x, power=1.0):
    grid = np.linspace(0, 2 * np.pi, 100_001)
    mass = np.exp(power * np.sin(grid)).cumsum()
    return np.interp(x, grid, mass / mass[-1])


@pytest.fixture(scope="module")
def on_sine():
    return gm.astar_sample(sine, sine_bound, CIRCLE, 200_000, seed=0)


def test_samples_follow_the_density_and_not_one_slightly_off(on_sine):
    assert fits(on_sine.samples[:, 0], sine_cdf)
    assert not fits(on_sine.samples[:, 0], lambda x: sine_cdf(x, 1.03))


def test_keys_are_gumbel_around_log_z_and_independent_of_the_samples(on_sine):
    assert fits(on_sine.keys, stats.gumbel_r(np.log(special.i0(1))).cdf)
    cells = np.c_[on_sine.keys > np.median(on_sine.keys), sine_cdf(on_sine.samples[:, 0]) > 0.5]
    assert follows(cells, {(a, b): 0.25 for a in (False, True) for b in (False, True)})


def test_neighbouring_samples_are_independent(on_sine):
    thirds = (3 * sine_cdf(on_sine.samples[:, 0])).astype(int).clip(0, 2).reshape(-1, 2)
    assert follows(thirds, {(a, b): 1 / 9 for a in range(3) for b in range(3)})


def test_the_sine_takes_as_many_evaluations_as_in_the_authors_code(on_sine):
    assert on_sine.evaluations / 200_000 == pytest.approx(1.77, abs=0.015)


def test_with_one_bound_for_all_boxes_it_takes_as_many_as_rejection():
    result = gm.astar_sample(sine, constant(1.0), CIRCLE, 200_000, seed=0)
    assert result.evaluations / 200_000 == pytest.approx(2.15, abs=0.015)
    assert fits(result.samples[:, 0], sine_cdf)


def test_callbacks_get_batches_which_are_counted_and_theirs_to_change():
    points, boxes = [], []

    def log_ratio(x):
        points.append(len(x))
        values, x[:] = sine(x), np.nan
        return values

    def bound(low, high):
        boxes.append(len(low))
        values, low[:], high[:] = sine_bound(low, high), np.nan, np.nan
        return values[:, None]

    result = gm.astar_sample(log_ratio, bound, CIRCLE[0], 1000, seed=1)
    assert (result.evaluations, result.bound_evaluations) == (sum(points), sum(boxes))
    assert len(points) < 20
    assert (result.samples == gm.astar_sample(sine, sine_bound, CIRCLE, 1000, seed=1).samples).all()


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.floats(-6, 6), st.floats(0.02, 3), st.floats(-6, 6)), min_size=1, max_size=3),
    st.integers(0, 2**64 - 1),
)
def test_any_gaussian_posterior_is_drawn_exactly(dimensions, seed):
    centre, width, exponent = np.transpose(dimensions)
    unit, shrink = 10**exponent, 1 / (1 + width**2)
    proposal = [stats.norm(7 * each, each) for each in unit]
    result = gm.astar_sample(*bell((7 + centre) * unit, width * unit), proposal, 300, seed=seed)
    standard = (result.samples / unit - 7 - centre * shrink) / (width * np.sqrt(shrink))
    log_z = np.sum(np.log(width**2 * shrink) - centre**2 * shrink) / 2
    assert fits(np.append(stats.norm.cdf(standard), stats.gumbel_r.cdf(result.keys - log_z)), "uniform")


def test_separate_peaks_get_their_shares_under_mixed_proposals():
    (near, near_bound), (far, far_bound) = bell([1.0, 0.2], 1e-3), bell([-30.0, 0.9], 1e-3)
    proposal = [stats.cauchy(), stats.beta(2, 2)]
    result = gm.astar_sample(
        lambda x: np.logaddexp(near(x), far(x) + 6),
        lambda low, high: np.logaddexp(near_bound(low, high), far_bound(low, high) + 6),
        proposal,
        2000,
        seed=0,
    )
    masses = proposal[0].pdf([1, -30]) * proposal[1].pdf([0.2, 0.9]) * np.exp([0, 6])
    assert has_chance(result.samples[:, 0] > 0, masses[0] / masses.sum())


@pytest.mark.parametrize("edge", [9, 40, -40, 1000, -1e5])
def test_a_normal_is_right_far_in_its_tails(edge):
    depth, side = abs(edge), np.sign(edge)
    result = gm.astar_sample(*between(*sorted([edge, side * np.inf])), [stats.norm()], 2000, seed=0)
    assert fits(stats.norm.logsf(depth) - stats.norm.logsf(side * result.samples[:, 0]), "expon")
    assert fits(result.keys - stats.norm.logsf(depth), "gumbel_r")
    assert result.evaluations / 2000 < 100


@pytest.mark.parametrize(
    ("frozen", "edge"),
    [(stats.expon(), 900), (stats.logistic(), 1000), (stats.t(3), 1e30), (stats.gamma(3), 600)],
    ids=lambda value: getattr(getattr(value, "dist", None), "name", value),
)
def test_other_families_are_right_far_in_their_tails(frozen, edge):
    result = gm.astar_sample(*between(edge, np.inf), [frozen], 400, seed=0)
    assert fits(frozen.logsf(edge) - frozen.logsf(result.samples[:, 0]), "expon")
    assert fits(result.keys - frozen.logsf(edge), "gumbel_r")


def test_a_peak_far_out_in_one_of_two_dimensions_is_found():
    result = gm.astar_sample(*bell([50.0, 0.0], 0.1), [stats.norm()] * 2, 300, seed=0)
    assert fits(((result.samples - [50 / 1.01, 0]) / (0.1 / np.sqrt(1.01))).ravel(), "norm")


class Coarse(stats.rv_continuous):
    """An exponential whose upper tail SciPy can only get as 1 - cdf."""

    def _cdf(self, x):
        return 1 - np.exp(-x)

    def _pdf(self, x):
        return np.exp(-x)

    def _ppf(self, p):
        return -np.log(1 - p)


def test_a_tail_that_scipy_cannot_resolve_is_refused():
    assert fits(gm.astar_sample(*between(12, np.inf), [Coarse(a=0)()], 50, seed=0).samples[:, 0] - 12, "expon")
    for frozen, edge in ((Coarse(a=0)(), 34), (stats.gamma(3), 900)):
        with pytest.raises(ValueError, match=r"proposal\[0\] cannot resolve a tail"):
            gm.astar_sample(*between(edge, np.inf), [frozen], 5, seed=0)


@pytest.mark.parametrize("frozen", [stats.norm(2, 3), stats.norm(scale=3), stats.norm(2), stats.uniform(-1, 5)])
def test_the_shortcuts_agree_with_scipy(frozen):
    masses = np.array([0.5, 0.1, 1e-30])
    found = Marginal(frozen, "proposal").quantiles(np.append(np.log(masses), -np.log(masses)))
    np.testing.assert_allclose(found, np.append(frozen.ppf(masses), frozen.isf(masses)), rtol=1e-12, atol=1e-15)
    assert Marginal(frozen, "proposal").scale == pytest.approx(frozen.ppf(0.75) - frozen.ppf(0.25))


def test_a_peak_against_the_end_of_a_proposal_is_drawn():
    result = gm.astar_sample(*bell(1.0, 1e-12), [stats.beta(2, 1)], 200, seed=0)
    assert fits((1 - result.samples[:, 0]) / 1e-12, "halfnorm")


def test_a_bound_may_be_infinite_on_large_boxes():
    def bound(low, high):
        return np.where((high - low)[:, 0] > 1, np.inf, sine_bound(low, high))

    assert fits(gm.astar_sample(sine, bound, CIRCLE, 20_000, seed=0).samples[:, 0], sine_cdf)


def test_a_sample_does_not_depend_on_the_size_or_the_waves(monkeypatch):
    def run(size, **address):
        result = gm.astar_sample(*bell([1.0, -2.0], 0.05), [stats.norm(), stats.t(4)], size, **address)
        return np.c_[result.samples, result.keys]

    whole = run(40, seed=5)
    assert (run(1, seed=5) == whole[:1]).all()
    assert not np.isin(np.append(run(40, seed=5, step=1), run(40, seed=5 + 2**32)), whole).any()
    assert run(0).shape == (0, 3)
    monkeypatch.setattr(astar, "_WAVE", 17)
    monkeypatch.setattr(astar, "_HEAP_FLOATS", 1000)
    assert (run(40, seed=5) == whole).all()


def test_a_hopeless_search_raises_after_little_work_on_the_other_samples(monkeypatch):
    monkeypatch.setattr(astar, "_HEAP_FLOATS", 2**16)
    counts = []

    def log_ratio(x):
        counts.append(len(x))
        return sine(x)

    with pytest.raises(ValueError, match="sample 0 is undecided after max_evaluations=1000"):
        gm.astar_sample(log_ratio, constant(50.0), CIRCLE, 100_000, max_evaluations=1000, seed=0)
    assert sum(counts) < 100_000


def test_a_long_search_takes_many_boxes_a_round_and_exactly_its_budget():
    counts = []
    with pytest.raises(ValueError, match="max_evaluations=100000"):
        gm.astar_sample(lambda x: counts.append(len(x)) or sine(x), constant(50.0), CIRCLE, 1, seed=0)
    assert (sum(counts), len(counts) < 2000) == (100_000, True)


def test_long_searches_are_exact_and_do_not_depend_on_their_wave(monkeypatch):
    counts = []

    def run(size):
        log_ratio = lambda x: counts.append(len(x)) or sine(x)  # noqa: E731
        return gm.astar_sample(log_ratio, constant(7.0), CIRCLE, size, seed=0)

    result = run(1000)
    assert fits(result.samples[:, 0], sine_cdf)
    assert fits(result.keys - np.log(special.i0(1)), "gumbel_r")
    assert result.evaluations / 1000 == pytest.approx(np.exp(7) / special.i0(1), rel=0.15)  # as by rejection
    counts.clear()
    monkeypatch.setattr(astar, "_WAVE", 40)
    assert (run(40).samples == result.samples[:40]).all()
    assert max(counts) == 40


@pytest.mark.parametrize("offset", [1e15, -1e16])
def test_a_huge_offset_does_not_swallow_the_noise(offset):
    def run(base):
        def raised(x):
            return base + 2.0 * (x[:, 0] > 0.5)

        return gm.astar_sample(raised, lambda _, high: raised(high), [stats.uniform()], 20_000, seed=0).samples

    assert (run(offset) == run(0)).all()
    assert has_chance(run(offset) > 0.5, special.expit(2))


@pytest.mark.parametrize(
    ("log_ratio", "bound", "message"),
    [
        (sine, constant(0.99), r"log_ratio is 0\.99\d* at \[1\.\d*\], above the bound 0\.99 on the box from"),
        (sine, lambda low, high: np.where(low[:, 0] > 0, sine(high), 1), "above the bound"),
        (constant(np.nan), sine_bound, "log_ratio is nan at"),
        (constant(np.inf), constant(np.inf), "log_ratio is inf at"),
        (sine, lambda low, high: np.where(low[:, 0] > 3, np.nan, 1), "bound is nan on the box"),
        (sine, constant(np.nan), r"bound is nan on the box from \[0.0\]"),
        (constant(-np.inf), constant(-np.inf), "no mass"),
        (lambda x: sine(x).sum(), sine_bound, r"log_ratio returned shape \(\)"),
        (sine, lambda low, high: np.ones(3), r"bound returned shape \(3,\)"),
    ],
)
def test_wrong_callbacks_are_refused(log_ratio, bound, message):
    with pytest.raises(ValueError, match=message):
        gm.astar_sample(log_ratio, bound, CIRCLE, 500, seed=0)


@pytest.mark.parametrize(
    ("proposal", "error", "message"),
    [
        ([stats.norm], TypeError, r"proposal\[0\] is a norm_gen; it must be a frozen"),
        ([stats.norm(), stats.poisson(2)], TypeError, r"proposal\[1\]"),
        (stats.multivariate_normal([0, 0]), TypeError, "of one variable"),
        (stats.norm([0, 0]), ValueError, "one distribution for each dimension"),
        ([stats.norm(0, -1)], ValueError, "check its parameters"),
        ([], ValueError, "empty"),
    ],
)
def test_wrong_proposals_are_refused(proposal, error, message):
    with pytest.raises(error, match=message):
        gm.astar_sample(sine, sine_bound, proposal, 1)


@pytest.mark.parametrize("count", [1, 3, 100])
@pytest.mark.parametrize("method", ["exponential", "mean"])
def test_log_partition_is_unbiased_with_the_error_that_it_states(method, count):
    estimate = gm.log_partition(4 + gm.gumbel_noise((20_000, count), seed=count), method=method, axis=1)
    assert has_mean(estimate.value, 4)
    assert estimate.value.std() == pytest.approx(estimate.standard_error, rel=0.03)


@given(st.lists(st.sampled_from([1, 3, 17, 70]), min_size=1, max_size=3), st.integers(0, 2), st.sampled_from([1, 1e3]))
@settings(max_examples=30)
def test_log_partition_is_its_formula_along_any_axis(shape, axis, spread):
    maxima, axis = spread * np.random.default_rng(0).normal(size=shape), axis % len(shape)
    expected = special.digamma(shape[axis]) - special.logsumexp(-maxima, axis), maxima.mean(axis) - np.euler_gamma
    for method, value in zip(("exponential", "mean"), expected, strict=True):
        np.testing.assert_allclose(gm.log_partition(maxima, method=method, axis=axis).value, value, atol=1e-11)


def test_the_default_estimator_has_61_percent_of_the_variance_of_the_mean():
    maxima = gm.gumbel_noise((200, 20_000), seed=0)
    ratio = gm.log_partition(maxima, axis=0).value.var() / gm.log_partition(maxima, method="mean", axis=0).value.var()
    assert ratio == pytest.approx(0.61, abs=0.025)


@pytest.mark.parametrize("offset", [0, -1e5, 1e5])
def test_log_partition_reads_the_keys_of_a_search_at_any_offset(on_sine, offset):
    estimate = gm.log_partition(on_sine.keys[:, None] + offset)
    assert abs(estimate.value - offset - np.log(special.i0(1))) < 4 * estimate.standard_error < 0.01


@pytest.mark.parametrize(
    ("maxima", "options", "message"),
    [
        ([], {}, "empty"),
        ([0, np.nan], {}, r"maxima\[1\] is nan"),
        ([0] * 20 + [np.inf], {"method": "mean"}, r"maxima\[20\] is inf"),
        ([[0, 0], [-np.inf, 0]], {"axis": 0}, r"maxima\[1, 0\] is -inf"),
        (np.zeros((5, 2)), {}, "best key alone"),
        ([0.0], {"axis": 1}, "axis is 1"),
        ([0.0], {"method": "median"}, "method is 'median'"),
    ],
)
def test_wrong_maxima_are_refused(maxima, options, message):
    with pytest.raises(ValueError, match=message):
        gm.log_partition(maxima, **options)
