"""The parts of a minimum cut that need no flow: labels that are plain, labels that a flow proves, and scores."""

from typing import NamedTuple

import numpy as np

from gumbelmax.kernels.toolkit.compiling import Floats, IntegerRows, Integers, ValueRows, kernel
from gumbelmax.kernels.toolkit.tracing import address

OPEN = -1

_NEARBY = 4096  # variables whose consequences are followed together, while they are in the cache


class Graph(NamedTuple):
    """Variable `i` has the neighbours and couplings `starts[i]:starts[i + 1]`, so each edge is listed twice."""

    starts: Integers
    neighbours: Integers
    couplings: Floats
    reach: Floats  # each variable's total coupling, rounded well up


@kernel
def fill_graph(ends: Integers, couplings: Floats, graph: Graph) -> None:
    """List the edges `ends[2k], ends[2k + 1]` by variable. The graph's `starts` and `reach` must be zeros."""
    starts = graph.starts
    for arc in range(len(ends)):
        starts[ends[arc]] += 1
    for i in range(1, len(starts)):
        starts[i] += starts[i - 1]
    for arc in range(len(ends) - 1, -1, -1):
        at = starts[ends[arc]] = starts[ends[arc]] - 1
        graph.neighbours[at], graph.couplings[at] = ends[arc ^ 1], couplings[arc >> 1]
        graph.reach[ends[arc]] += couplings[arc >> 1]
    for i in range(len(graph.reach)):
        # The margin covers all the rounding in `settle`: a few steps, and two for each neighbour.
        graph.reach[i] *= 1 + (starts[i + 1] - starts[i] + 2) * 2.0**-49


@kernel
def settle(unaries: ValueRows, graph: Graph, leads: Floats, queue: Integers, states: IntegerRows) -> None:
    """Give each variable the label that is better whatever its open neighbours do, and leave the others OPEN.

    `leads[2 * i + label]` is the least that the label gains over the other. `queue` has one entry to spare.
    """
    neighbours, couplings, starts = address(graph.neighbours), address(graph.couplings), address(graph.starts)
    lead, waiting, reach = address(leads), address(queue), address(graph.reach)
    for row in range(len(unaries)):
        own, state, size = address(unaries, row), address(states, row), states.shape[1]
        for i in range(size):
            field = own[2 * i + 1] - own[2 * i]
            state[i], lead[2 * i], lead[2 * i + 1] = OPEN, -field - reach[i], field - reach[i]
        for first in range(0, size, _NEARBY):
            count = done = 0
            for i in range(first, min(first + _NEARBY, size)):
                field = own[2 * i + 1] - own[2 * i]
                waiting[count] = 2 * i + (field > 0)
                count += abs(field) > reach[i]
            while done < count:
                i, label = waiting[done] >> 1, waiting[done] & 1
                state[i], done = label, done + 1
                for arc in range(starts[i], starts[i + 1]):
                    # A variable's two leads never add up to more than 0, so it enters the queue once at most.
                    choice = waiting[count] = 2 * neighbours[arc] + label
                    before = lead[choice]
                    after = lead[choice] = before + 2 * couplings[arc]
                    count += (before <= 0) & (after > 0)


@kernel
def gather_open(
    nodes: Integers,
    graph: Graph,
    states: Integers,
    numbers: Integers,
    ends: Integers,
    couplings: Floats,
    pulled: Integers,
    pulls: Floats,
) -> tuple[int, int]:
    """List and count the edges among the open `nodes` of some samples, and the pulls of their settled neighbours."""
    size, edges, count = len(graph.reach), 0, 0
    for number in range(len(nodes)):
        numbers[nodes[number]] = number
    for number in range(len(nodes)):
        i = nodes[number] % size
        for arc in range(graph.starts[i], graph.starts[i + 1]):
            other = nodes[number] - i + graph.neighbours[arc]
            if states[other] != OPEN:
                pulled[count], pulls[count] = number, (2 * states[other] - 1) * graph.couplings[arc]
                count += 1
            elif other > nodes[number]:
                ends[2 * edges], ends[2 * edges + 1], couplings[edges] = number, numbers[other], graph.couplings[arc]
                edges += 1
    return edges, count


@kernel
def prove(fields: Integers, tails: Integers, room: Integers, slack: int, scratch: Integers, labels: Integers) -> None:
    """Label the nodes that a path with more than `slack` of room joins to the source (1) or to the sink (0).

    Arcs `2k` and `2k + 1` are opposite. `scratch` has an entry for each arc and two for each node.
    """
    size = len(fields)
    first, waiting, following = address(scratch), address(scratch, size), address(scratch, 2 * size)
    count = done = 0
    for node in range(size):
        first[node], labels[node] = -1, OPEN
        if abs(fields[node]) > slack:
            labels[node], waiting[count], count = fields[node] > 0, node, count + 1
    for arc in range(len(tails)):
        following[arc], first[tails[arc]] = first[tails[arc]], arc
    while done < count:
        label, arc, done = labels[waiting[done]], first[waiting[done]], done + 1
        while arc >= 0:
            other = tails[arc ^ 1]
            if labels[other] == OPEN and room[arc ^ (1 - label)] > slack:
                labels[other], waiting[count], count = label, other, count + 1
            arc = following[arc]


@kernel
def score_states(unaries: ValueRows, ends: Integers, couplings: Floats, states: IntegerRows, scores: Floats) -> None:
    end = address(ends)
    for row in range(len(unaries)):
        own, state, total, penalty = address(unaries, row), address(states, row), 0.0, 0.0
        for i in range(states.shape[1]):
            total += own[2 * i + state[i]]
        for edge in range(len(couplings)):
            penalty += couplings[edge] * np.float64(state[end[2 * edge]] ^ state[end[2 * edge + 1]])
        scores[row] = total - penalty
