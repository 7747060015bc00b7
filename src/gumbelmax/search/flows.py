"""Exact minimum cuts of float capacities, from a solver that takes 64-bit integers.

The leading bits of every capacity go first. What they leave out can change the cost of a cut by at most some slack, so
an arc that has more room than that after the flow is in no minimum cut. That usually proves nearly every label. If it
does not, the room left is scaled up, the next bits are added to it, and the flow goes on.
"""

import math

import numpy as np

from gumbelmax.draws import Floats
from gumbelmax.kernels.search.graphs import OPEN, prove
from gumbelmax.sampling.ordering import Positions

try:
    from ortools.graph.python.max_flow import SimpleMaxFlow
except ImportError as error:
    raise ImportError("gumbelmax.CutSolver needs OR-Tools; install gumbelmax with its extra 'cuts'") from error


def proven_labels(size: int, tails: Positions, couplings: Floats, pulled: Positions, pulls: Floats) -> Positions:
    """The best labels of at least half the nodes, and OPEN for the others. Of equally good labels, 0 is chosen.

    Edge `k` joins `tails[2k]` and `tails[2k + 1]`. Node `pulled[j]` gains `pulls[j]` by taking the label 1.
    """
    rest, edges = np.concatenate([couplings, pulls]), len(couplings)
    fields, room, labels = np.zeros(size, np.int64), np.zeros(2 * edges, np.int64), np.empty(size, np.int64)
    scratch, unit = np.empty(2 * size + 2 * edges, np.int64), None
    while True:
        # New digits add up to at most 2**bits. Room above twice that is as good as infinite, and is capped there.
        # Later rounds take fewer bits, so that all the caps together still fit in 64.
        bits = 60 if unit is None else 60 - (size + edges).bit_length()
        coarser, unit = unit, math.frexp(np.abs(rest).sum())[1] - bits
        if coarser is not None:
            shift = min(coarser - unit, bits + 1)
            cap = 1 << bits + 1 - shift
            fields, room = fields.clip(-cap, cap) << shift, room.clip(0, cap) << shift
        digits = np.trunc(np.ldexp(rest, -unit))
        rest -= np.ldexp(digits, unit)
        whole = digits.astype(np.int64)
        room += whole[:edges].repeat(2)
        np.add.at(fields, pulled, whole[edges:])
        _flow(fields, tails, room)
        slack = int(np.count_nonzero(rest))
        prove(fields, tails, room, slack, scratch, labels)
        if not slack:
            return np.maximum(labels, 0)
        if 2 * np.count_nonzero(labels == OPEN) <= size:
            return labels


def _flow(fields: Positions, tails: Positions, room: Positions) -> None:
    """Send as much as fits from the nodes of positive field to those of negative, and update what is left."""
    # With every edge's backward arc filled first, its forward arc alone stands for it. That solves 1.5x faster.
    starts, ends, forward, backward = tails[::2], tails[1::2], room[::2], room[1::2]
    np.add.at(fields, starts, backward)
    np.subtract.at(fields, ends, backward)
    forward += backward
    nodes, source, sink = np.arange(len(fields), dtype=np.int32), len(fields), len(fields) + 1
    network, fed = SimpleMaxFlow(), fields > 0
    inner = network.add_arcs_with_capacity(starts.astype(np.int32), ends.astype(np.int32), forward)
    outer = network.add_arcs_with_capacity(np.where(fed, source, nodes), np.where(fed, nodes, sink), np.abs(fields))
    network.add_arc_with_capacity(source, sink, 0)  # the solver knows only the nodes that an arc names
    if (status := network.solve(source, sink)) != network.OPTIMAL:
        raise RuntimeError(f"OR-Tools found no maximum flow: {status.name}")
    fields -= np.sign(fields) * network.flows(outer)
    backward[:] = network.flows(inner)
    forward -= backward
