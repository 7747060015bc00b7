import itertools
import threading
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from reference import FALSE_ALARM, follows, philox, run_python
from scipy import sparse, special, stats

import gumbelmax as gm
from gumbelmax.search.perturbation import flows
from gumbelmax.search.perturbation import states as perturbation

RING = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (0, 2)]


def independent(unaries):
    return unaries.argmax(-1), unaries.max(-1).sum(-1)


def every_state(unaries):
    """All states, and the sums of their unary terms."""
    states = np.array(list(itertools.product(range(unaries.shape[1]), repeat=len(unaries))))
    return states, unaries[np.arange(len(unaries)), states].sum(1)


def chain_scores(unaries, pairwise):
    states, scores = every_state(unaries)
    tables = np.broadcast_to(pairwise, (len(unaries) - 1, *pairwise.shape[-2:]))
    return states, scores + tables[np.arange(len(tables)), states[:, :-1], states[:, 1:]].sum(1)


def graph_scores(unaries, edges, couplings):
    states, scores = every_state(unaries)
    for (a, b), coupling in zip(edges, couplings, strict=True):
        scores = scores - (states[:, a] != states[:, b]).astype(unaries.dtype) * coupling
    return states, scores


def model(kind, strength):
    """Unaries, their solver, and every state with its score."""
    rng = np.random.default_rng(0)
    if kind == "chain":
        unaries, pairwise = rng.normal(size=(4, 3)), strength * rng.normal(size=(3, 3, 3))
        return unaries, gm.ChainSolver(pairwise), *chain_scores(unaries, pairwise)
    unaries, couplings = rng.normal(size=(5, 2)) / 2, strength * rng.uniform(size=len(RING))
    return unaries, gm.CutSolver(5, RING, couplings), *graph_scores(unaries, RING, couplings)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
@pytest.mark.parametrize("kind", ["chain", "graph"])
def test_without_coupling_the_states_are_exact_and_the_bound_is_tight(kind, temperature):
    unaries, solve, states, scores = model(kind, 0)
    result = gm.perturb_and_map(unaries, solve, 200_000, temperature=temperature, seed=0)
    chances = special.softmax(scores / temperature)
    assert follows(result.states, dict(zip(map(tuple, states.tolist()), chances, strict=True)))
    assert abs(result.log_partition_bound - special.logsumexp(scores / temperature)) < 4 * result.standard_error
    assert result.standard_error == pytest.approx(np.pi * np.sqrt(len(unaries) / 6 / 200_000), rel=0.02)


@pytest.mark.parametrize("strength", [1, 4])
@pytest.mark.parametrize("kind", ["chain", "graph"])
def test_with_coupling_the_bound_lies_above_log_z(kind, strength):
    unaries, solve, _, scores = model(kind, strength)
    result = gm.perturb_and_map(unaries, solve, 200_000, seed=0)
    assert 4 * result.standard_error < result.log_partition_bound - special.logsumexp(scores) < 1.5


def test_the_temperature_divides_every_term():
    (unaries, hot, *_), (_, plain, *_) = model("graph", 2), model("graph", 1)
    first = gm.perturb_and_map(2 * unaries, hot, 100, temperature=2, seed=0)
    second = gm.perturb_and_map(unaries, plain, 100, seed=0)
    assert (first.states == second.states).all()
    assert first.log_partition_bound == pytest.approx(second.log_partition_bound)


@pytest.mark.parametrize("offset", [1e20, -1e20])
def test_a_huge_offset_does_not_swallow_the_noise(offset):
    plain, far = (gm.perturb_and_map([[top, top], [0, 1]], independent, 100, seed=0) for top in (0, offset))
    assert (far.states == plain.states).all()
    assert (far.log_partition_bound, far.standard_error) == pytest.approx((offset, plain.standard_error))


def test_the_noise_is_what_the_manual_says():
    seen = []
    gm.perturb_and_map(np.zeros((3, 3)), lambda u: seen.append(u) or independent(u), 9, seed=2**40 + 7, step=3)
    w0, w1, w2, w3 = philox((np.arange(41), 9 << 24, 0, 3), 2**40 + 7)
    uniforms = (np.c_[w0 << 20 | w1 >> 12, w2 << 20 | w3 >> 12].ravel()[:81] + 0.5) / 2**52
    np.testing.assert_allclose(np.ravel(seen), -np.log(-np.log1p(-uniforms)), atol=1e-14)


@pytest.mark.parametrize("kind", ["chain", "graph"])
def test_states_do_not_depend_on_the_size_batches_or_threads(kind, monkeypatch):
    unaries, solve, *_ = model(kind, 2)
    whole = gm.perturb_and_map(unaries, solve, 30_000, seed=3)
    monkeypatch.setenv("GUMBELMAX_NUM_THREADS", "1")
    monkeypatch.setattr(perturbation, "BATCH", 70)
    for each, batched in ((solve, False), (lambda u: solve(u), False), (lambda u: solve(u), True)):
        part = gm.perturb_and_map(unaries, each, 101, batched=batched, seed=3)
        assert (part.states == whole.states[:101]).all()
        assert (part.scores == whole.scores[:101]).all()
    assert not np.isin(gm.perturb_and_map(unaries, solve, 101, seed=3, step=1).scores, whole.scores).any()


def test_a_batch_may_start_inside_a_pair_of_noise(monkeypatch):
    whole = gm.perturb_and_map(np.eye(3), independent, 50, seed=0)
    monkeypatch.setattr(perturbation, "BATCH", 1)
    assert (gm.perturb_and_map(np.eye(3), independent, 50, seed=0).scores == whole.scores).all()


def test_a_callers_solver_stays_on_the_callers_thread_and_may_reuse_its_arrays():
    unaries, state, threads = np.zeros((4000, 2)), np.empty(4000, np.int8), set()

    def solve(given):
        threads.add(threading.get_ident())
        state[:], score = independent(given)
        given[:] = np.nan
        return state, score

    result = gm.perturb_and_map(unaries, solve, 100, seed=0)
    assert (result.states == gm.perturb_and_map(unaries, independent, 100, seed=0).states).all()
    assert threads == {threading.get_ident()}


def test_a_solver_may_answer_with_a_list_and_whole_floats():
    loose = gm.perturb_and_map(np.eye(3), lambda u: [1.0 * u.argmax(-1), u.max(-1).sum()], 20, seed=0)
    assert (loose.states == gm.perturb_and_map(np.eye(3), independent, 20, seed=0).states).all()


def test_a_masked_label_is_forbidden():
    assert (gm.perturb_and_map(np.ma.array(9 * np.eye(2), mask=np.eye(2)), independent, 20).states == [1, 0]).all()


def test_tensors_give_tensors_to_the_solver_and_the_caller():
    unaries = torch.tensor([[0.5, 1.0], [2.0, -torch.inf]], dtype=torch.bfloat16)
    result = gm.perturb_and_map(unaries, lambda u: (u.argmax(-1), u.amax(-1).sum()), 50, seed=0)
    plain = gm.perturb_and_map([[0.5, 1.0], [2.0, -np.inf]], gm.CutSolver(2, [], 0), 50, seed=0)
    assert torch.equal(result.states, torch.from_numpy(plain.states))
    assert not plain.states[:, 1].any()


@given(st.sampled_from([(1, 1), (1, 4), (6, 2), (4, 3), (3, 16), (3, 17), (2, 40)]), st.booleans(), st.integers(0, 999))
def test_the_chain_solver_finds_the_best_state(shape, shared, seed):
    rng, (length, labels) = np.random.default_rng(seed), shape
    unaries, pairwise = rng.normal(size=(2, *shape)), rng.normal(size=(length - 1, labels, labels)[shared:])
    for terms in (unaries[..., 1:], pairwise):
        terms[rng.random(terms.shape) < 0.2] = -np.inf
    listed = [chain_scores(each, pairwise) for each in unaries]
    assume(all(scores.max() > -np.inf for _, scores in listed))
    for state, score, (states, scores) in zip(*gm.ChainSolver(pairwise)(unaries), listed, strict=True):
        assert (state == states[scores.argmax()]).all()
        assert score == pytest.approx(scores.max())


def test_one_huge_term_does_not_blur_the_rest_of_a_chain():
    assert gm.ChainSolver(np.eye(2))([[1e30, 0], [0, 2], [3, 0], [0, 1.5]])[0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("shape", [(2, 2), (2, 2, 2)])
def test_a_huge_pairwise_term_does_not_swallow_the_noise(shape):
    solvers = [gm.ChainSolver(np.broadcast_to(strength * np.eye(2), shape)) for strength in (1e20, 1e3)]
    rigid, firm = (gm.perturb_and_map(np.zeros((3, 2)), solve, 100, seed=0) for solve in solvers)
    assert (rigid.states == firm.states).all()
    assert rigid.log_partition_bound == pytest.approx(2e20)


@st.composite
def wild_graphs(draw):
    """Graphs whose numbers come from a few scales, with many ties, so that huge terms cancel and tiny ones decide."""
    scales = draw(st.lists(st.sampled_from([5e-324, 1e-300, 1e-20, 0.1, 1, 2.0**31, 1e19, 1e280]), min_size=1))
    sizes = st.builds(lambda a, b: a * b, st.sampled_from(scales), st.integers(0, 3) | st.floats(0, 3))
    size = draw(st.integers(1, 7))
    terms = draw(st.lists(sizes | sizes.map(lambda x: -x), min_size=2 * size, max_size=2 * size))
    edges = draw(st.lists(st.tuples(*[st.integers(0, size - 1)] * 2), max_size=14))
    return np.reshape(terms, (size, 2)).astype(float), edges, [float(draw(sizes)) for _ in edges]


def exact_best(unaries, edges, couplings):
    fractions = np.vectorize(Fraction, [object])
    states, scores = graph_scores(fractions(unaries), edges, fractions(couplings))
    return min(states[scores == scores.max()].tolist(), key=sum)


@given(wild_graphs())
def test_the_cut_is_exact_for_any_spread_of_capacities(graph):
    unaries, edges, couplings = graph
    states, _ = gm.CutSolver(len(unaries), edges, couplings)([unaries, unaries[:, ::-1]])
    assert states.tolist() == [exact_best(each, edges, couplings) for each in (unaries, unaries[:, ::-1])]


@pytest.mark.parametrize("strong", [2.0**32, 2.0**64, 1e30, 1e290])
@pytest.mark.parametrize("weak", [1.0, 1e-300])
def test_tiny_terms_decide_which_strong_edge_is_cut(strong, weak, monkeypatch):
    rounds, flow = [], flows._flow
    monkeypatch.setattr(flows, "_flow", lambda *network: rounds.append(flow(*network)))
    unaries = np.zeros((3000, 2))
    unaries[:, 1] = weak * np.random.default_rng(0).integers(-(2**20), 2**20, 3000) / 2**20
    unaries[0, 0] = unaries[-1, 1] = -np.inf
    ones = 1 + unaries[:-1, 1].cumsum().argmax()
    assert (gm.CutSolver.grid(3000, strong)(unaries)[0] == (np.arange(3000) < ones)).all()
    assert len(rounds) > 1 or strong / weak < 2**60


@pytest.mark.parametrize("scale", [2.0**-1060, 1.0, 2.0**31, 2.0**900])
@pytest.mark.parametrize("coupling", [200, 900, 2500])
def test_an_image_is_cut_as_scipy_cuts_it_in_small_integers(coupling, scale):
    fields, numbers = np.random.default_rng(0).integers(-3000, 3000, (40, 50)), np.arange(2000).reshape(40, 50)
    a, b = np.append(numbers[1:], numbers[:, 1:]), np.append(numbers[:-1], numbers[:, :-1])
    tails, heads = np.where(fields > 0, 2000, numbers).ravel(), np.where(fields > 0, numbers, 2001).ravel()
    capacities = np.append(np.full(2 * len(a), coupling), np.abs(fields))
    graph = sparse.csr_array((capacities, np.int32([np.r_[a, b, tails], np.r_[b, a, heads]])), (2002, 2002), np.int32)
    flow = sparse.csgraph.maximum_flow(graph, 2000, 2001)
    reached = sparse.csgraph.breadth_first_order(graph - flow.flow > 0, 2000, return_predecessors=False)
    state, score = gm.CutSolver.grid((40, 50), coupling * scale)(np.stack([0 * fields, fields], -1) * scale)
    assert (state == np.isin(numbers, reached)).all()
    assert score == (fields.clip(0).sum() - flow.flow_value) * scale


def test_perturbed_scores_of_one_variable_are_gumbel():
    result = gm.perturb_and_map(np.log([[1, 2, 7]]), gm.ChainSolver(np.zeros((3, 3))), 100_000, seed=0)
    assert stats.kstest(result.scores - np.log(10), "gumbel_r").pvalue > FALSE_ALARM


def test_only_cuts_need_the_extra():
    message = run_python(
        "import sys; sys.modules['ortools'] = None\n"
        "from gumbelmax import CutSolver, perturb_and_map, ChainSolver\n"
        "try: CutSolver.grid((2, 2), 1.0)\n"
        "except ImportError as error: print(error)"
    )
    assert "extra 'cuts'" in message


def perturbed(unaries=((0.0, 1.0),) * 3, solve=independent, size=2, **options):
    return lambda: gm.perturb_and_map(unaries, solve, size, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (perturbed([[0, np.nan]]), ValueError, r"unaries\[0, 1\] is nan"),
        (perturbed([[0, 0], [-np.inf, -np.inf]]), ValueError, r"unaries\[1\] is all -inf"),
        (perturbed([0.0, 1.0]), ValueError, "a row of labels for each variable"),
        (perturbed(size=0), ValueError, "size is 0"),
        (perturbed(temperature=0), ValueError, "call solve"),
        (perturbed(solve=None), TypeError, "solve must be a function"),
        (perturbed(solve=lambda u: u.argmax(-1)), TypeError, r"the pair \(state, score\)"),
        (perturbed(solve=lambda u: (0, 1.0)), ValueError, r"labels of shape \(3,\)"),
        (perturbed(solve=lambda u: ([0, 0.5, 1], 1.0)), ValueError, "state of float64"),
        (perturbed(solve=lambda u: ([1, -1, 1], 1.0)), ValueError, "the label -1"),
        (perturbed(solve=lambda u: ([1, 0, 1], np.nan)), ValueError, "finite score"),
        (perturbed(solve=lambda u: (u.argmax(-1), u.max(-1).sum()), batched=True), ValueError, "returned a score"),
        (perturbed(np.zeros((2, 3, 2)), gm.ChainSolver(np.eye(2))), ValueError, "not a batch"),
        (perturbed(solve=gm.ChainSolver(np.eye(3))), ValueError, r"needs \(3, 3\)"),
        (perturbed(solve=gm.ChainSolver(np.zeros((5, 2, 2)))), ValueError, r"needs \(6, 2\)"),
        (perturbed(solve=gm.ChainSolver(np.full((2, 2), -np.inf))), ValueError, "forbid them all"),
        (perturbed(solve=gm.CutSolver(4, [], 0)), ValueError, r"needs \(4, 2\)"),
        (lambda: gm.ChainSolver(np.zeros((2, 3))), ValueError, "pairwise has shape"),
        (lambda: gm.ChainSolver([[np.inf]]), ValueError, r"pairwise\[0, 0\] is inf"),
        (lambda: gm.CutSolver(3, [(0, 1), (1, 2)], [1, -1]), ValueError, r"couplings\[1\] is -1"),
        (lambda: gm.CutSolver(3, [(0, 1)], np.inf), ValueError, "is inf"),
        (lambda: gm.CutSolver(3, [(0, 1)], [1, 2]), ValueError, "couplings has shape"),
        (lambda: gm.CutSolver(3, [(0, 3)], 1), ValueError, r"edges\[0, 1\] is 3"),
        (lambda: gm.CutSolver(3, [(0, 1, 2)], 1), ValueError, "pairs of variables"),
        (lambda: gm.CutSolver.grid((10**6, 10**6), 1), ValueError, "the limit"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
