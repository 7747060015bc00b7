"""Compile the kernels that real calls launch, for a card that need not be there: `compile_kernels.py 90`."""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from gumbelmax.cuda import alias, clocks, selection, tokens, totals
from gumbelmax.kernels.philox import Streams
from gumbelmax.kernels.values import Law

DTYPES = torch.bfloat16, torch.float16, torch.float32, torch.float64


def compiled_by(calls, capability):
    target, found, run = GPUTarget("cuda", capability, 32), {}, triton.JITFunction.run

    def compile_only(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        found[kernel.hash] = kernel

    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)
    with mock.patch.object(triton.JITFunction, "run", compile_only):
        calls()
    return list(found.values())


def launch_everything(dtypes):
    """Each dtype takes one kind of values and of seed, so that all branches are built without all their products."""
    ok, host = torch.ones((), dtype=torch.bool), Streams(2**63 + 5, 0, 1, 7)
    each_row = Streams(torch.zeros(32, dtype=torch.int64), 0, 0, torch.zeros(32, dtype=torch.int32))
    for dtype in dtypes:
        values, wide = torch.zeros(32, 128_256, dtype=dtype), dtype.itemsize > 2
        law, streams = Law(not wide, 1.0), each_row if wide else host
        selection.Race(values, law, streams, ok).first_k(1, 1)
        selection.Race(values[:1], law, streams, ok).first_k(1, 1)
        selection.Race(values[:, :500], law, streams, ok).first_k(4, 4)
        totals.total_weights(values, law)
        per_row = torch.ones(32), torch.ones(32, dtype=torch.int32), torch.ones(32), torch.ones(32)
        tokens.draw_tokens(values, per_row if wide else (0.7, 50, 0.9, None), streams, ok)
        clocks.noise(32, 100, streams, ok)
    table = torch.zeros(4, 2, dtype=torch.int64)
    alias.draw(table, table[:, 0], 10, Streams(torch.zeros(1, dtype=torch.uint64), 0, 1, 0), ok)


if __name__ == "__main__":
    dtypes = [getattr(torch, name) for name in sys.argv[2:]] or DTYPES
    kernels = compiled_by(lambda: launch_everything(dtypes), int(sys.argv[1]))
    print(json.dumps([{"name": k.name, "ptx": k.asm["ptx"], "bytes": len(k.asm["cubin"])} for k in kernels]))
