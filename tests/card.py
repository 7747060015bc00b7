"""Where the Triton kernels run under test: on a card if there is one, and otherwise in Triton's interpreter."""

import os
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch

HAS_CARD = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_CARD else "cpu")

if not HAS_CARD:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

_ASKERS = "arguments.distribution", "sampling.alias", "sampling.indices", "sampling.noise"


@contextmanager
def on_card():
    """Without a card, CPU tensors take its place."""
    with ExitStack() as stack:
        if not HAS_CARD:
            stack.enter_context(np.errstate(all="ignore"))
            for module in _ASKERS:
                stack.enter_context(mock.patch(f"gumbelmax.{module}.is_card", lambda device: device is not None))
            # The interpreter takes as long for a large tile as for a small one.
            stack.enter_context(mock.patch.multiple("gumbelmax.cuda.selection", _GROUPED=2**16, _MOST_GROUPS=2**13))
        yield
