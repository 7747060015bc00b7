"""What the `torch.distributions` classes share."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from gumbelmax.torch.tensors import is_readable


class OverItems(Distribution):
    """A law given by checked logits. They are kept as they came, since normalising rounds them and could swap keys."""

    arg_constraints = {"logits": constraints.real_vector}  # noqa: RUF012

    def __init__(self, logits: Tensor, event_size: int, validate_args: bool | None) -> None:
        self._logits = logits
        # By default samples are checked as torch's are, unless that means waiting for a device.
        checks = is_readable(logits) and self._validate_args if validate_args is None else validate_args
        super().__init__(logits.shape[:-1], torch.Size([event_size]), validate_args=False)
        self._validate_args = checks

    @property
    def logits(self) -> Tensor:
        """The logarithms of the normalised weights."""
        return self._logits.log_softmax(-1)

    @property
    def probs(self) -> Tensor:
        """The normalised weights."""
        return self._logits.softmax(-1)

    @property
    def param_shape(self) -> torch.Size:
        return self._logits.shape

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = copy.copy(self) if _instance is None else _instance
        logits = self._logits.expand(*batch_shape, -1)
        vars(new).update(vars(self), _logits=logits, _batch_shape=logits.shape[:-1])
        return new

    def _expanded(self, sample_shape: Sequence[int]) -> Tensor:
        return self._logits.expand(*sample_shape, *self._logits.shape) if sample_shape else self._logits

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)})"
