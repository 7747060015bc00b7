"""The Triton kernels against the CPU's. See `card.py` for where they run."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from card import DEVICE, HAS_CARD, on_card
from hypothesis import given, settings
from hypothesis import strategies as st

import gumbelmax as gm
from gumbelmax.arguments import distribution
from gumbelmax.cuda import clocks, dense, launching, ordering, screened, selection

DTYPES = torch.bfloat16, torch.float16, torch.float32, torch.float64
needs_card = pytest.mark.skipif(not HAS_CARD, reason="needs a CUDA card")


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def moved(value):
    return value.to(DEVICE) if torch.is_tensor(value) else value


def carded(function, *arguments, **options):
    with on_card():
        return function(*map(moved, arguments), **{name: moved(value) for name, value in options.items()})


def assert_same(function, *arguments, **options):
    result = carded(function, *arguments, **options)
    assert result.device == DEVICE
    assert torch.equal(result.cpu(), function(*arguments, **options))


@pytest.fixture
def launched(monkeypatch):
    """Count each kernel's launches, and screen even small batches."""
    counts, kind = Counter(), type(dense.item_keys)
    run = kind.run

    def counted(kernel, *arguments, **options):
        counts[kernel.fn.__name__] += 1
        return run(kernel, *arguments, **options)

    monkeypatch.setattr(kind, "run", counted)
    monkeypatch.setattr(selection, "SCREENED_FROM", 20_000)
    return counts


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "k", "kernels"),
    [
        ((300, 5), None, {"group_winners"}),
        ((2, 5001), None, {"group_winners", "row_winners"}),
        ((3, 9001), None, {"_scan", "stretch_winners"}),
        ((3, 7), 7, {"item_keys", "_place_by_counting"}),
        ((1, 1000), 2, {"group_winners", "item_keys", "_place_by_counting"}),
    ],
)
def test_every_path_picks_what_the_cpu_picks(launched, dtype, shape, k, kernels):
    logits = (3 * normal(*shape)).to(dtype)
    assert_same(gm.sample, logits=logits, k=k, seed=2**63 + 1, step=2**32 - 1)
    assert_same(gm.sample, logits.abs(), k, temperature=0.7, seed=5)
    assert launched.keys() == kernels


def test_a_very_long_row_is_screened_in_stretches(launched, monkeypatch):
    monkeypatch.setattr(selection, "STRETCH", 16_384)
    monkeypatch.setattr(selection, "_FINALISTS", 2)
    weights = normal(40_001).exp().float()
    for k in (None, 2):
        assert_same(gm.sample, weights, k, seed=3)
    assert launched["stretch_winners"] == 2


def test_many_candidates_are_sorted_by_torch(launched, monkeypatch):
    monkeypatch.setattr(ordering, "_MOST_COUNTED", 0)
    tied = normal(2, 600).round()
    for logits, temperature in ((tied, 0), (tied + 1e17, 1), (tied * -0.0, 0)):
        assert_same(gm.sample, logits=logits, k=20, temperature=temperature, seed=1)
    with pytest.raises(ValueError, match="has only 2 items"):
        carded(gm.sample, torch.tensor([0.0, 1, 0, 1]), 3)
    assert "_place_by_counting" not in launched


def test_no_mismatch_in_many_rows():
    logits = normal(10**7 if HAS_CARD else 200_000, 8).float()
    assert_same(gm.sample, logits=logits, seed=1)


@needs_card
@pytest.mark.parametrize("options", [{}, {"top_k": 50, "top_p": 0.9}])
def test_no_mismatch_in_1e7_screened_rows(options):
    logits = (3 * normal(4000, 8192)).bfloat16()
    on_device = logits.to(DEVICE)
    for step in range(2500):
        ours, theirs = (gm.sample_tokens(x, **options, seed=1, step=step) for x in (on_device, logits))
        assert torch.equal(ours.cpu(), theirs)


def test_greedy_ties_go_to_the_first(launched):
    logits = torch.zeros(3, 9000)
    logits[1, :777] = -1
    assert carded(gm.sample, logits=logits, temperature=0).tolist() == [0, 777, 0]


@st.composite
def batches(draw):
    """Logits with the ties, offsets, masks and scales that a float32 screen could get wrong."""
    shape = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 9, 64, 65, 700, 2049, 8200]))
    logits = normal(*shape, seed=draw(st.integers(0, 999))) * draw(st.sampled_from([0, 0.01, 1, 3, 30, 1e4]))
    dtype = draw(st.sampled_from(DTYPES))
    limit = torch.finfo(dtype).max
    logits = (logits.round() if draw(st.booleans()) else logits) + draw(st.sampled_from([0, 0, -50, 1e9, 1e20]))
    logits[:, 1:][normal(shape[0], shape[1] - 1, seed=1) < draw(st.sampled_from([-9, 0, 2]))] = -torch.inf
    return torch.where(logits.isfinite(), logits.clamp(-limit, limit), logits).to(dtype)


TEMPERATURES = st.sampled_from([1.0, 1.0, 0.0, 0.3, 7.0, 1e-6, 1e-300, 1e25])
EXAMPLES = 400 if HAS_CARD else 30


@settings(max_examples=EXAMPLES)
@given(batches(), st.booleans(), st.sampled_from([None, None, 2, 12]), TEMPERATURES, st.integers(0, 2**64 - 1))
def test_any_batch_gives_the_cpus_sample(launched, logits, as_weights, k, temperature, seed):
    law = {"weights": logits.nan_to_num(neginf=0).abs()} if as_weights else {"logits": logits}
    assert_same(gm.sample, **law, k=k, temperature=temperature, seed=seed, fill=-7)


@settings(max_examples=EXAMPLES)
@given(
    batches(),
    TEMPERATURES,
    st.sampled_from([None, 1, 3, 50, 300]),
    st.sampled_from([None, 0.0, 0.3, 0.5, 0.9]),
    st.sampled_from([None, 1e-3, 0.3, 1.0]),
    st.integers(0, 2**32 - 1),
)
def test_any_filters_give_the_cpus_token(logits, temperature, top_k, top_p, min_p, step):
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    assert_same(gm.sample_tokens, logits if HAS_CARD else logits[:1, :2100], **options, seed=1, step=step)


@pytest.mark.parametrize("size", [5, 9000])
def test_keys_too_close_for_float32_are_decided_in_float64(launched, size):
    noise, logits = gm.gumbel_noise((4, size), seed=1, like=torch.ones(1)), torch.full((4, size), -30.0).double()
    logits[:, [1, -1]] = -noise[:, [1, -1]]
    logits[:, 1] += torch.tensor([1e-12, -1e-12, 1e-9, -1e-9])
    assert carded(gm.sample, logits=logits, seed=1).tolist() == [1, size - 1, 1, size - 1]


@pytest.mark.parametrize(("top_p", "kept"), [(0.5, 1), (0.5 + 1e-9, 3)])
def test_a_nucleus_too_close_to_call_is_weighed_exactly(top_p, kept):
    logits = torch.tensor([2.0, 1, 1], dtype=torch.float64).log().expand(12, 3)
    assert len(carded(gm.sample_tokens, logits, top_p=top_p - 1e-11, seed=2, step=0).unique()) == kept


@pytest.mark.parametrize(
    "weights",
    [
        torch.tensor([0, 1e-45, 0, 3e-45]),
        torch.tensor([0, 6e-8, 6e-8], dtype=torch.float16),
        pytest.param(torch.tensor([0, 1e-40, 3e-40]).bfloat16(), marks=needs_card),  # the interpreter misreads these
        torch.tensor([3e38, 3e38, 1e38]),
        torch.tensor([1e308, 1e308, 5e-324], dtype=torch.float64),
        torch.tensor([0, 2**62, 2**61]),
        torch.tensor([True, False, True]),
    ],
)
def test_extreme_weights_keep_their_law(weights):
    assert_same(gm.sample, weights.expand(500, -1), seed=1)
    assert_same(gm.sample, weights.expand(500, -1), temperature=300.0, seed=1)


@triton.jit
def _both_exponentials(words, out, count: tl.constexpr):
    word = tl.load(words + tl.arange(0, count)).to(tl.uint32)
    tl.store(out + tl.arange(0, count), clocks._close_exponential(word, 0.5) / clocks._exponential(word, 32))


def test_the_screens_clocks_are_as_close_as_the_margin_assumes():
    ends = np.concatenate([np.arange(64), np.geomspace(64, 2**31, 1984)]).astype(np.int64)
    words = torch.tensor(np.concatenate([ends, 2**32 - 1 - ends]), device=DEVICE)
    ratios = torch.empty(len(words), dtype=torch.float64, device=DEVICE)
    _both_exponentials[(1,)](words, ratios, len(words))
    assert (ratios - 1).abs().max() < 5e-6


def test_axes_and_layouts_do_not_matter():
    weights = normal(4, 30, 6).abs().float()
    assert_same(gm.sample, weights, 3, axis=1, seed=1)
    assert_same(gm.sample, weights[:, ::2, 1:], seed=torch.arange(60).reshape(4, 15))
    for k, shape in ((0, (2, 5)), (2, (0, 5))):
        assert_same(gm.sample, torch.ones(shape), k, seed=1)


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 70), (0, 4)])
def test_noise_agrees_to_rounding(shape):
    options = {"seed": 2**64 - 1, "step": 3, "like": torch.ones(1)}
    result = carded(gm.gumbel_noise, shape, **options)
    torch.testing.assert_close(result, gm.gumbel_noise(shape, **options).to(DEVICE), rtol=1e-15, atol=1e-15)


@pytest.mark.parametrize(("k", "temperature"), [(2, 1.0), (3, 0.5), (2, 0.0)])
def test_a_race_has_the_cpus_keys_and_estimates(k, temperature):
    weights = torch.cat([normal(3, 3).abs(), torch.zeros(1, 3), normal(2, 3).abs() * torch.tensor([1, 1, 0])])
    options = {"k": k, "temperature": temperature, "axis": 0, "seed": 4}
    ours, theirs = carded(gm.race, weights, **options), gm.race(weights, **options)
    for name in ("items", "keys", "log_probs", "threshold", *["estimation_weights"] * bool(temperature)):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name).to(DEVICE), rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("weights", [[1.0, 0, 3, 4], [5.0, 1, 1], [2.0]])
def test_an_alias_table_draws_on_the_card(launched, weights):
    assert_same(lambda row, **seed: gm.AliasTable(row).sample((3, 300), **seed), torch.tensor(weights), seed=1)
    assert launched.keys() == {"_draw"}
    assert_same(gm.sample, torch.tensor([weights, weights]), 9, replace=True, seed=1)


def test_seeds_steps_and_options_may_be_tensors_or_lists():
    logits = (3 * normal(4, 300)).half()
    options = {
        "temperature": torch.tensor([0, 0.5, 1, 2]),
        "top_k": torch.tensor([5, 0, 2**40, 7]),
        "top_p": torch.tensor([1, 0.3, 0.9, 0.5], dtype=torch.float64),
        "min_p": torch.tensor(0.02),
        "seed": torch.tensor([1, 2, 3, 2**64 - 1], dtype=torch.uint64),
        "step": torch.arange(8, dtype=torch.int32)[::2],
    }
    assert_same(gm.sample_tokens, logits, **options)
    assert_same(gm.sample_tokens, logits, **{name: value.tolist() for name, value in options.items()})
    assert_same(gm.sample, logits=logits, k=3, seed=torch.tensor(7), step=torch.tensor(2**32 - 1))


def test_a_search_leaves_the_logits_on_the_card(monkeypatch):
    table = (2 * normal(30, 30)).bfloat16()

    def search(table):
        def next_logits(prefixes):
            return table[prefixes[:, -1] if prefixes.shape[1] else [0]]

        return gm.beam_sample(next_logits, 6, max_new_tokens=3, eos=1, seed=2)

    theirs, copied, to_numbers = search(table), [], distribution.to_numbers
    monkeypatch.setattr(distribution, "to_numbers", lambda x, name: copied.append(x.ndim) or to_numbers(x, name))
    ours = carded(search, table)
    assert ours.items == theirs.items
    np.testing.assert_allclose(ours.keys, theirs.keys, rtol=1e-12)
    assert set(copied) == {1}  # the winners, and never a matrix


def test_transformers_models_sample_on_the_card(launched):
    transformers = pytest.importorskip("transformers", "5.27")
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=90, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    model, prompts = transformers.GPT2LMHeadModel(config).double().eval(), torch.tensor([[1, 2], [3, 4]])

    def sequences(prompts):
        given = model.to(prompts.device), {"input_ids": prompts}
        plain = gm.hf.generate(*given, seed=[1, 2], max_new_tokens=2, top_k=9, num_return_sequences=2)
        return plain.tolist(), [draws.items for draws in gm.hf.sample_distinct(*given, 3, seed=1, max_new_tokens=2)]

    assert carded(sequences, prompts) == sequences(prompts)
    assert launched.keys() >= {"_draw_tokens", "item_keys"}


def test_no_seed_follows_torchs_generator():
    def draw():
        return carded(gm.sample, torch.ones(20, 50)).tolist()

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert draw() == first != second


@pytest.mark.parametrize("size", [6, 3000, 9000])
@pytest.mark.parametrize("k", [None, 2])
def test_bad_rows_raise_as_on_the_cpu(launched, size, k):
    for name, bad in (("logits", torch.nan), ("logits", torch.inf), ("weights", -1e-30), ("weights", torch.nan)):
        values = torch.ones(3, size)
        values[2, -1] = bad
        with pytest.raises(ValueError, match=rf"{name}\[2, {size - 1}\] is"):
            carded(gm.sample, **{name: values}, k=k, fill=-1)
    values[2] = 0
    with pytest.raises(ValueError, match=r"weights\[2, :\] has nothing to draw"):
        carded(gm.sample, values, k)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": torch.tensor([1, -1])}, r"seed\[1\] is -1"),
        ({"step": torch.tensor(2**32)}, "step is 4294967296"),
        ({"seed": torch.ones(2)}, r"seed\[0\] is 1.0"),
        ({"step": torch.arange(3)}, r"step has shape \(3,\)"),
        ({"temperature": torch.tensor([1, torch.nan])}, r"temperature\[1\] is nan"),
        ({"top_k": torch.tensor([1, -1])}, r"top_k\[1\] is -1"),
        ({"top_p": torch.tensor(1.5)}, "top_p is 1.5"),
        ({"min_p": torch.tensor([-1.0, 0])}, r"min_p\[0\] is -1"),
        ({"logits": torch.tensor([[0.0], [-torch.inf]]), "top_p": 0.5}, r"logits\[1, :\] has nothing"),
    ],
)
def test_bad_options_on_the_card_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        carded(gm.sample_tokens, **{"logits": torch.zeros(2, 5), "seed": 1, "step": 0} | options)


@pytest.fixture
def capturing(monkeypatch):
    """What the host code sees inside a CUDA graph: it may not look at any tensor."""

    def refuse(*_, **__):
        raise AssertionError("the host waited for the card")

    monkeypatch.setattr(launching, "is_capturing", lambda: True)
    for name in ("__bool__", "__int__", "item", "tolist", "numpy"):
        monkeypatch.setattr(torch.Tensor, name, refuse)


CALLS = [
    lambda logits, **seed: gm.sample(logits=logits, **seed),
    lambda logits, **seed: gm.sample(logits=logits, k=3, fill=0, **seed),
    lambda logits, **seed: gm.race(logits=logits, k=2, **seed).estimation_weights,
    lambda logits, **seed: gm.sample_tokens(logits, top_k=50, top_p=0.9, **seed),
    lambda logits, **seed: gm.gumbel_noise(logits.shape, like=logits, **seed),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_capture_never_waits_and_refuses_noise_that_would_repeat(capturing, call):
    assert len(carded(call, torch.zeros(2, 99), seed=1, step=torch.tensor(5))) == 2
    assert len(carded(call, torch.zeros(2, 99))) == 2
    with pytest.raises(ValueError, match="every replay"):
        carded(call, torch.zeros(2, 99), seed=1, step=5)
    with pytest.raises(ValueError, match="seed has a value for each row"):
        carded(call, torch.zeros(2, 99), seed=[1, 2], step=torch.tensor(5))


@pytest.mark.skipif(HAS_CARD, reason="a failed assertion on a card ends the process's use of it")
@pytest.mark.parametrize("call", CALLS[:4])
def test_a_bad_row_in_a_capture_fails_an_assertion(capturing, call):
    with pytest.raises(RuntimeError, match="gumbelmax: a row has NaN"):
        carded(call, torch.tensor([[0, 0, 0, torch.nan]]))


@needs_card
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("seed", [None, 1])
def test_replays_differ_and_follow_the_step(call, seed):
    logits, step, graph = torch.zeros(64, 40_000, device=DEVICE), torch.tensor(0, device=DEVICE), torch.cuda.CUDAGraph()
    call(logits, seed=seed, step=step)
    with torch.cuda.graph(graph):
        result = call(logits, seed=seed, step=step)
    graph.replay()
    first = result.clone()
    step += seed is not None
    graph.replay()
    assert not torch.equal(first, result)
    assert seed is None or torch.equal(result, call(logits, seed=seed, step=1))


@needs_card
def test_a_bad_row_in_a_replay_stops_the_card():
    code = (
        "import torch, gumbelmax as gm; x = torch.zeros(2, 9).cuda(); gm.sample(logits=x)\n"
        "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): drawn = gm.sample(logits=x)\n"
        "x[1, 3] = torch.nan; graph.replay(); print(drawn.tolist())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "device-side assert" in done.stderr


@needs_card
def test_real_sizes_give_the_cpus_sample():
    logits = (3 * normal(1024, 128_256)).bfloat16()
    for options in ({}, {"top_k": 50}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9, "min_p": 0.05}):
        assert_same(gm.sample_tokens, logits, **options, seed=1, step=0)
    assert_same(gm.sample, logits=logits, k=16, seed=1)
    weights = torch.rand(10**9, generator=torch.Generator().manual_seed(0))
    for k in (None, 100, 100_000):
        assert_same(gm.sample, weights, k, seed=1)


def test_positions_past_2_to_the_32_address_the_right_noise():
    import reference

    @triton.jit
    def noise_at(positions, out):
        stream = clocks.Stream(tl.full((), 7, tl.int64), tl.full((), 1, tl.uint32), tl.full((), 2, tl.uint32))
        start = tl.load(positions + tl.arange(0, 2))
        tl.store(
            out + tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 4), clocks.noise_from(stream, start[:, None], 4, True)
        )

    starts, out = torch.tensor([2**32 + 4, 2**40 + 60], device=DEVICE), torch.empty(2, 4, device=DEVICE).double()
    noise_at[(1,)](starts, out)
    expected = reference.noise(starts.cpu().numpy()[:, None] + np.arange(4), 7, row=1, step=2)
    np.testing.assert_allclose(out.cpu(), expected, rtol=1e-13)


def test_the_kernels_compile_for_ampere_and_hopper():
    plain = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    jobs = {80: ("float16", "float32"), 90: ("bfloat16", "float64")}
    runs = {
        capability: subprocess.Popen([*script, str(capability), *dtypes], env=plain, stdout=subprocess.PIPE)
        for capability, dtypes in jobs.items()
    }
    sources = Path(screened.__file__).parent.glob("*.py")
    declared = sum(source.read_text().count("\n@kernel\n") for source in sources)
    for capability, run in runs.items():
        kernels = json.loads(run.communicate()[0])
        assert len({kernel["name"] for kernel in kernels}) == declared
        assert all(f".target sm_{capability}" in kernel["ptx"] and kernel["bytes"] for kernel in kernels)
        # A flush to zero would lose subnormal weights. Only the insides of logarithms and exponentials may do it.
        flushing = {word for kernel in kernels for word in kernel["ptx"].split() if ".ftz" in word}
        assert all(word.startswith(("lg2.", "ex2.", "rcp.", "abs.")) for word in flushing), flushing
