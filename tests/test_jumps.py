from collections import namedtuple
from http import HTTPStatus

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import FALSE_ALARM, follows, has_mean
from scipy import linalg, stats

import gumbelmax as gm


def births_and_deaths(until, **address):
    return gm.simulate_jumps(lambda n: [0.1 * n, 0.11 * n], lambda n, event: n + 1 - 2 * event, 100, until, **address)


def test_births_and_deaths_have_their_known_mean_and_spread():
    left = np.array([births_and_deaths(50, seed=0, step=run).states[-1] for run in range(1500)])
    assert has_mean(left, 60.65)
    assert has_mean((left - 60.65) ** 2, 22.39**2)


def test_the_state_at_a_time_follows_the_matrix_exponential():
    rates = np.array([[0, 1.0, 0.5], [0.2, 0, 2.0], [3.0, 0, 0]])
    ends = [gm.simulate_jumps(rates.__getitem__, lambda _, to: to, 0, 0.8, seed=s).states[-1] for s in range(10_000)]
    chances = linalg.expm(0.8 * (rates - np.diag(rates.sum(1))))[0]
    assert follows(ends, {(state,): chance for state, chance in enumerate(chances)})


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_waits_are_exponential_and_independent_of_the_events(scale):
    shares = np.arange(37) % 3 / 36
    path = gm.simulate_jumps(lambda _: scale * shares, lambda *_: 0, 0, 20_000 / scale, seed=0)
    waits = np.diff(path.times) * scale
    assert stats.kstest(waits, "expon").pvalue > FALSE_ALARM
    law = {(event, late): share / 2 for event, share in enumerate(shares) for late in (0, 1) if share}
    assert follows(np.c_[path.events, waits > np.log(2)], law)


@given(st.floats(0, 5), st.integers(0, 2**64 - 1))
def test_a_later_end_extends_the_path(until, seed):
    short, long = births_and_deaths(until, seed=seed), births_and_deaths(6, seed=seed)
    kept = long.times <= until
    assert (short.times[0], short.states[0]) == (0, 100)
    assert (short.times.tolist(), short.states.tolist()) == (long.times[kept].tolist(), long.states[kept].tolist())
    assert (np.diff(short.states) == 1 - 2 * short.events).all()


@pytest.mark.parametrize("absorbed", [[], [0, 0], np.zeros(3, np.float32)])
def test_an_absorbing_state_ends_the_run(absorbed):
    path = gm.simulate_jumps(lambda name: [1] if name == "on" else absorbed, lambda *_: "off", "on", np.inf)
    assert (path.states, len(path.times)) == (["on", "off"], 2)


@pytest.mark.parametrize("start", [np.array([2]), [2], {0: 2}])
def test_a_jump_may_change_the_state_in_place(start):
    def jump(state, _):
        state[0] -= 1
        return state

    path = gm.simulate_jumps(lambda state: [state[0]], jump, start, np.inf)
    assert ([state[0] for state in path.states], start[0]) == ([2, 1, 0], 2)


def test_a_jump_that_returns_nothing_is_refused():
    with pytest.raises(TypeError, match="jump returned None"):
        gm.simulate_jumps(len, lambda state, _: state.append(0), [0], np.inf)


def test_one_rate_may_be_a_number():
    plain, listed = (gm.simulate_jumps(f, lambda n, _: n - 1, 5, np.inf, seed=0) for f in (float, lambda n: [n]))
    assert (plain.times.tolist(), plain.states.tolist()) == (listed.times.tolist(), [5, 4, 3, 2, 1, 0])


Counts = namedtuple("Counts", "well ill")


@pytest.mark.parametrize(
    ("start", "end"), [(Counts(1, 0), Counts(0, 1)), (2**63 + 1, -1), (HTTPStatus.OK, HTTPStatus.GONE)]
)
def test_states_that_an_array_would_change_stay_as_they_are(start, end):
    states = gm.simulate_jumps(lambda state: state == start, lambda *_: end, start, np.inf).states
    assert [(type(state), state) for state in states] == [(type(start), start), (type(end), end)]


def test_an_explosion_is_refused():
    with pytest.raises(ValueError, match="max_jumps=1000"):
        gm.simulate_jumps(lambda n: [n * n], lambda n, _: n + 1, 1, 100, max_jumps=1000, seed=0)


@pytest.mark.parametrize(
    ("rates", "until", "message"),
    [
        ([1, -1], 1, r"rates\[1\] is -1.0; .*\(in the state 7\)"),
        ([1.0] * 20 + [np.nan], 1, r"rates\[20\] is nan"),
        ([np.inf], 1, r"rates\[0\] is inf"),
        (np.ones((2, 2)), 1, r"rates returned shape \(2, 2\)"),
        ([1], -1, "until is -1"),
        ([1], np.nan, "until is nan"),
    ],
)
def test_bad_input_is_refused(rates, until, message):
    with pytest.raises(ValueError, match=message):
        gm.simulate_jumps(lambda _: rates, lambda state, _: state, 7, until)
