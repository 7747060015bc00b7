"""Any input as padded float64 logits."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import FloatRows, ValueRows, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH
from gumbelmax.kernels.toolkit.tracing import address, each_lane, load_part, store
from gumbelmax.kernels.totals import present_logits
from gumbelmax.kernels.values import BAD_VALUE, Law, has_bad_value


@kernel
def fill_logits(values: ValueRows, law: Law, out: FloatRows) -> int:
    """Write each row's logits, before the temperature, and then -inf. Return a status."""
    size = values.shape[1]
    for row in range(len(values)):
        for at in range(0, out.shape[1], WIDTH):
            logits = each_lane(-np.inf)
            if at < size:
                some = load_part(address(values, row, at), size - at)
                if has_bad_value(some, law):
                    return BAD_VALUE
                logits = present_logits(some, size - at, law)
            store(address(out, row), at, logits)
    return 0
