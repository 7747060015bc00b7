"""Any input as padded float64 logits."""

import numpy as np

from gumbelmax.kernels.toolkit.compiling import FloatRows, ValueRows, kernel
from gumbelmax.kernels.toolkit.lanes import WIDTH
from gumbelmax.kernels.toolkit.tracing import above, address, load_part, store
from gumbelmax.kernels.totals import present_logits
from gumbelmax.kernels.values import BAD_VALUE, TOO_FEW, Law, has_bad_value


@kernel
def fill_logits(values: ValueRows, law: Law, out: FloatRows) -> int:
    """Write each row's logits, before the temperature, and then -inf. Return a status: TOO_FEW for an empty row."""
    size, status = values.shape[1], 0
    for row in range(len(values)):
        unmasked = 0
        for at in range(0, size, WIDTH):
            some = load_part(address(values, row, at), size - at)
            if has_bad_value(some, law):
                return BAD_VALUE
            logits = present_logits(some, size - at, law)
            unmasked |= above(logits, -np.inf)
            store(address(out, row), at, logits)
        status |= 0 if unmasked else TOO_FEW
    return status
