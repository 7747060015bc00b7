"""A min-heap of floats, for keeping the k largest."""

from gumbelmax.kernels.toolkit.compiling import Address, helper


@helper
def replace_least(heap: Address, k: int, key: float) -> float:
    """Put `key` in place of the least of the heap's k, and return the new least."""
    parent = 0
    while 2 * parent + 1 < k:
        child = 2 * parent + 1
        child += heap[min(child + 1, k - 1)] < heap[child]
        if heap[child] >= key:
            break
        heap[parent], parent = heap[child], child
    heap[parent] = key
    return heap[0]
