"""`simulate_jumps`: a continuous-time Markov chain, as one race after another."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gumbelmax.arguments.indices import require
from gumbelmax.arguments.options import as_count, require_callable
from gumbelmax.arguments.reals import as_reals
from gumbelmax.arguments.seeds import ROW_BITS, STEP_BITS, Seed, Step, as_word, one_seed
from gumbelmax.draws import Floats
from gumbelmax.kernels.search.noise import BAD_RATE, NO_EVENT, first_to_ring
from gumbelmax.sampling.ordering import Positions

_FLOAT = np.dtype(np.float64)
_PLAIN = {bool, int, float, complex, list, tuple, np.ndarray}


@dataclass(frozen=True, eq=False)
class JumpPath:
    """One run of a jump process. It is in `states[i]` from `times[i]` until the next time, or the end.

    Attributes
    ----------
    times, states
        Both begin with the start, at time 0. `states` is an array if the states are numbers, or arrays, lists or plain
        tuples of numbers of one shape, and otherwise a list.
    events
        `events[i]` led from `states[i]` to `states[i + 1]`.
    """

    times: Floats
    states: Any
    events: Positions


def simulate_jumps(
    rates: Callable[[Any], ArrayLike],
    jump: Callable[[Any, int], Any],
    state: Any,
    until: float,
    *,
    max_jumps: int = 10_000_000,
    seed: Seed = None,
    step: Step = 0,
) -> JumpPath:
    """Simulate a continuous-time Markov chain exactly, from `state` at time 0 to the time `until`.

    Every possible event has an exponential clock, and the first to ring happens. A state whose rates are all 0, or
    that has none, ends the run. For a given seed, a later `until` extends an earlier one.

    Parameters
    ----------
    rates
        Takes a state, and returns the rate of each event: finite and not negative. One number is one event.
    jump
        Takes a state and the index of an event, and returns the next state, which cannot be None. It may change the
        state in place, since the path keeps copies.
    until
        May be infinite, to run until absorption.
    max_jumps
        A longer run raises ValueError, as some chains make infinitely many jumps in a finite time.

    Examples
    --------
    >>> decay = simulate_jumps(lambda atoms: [0.5 * atoms], lambda atoms, event: atoms - 1, 3, np.inf, seed=0)
    >>> decay.states, float(decay.times[0])
    (array([3, 2, 1, 0]), 0.0)
    """
    require_callable(rates=rates, jump=jump)
    limit, end = min(as_count(max_jumps, "max_jumps"), 2**ROW_BITS - 1), as_reals(until, "until")
    if end.ndim or not end >= 0:
        raise ValueError(f"until is {until}; it must be one time, 0 or later")
    seed, step = one_seed(seed), as_word(step, "step", STEP_BITS)
    state, time, until = _copied(state), 0.0, float(end)
    times, states, events = [time], [_copied(state)], list[int]()
    while True:
        current = _as_rates(rates(state))
        event, wait = first_to_ring(current, seed, len(events), step)
        if event == BAD_RATE:
            remedy = f"rates must be finite and not negative (in the state {state!r})"
            require((current >= 0) & (current < np.inf), "rates", current, remedy)
        time += wait
        if event == NO_EVENT or time > until:
            return JumpPath(np.array(times), _stacked(states), np.array(events, np.int64))
        if len(events) == limit:
            raise ValueError(f"the run passed max_jumps={limit} at time {time}; lower until, or raise max_jumps")
        if (state := jump(state, event)) is None:
            raise TypeError("jump returned None; it must return the next state, even if it changed the last in place")
        times.append(time)
        states.append(_copied(state))
        events.append(event)


def _as_rates(given: Any) -> Floats:
    rates = np.array(given) if type(given) in (list, tuple) else given
    if type(rates) is not np.ndarray or rates.dtype is not _FLOAT or not rates.flags.c_contiguous:
        rates = as_reals(given, "rates")
    if rates.ndim > 1:
        raise ValueError(f"rates returned shape {rates.shape}; it must return a row with one rate for each event")
    return rates if rates.ndim else rates[None]


def _copied(state: Any) -> Any:
    kind = type(state)
    if kind in (int, float, str, np.int64, np.float64) or (kind is tuple and all(type(part) is int for part in state)):
        return state
    return state.copy() if kind is np.ndarray and not state.dtype.hasobject else deepcopy(state)


def _stacked(states: list[Any]) -> Any:
    """The states as an array, unless that would lose their type or change a number."""
    if not all(issubclass(kind, np.generic) for kind in set(map(type, states)) - _PLAIN):
        return states
    try:
        array = np.array(states)
    except ValueError:  # their shapes differ
        return states
    if (
        array.dtype.kind in "fc"
        and float(np.abs(array).max(initial=0)) >= 2**53
        and (np.array(states, object) != array).any()
    ):
        return states
    return array if array.dtype.kind in "biufc" else states
