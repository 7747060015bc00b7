"""The sampling functions inside torch.compile, on the card if there is one."""

import pytest
import torch
from card import DEVICE, HAS_CARD, on_card
from reference import run_python

import gumbelmax as gm
from gumbelmax.sampling import compiled

LOGITS = torch.randn(3, 40, generator=torch.Generator().manual_seed(0)).to(DEVICE)
TABLE = gm.AliasTable(logits=LOGITS[0])

CALLS = {
    "one draw": lambda logits, **seed: gm.sample(logits=logits, **seed),
    "k draws": lambda logits, **seed: gm.sample(
        logits.exp().T, 5, axis=0, temperature=logits[0, 0].abs(), fill=-1, **seed
    ),
    "with replacement": lambda logits, **seed: gm.sample(logits=logits, k=50, replace=True, **seed),
    "race": lambda logits, **seed: gm.race(logits=logits, k=4, **seed).estimate(logits[:, :4]),
    "noise": lambda logits, **seed: gm.gumbel_noise(logits.shape, like=logits, **seed),
    "tokens": lambda logits, **seed: gm.sample_tokens(logits, top_k=[9, 0, 5], top_p=logits[:, 0].sigmoid(), **seed),
    "alias": lambda logits, **seed: TABLE.sample((2, 9), **seed),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_whole_graph_gives_the_eager_sample(call):
    graph = torch.compile(call, fullgraph=True, backend="aot_eager")
    for seed, step in [(2**64 - 1, step) for step in range(12)] + [(torch.tensor(3, device=DEVICE),) * 2]:
        assert torch.equal(graph(LOGITS, seed=seed, step=step), call(LOGITS, seed=seed, step=step))


def test_inductor_draws_fresh_seeds_that_follow_torchs_generator():
    fixed = {"seed": [1, 2, 2**64 - 1], "step": 0}

    def thrice(logits):
        return torch.stack([gm.sample_tokens(logits * 0, **seed) for seed in ({}, {}, fixed)])

    graph = torch.compile(thrice, fullgraph=True, dynamic=True)
    torch.manual_seed(1)
    first, second = graph(LOGITS), graph(LOGITS)
    torch.manual_seed(1)
    assert torch.equal(graph(LOGITS), first)
    assert not torch.equal(first, second)
    assert not torch.equal(first[0], first[1])
    assert torch.equal(first[2], thrice(LOGITS)[2])


@pytest.mark.parametrize("option", [{"top_k": [0.9] * 3}, {"step": [0.5] * 3}, {"top_k": True}, {"seed": [1, 2, -1]}])
def test_what_an_eager_call_refuses_is_not_cast(option):
    graph = torch.compile(lambda logits: gm.sample_tokens(logits, **{"seed": 1, "step": 0} | option), backend="eager")
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        graph(LOGITS)


def test_the_first_use_may_be_inside_a_graph():
    code = "import torch, gumbelmax as gm; f = lambda w: gm.sample(w, seed=[1, 2]); w = torch.eye(2)\n"
    assert run_python(code + "print(torch.compile(f, fullgraph=True, backend='eager')(w).tolist())") == "[0, 1]"


def test_an_exported_program_samples():
    class Sampler(torch.nn.Module):
        def forward(self, logits, step):
            return gm.sample_tokens(logits, top_k=5, seed=1, step=step)

    step = torch.tensor(4, device=DEVICE)
    assert torch.equal(torch.export.export(Sampler(), (LOGITS, step)).module()(LOGITS, step), Sampler()(LOGITS, step))


def test_the_ops_are_pure_and_declare_their_results():
    seed = [None, None], [0, 1, 2, 0]
    torch.library.opcheck(compiled._sample, (LOGITS, True, None, 1.0, 0, 2, False, None, *seed))
    torch.library.opcheck(compiled._race, (LOGITS, True, None, 1.0, 0, 1, *seed))
    torch.library.opcheck(compiled._sample_tokens, (LOGITS, [None] * 4, 1.0, 5, 0.9, 0.0, *seed))


@pytest.mark.skipif(HAS_CARD, reason="a failed assertion on a card ends the process's use of it")
def test_a_bad_row_raises_on_the_cpu_and_fails_an_assertion_on_a_card():
    graph = torch.compile(lambda weights: gm.sample(weights), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match=r"weights\[1\] is -1"):
        graph(torch.tensor([1.0, -1.0]))
    with on_card(), pytest.raises(RuntimeError, match="gumbelmax: a row has NaN"):
        graph(torch.tensor([1.0, -1.0]))
