import numpy as np
import pytest
import torch

import gumbelmax as gm

WEIGHTS = np.random.default_rng(0).random((6, 500))
ROW = WEIGHTS[0]


def same(left, right):
    return np.array_equal(left, right)


def test_a_larger_k_extends_a_smaller_one():
    whole = gm.sample(WEIGHTS, 500, seed=3)
    assert all(same(gm.sample(WEIGHTS, k, seed=3), whole[:, :k]) for k in (1, 2, 4, 100))


def test_padding_and_other_rows_do_not_change_a_row():
    padded = np.pad(WEIGHTS, ((0, 40), (0, 3000)), constant_values=((0, 1), (0, 0)))
    padded[:2] = 1
    assert same(gm.sample(padded, 5, seed=3, fill=-1)[2:6], gm.sample(WEIGHTS, 5, seed=3)[2:])


@pytest.mark.parametrize("container", [list, lambda seeds: np.array(seeds, np.uint64)])
def test_a_row_with_its_own_seed_and_step_equals_the_row_alone(container):
    seeds, steps = [0, 1, 1, 2**63, 2**64 - 1, 7], [0, 0, 1, 2**32 - 1, 4, 5]
    drawn = gm.sample(WEIGHTS, 4, seed=container(seeds), step=torch.tensor(steps))
    assert same(
        drawn, [gm.sample(w, 4, seed=seed, step=step) for w, seed, step in zip(WEIGHTS, seeds, steps, strict=True)]
    )


def test_all_bits_of_the_seed_and_the_step_matter():
    addresses = [(5, 0), (5 + 2**32, 0), (5 + 2**63, 0), (5, 1), (5, 2**31), (6, 0)]
    assert len({tuple(gm.sample(ROW, 8, seed=seed, step=step)) for seed, step in addresses}) == len(addresses)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_numpy_generator_advances_by_one_draw(bits):
    ours, twin = np.random.Generator(bits(1)), np.random.Generator(bits(1))
    for k in (None, 3, 3):
        assert same(gm.sample(ROW, k, seed=ours), gm.sample(ROW, k, seed=twin.integers(2**64, dtype=np.uint64)))


def test_tensors_follow_torchs_generators():
    tensor, generator = torch.tensor(ROW), torch.Generator().manual_seed(1)
    torch.manual_seed(1)
    first, second = gm.sample(tensor, 8), gm.sample(tensor, 8)
    assert not same(first, second)
    assert same(first, gm.sample(tensor, 8, seed=generator))
    assert same(second, gm.sample(ROW, 8, seed=generator))


def test_no_seed_gives_a_new_sample_whatever_numpys_global_state():
    def draw():
        np.random.seed(0)
        return gm.sample(ROW, 8)

    assert not same(draw(), draw())


@pytest.mark.parametrize(
    ("address", "error", "message"),
    [
        ({"seed": -1}, ValueError, r"seed is -1; it must lie in \[0, 2\*\*64\)"),
        ({"seed": 2**64}, ValueError, "seed is 18446744073709551616"),
        ({"seed": 1.5}, TypeError, "seed is 1.5"),
        ({"seed": True}, TypeError, "seed is True"),
        ({"seed": "1"}, TypeError, "seed is '1'"),
        ({"seed": [1, 2]}, ValueError, r"seed has shape \(2,\)"),
        ({"step": 2**32}, ValueError, "step is 4294967296"),
        ({"step": -1}, ValueError, "step is -1"),
        ({"step": None}, TypeError, "step is None"),
    ],
)
@pytest.mark.parametrize("weights", [ROW, WEIGHTS])
def test_bad_addresses_are_refused(weights, address, error, message):
    with pytest.raises(error, match=message):
        gm.sample(weights, **address)


def test_a_bad_seed_in_an_array_is_named():
    with pytest.raises(ValueError, match=r"seed\[4\] is -3"):
        gm.sample(WEIGHTS, seed=np.array([0, 1, 2, 3, -3, 5]))
    with pytest.raises(TypeError, match=r"seed\[0\] is 0.0"):
        gm.sample(WEIGHTS, seed=np.zeros(6))


def test_more_rows_than_the_counter_holds_are_refused():
    with pytest.raises(ValueError, match=r"2\*\*32 rows"):
        gm.sample(np.broadcast_to(1.0, (2**32 + 1, 2)))
