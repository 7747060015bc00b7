"""Time the Triton kernels on a CUDA card, by graph replay over rotating buffers and by eager calls."""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from timing import duration, machine, store

import gumbelmax as gm

VOCABULARY = 128_256
ROTATED_BYTES = 2**29  # ten times the largest cache
MOST_BUFFERS = 256

Sampler = Callable[[torch.Tensor], object]


class Work(NamedTuple):
    name: str
    values: torch.Tensor
    ours: Sampler
    rivals: dict[str, Sampler]


@triton.jit
def _hashed_race(logits, keys, winners, step, size, tile: tl.constexpr):
    """The usual fused sampler: one 32-bit hash and two float32 logarithms for every item."""
    row, items = tl.program_id(1), tl.program_id(0) * tile + tl.arange(0, tile)
    own = tl.load(logits + row.to(tl.int64) * size + items, mask=items < size, other=float("-inf"))
    bits = (items + (row + tl.load(step).to(tl.int32) * 4099) * 0x3C6EF372).to(tl.uint32)
    for _ in tl.static_range(2):
        bits = (bits ^ bits >> 15) * 0x2C1B3C6D
    uniform = ((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23
    key, place = tl.max(own.to(tl.float32) - tl.log(-tl.log(uniform)), 0, return_indices=True)
    slot = row * tl.num_programs(0) + tl.program_id(0)
    tl.store(keys + slot, key)
    tl.store(winners + slot, tl.program_id(0) * tile + place)


def hashed_race(logits: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    shape = len(logits), triton.cdiv(logits.shape[1], 1024)
    keys, winners = logits.new_empty(shape, dtype=torch.float32), logits.new_empty(shape, dtype=torch.int64)
    _hashed_race[shape[::-1]](logits, keys, winners, step, logits.shape[1], 1024)
    return winners.gather(1, keys.argmax(1, keepdim=True))


def by_sorting(logits: torch.Tensor, top_k: int | None = None, top_p: float | None = None) -> torch.Tensor:
    ordered, tokens = logits.sort(descending=True)
    chances = ordered[:, :top_k].softmax(-1, dtype=torch.float32)
    if top_p:
        chances = chances * (chances.cumsum(-1) - chances < top_p)
    return tokens.gather(1, torch.multinomial(chances, 1))


def workloads(device: str, batches: tuple[int, ...] = (1, 8, 32, 256, 1024), items: int = 16_000_000) -> Iterator[Work]:
    noise = {"seed": 1, "step": torch.zeros((), dtype=torch.int64, device=device)}

    def plain(logits: torch.Tensor) -> torch.Tensor:
        return gm.sample(logits=logits, **noise)

    for rows in batches:
        logits = (3 * torch.randn(rows, VOCABULARY, device=device)).bfloat16()
        rivals: dict[str, Sampler] = {
            "hash kernel": lambda x: hashed_race(x, noise["step"]),
            "torch.multinomial": lambda x: torch.multinomial(x.softmax(-1, dtype=torch.float32), 1),
            "torch.amax": lambda x: x.amax(-1),
        }
        yield Work(f"one draw, {rows} rows", logits, plain, rivals)
        for cut in ({"top_k": 50}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}):
            rivals = {"sorting": lambda x, cut=cut: by_sorting(x, **cut), "plain draw": plain}
            name = " and ".join(f"{name} {value}" for name, value in cut.items())
            yield Work(f"{name}, {rows} rows", logits, lambda x, cut=cut: gm.sample_tokens(x, **cut, **noise), rivals)
    rivals = {"torch.multinomial": lambda x: torch.multinomial(x.softmax(-1, dtype=torch.float32), 16)}
    yield Work(f"k=16, {rows} rows", logits, lambda x: gm.sample(logits=x, k=16, **noise), rivals)
    rivals = {"hash kernel": lambda x: hashed_race(x, noise["step"])}
    yield Work(f"one draw, {rows} unaligned rows of 50,257", logits[:, :50_257].contiguous(), plain, rivals)
    rivals = {"torch.multinomial": lambda x: torch.multinomial(x, 100), "torch.amax": torch.amax}
    yield Work(f"k=100 of {items:,}", torch.rand(items, device=device), lambda x: gm.sample(x, 100, **noise), rivals)


def seconds(run: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return median(times) / calls


def measure(sampler: Sampler, buffers: list[torch.Tensor]) -> dict[str, float]:
    def on_each() -> None:
        for buffer in buffers:
            sampler(buffer)

    on_each()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        on_each()
    return {"replay": seconds(graph.replay, len(buffers)), "eager": seconds(on_each, len(buffers))}


def main() -> None:
    results = {}
    print(f"{torch.cuda.get_device_name()}: our time, then each rival's time over ours")
    for work in workloads("cuda"):
        buffers = [work.values.clone() for _ in range(min(MOST_BUFFERS, max(8, ROTATED_BYTES // work.values.nbytes)))]
        times = {name: measure(sampler, buffers) for name, sampler in {"gumbelmax": work.ours, **work.rivals}.items()}
        for mode, ours in times["gumbelmax"].items():
            ratios = ", ".join(f"{name} {times[name][mode] / ours:.2f}x" for name in work.rivals)
            print(f"{work.name}, {mode}: {duration(ours)}; {ratios}", flush=True)
        results[work.name] = times
    store("gpu", {"machine": machine(["torch", "triton"]) | {"card": torch.cuda.get_device_name()}, "seconds": results})


if __name__ == "__main__":
    main()
