"""`generate`: ordinary sampling, with a seed for each prompt."""

from typing import Any

import numpy as np
import torch
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    StoppingCriteriaList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.hf.internals import as_inputs, asked, decode_greedily, run_with, take_greedy
from gumbelmax.kernels.philox import Streams, Tag
from gumbelmax.sampling.tokens import draw_tokens, token_batch
from gumbelmax.search.sequences.tree import roots, seeds_of

# The warpers that `sample_tokens` can stand in for, last first, with the attribute that holds each one's setting.
_WARPERS = {
    MinPLogitsWarper: "min_p",
    TopPLogitsWarper: "top_p",
    TopKLogitsWarper: "top_k",
    TemperatureLogitsWarper: "temperature",
}


def generate(model: Any, inputs: Any, *, seed: Seed, step: Step = 0, **generation_options: Any) -> Any:
    """Sample as `model.generate(**inputs, do_sample=True, **generation_options)` does, and return what it returns.

    With a seed for each prompt, a prompt's output is the same whatever shares its batch or pads it, as long as the
    model's logits are. Each of its `num_return_sequences` has noise of its own. At `step` 0, the first sequence's
    token number `t` is what `sample_tokens` draws with that seed and `step=t`.

    There is no top-k unless you or the model's configuration ask for one. Temperature 0 is greedy.
    """
    (inputs, prompts), options = as_inputs(model, inputs), dict(generation_options)
    streams = as_streams(seed, step, (prompts,), model.device)
    greedy = {"temperature": 0.0} if take_greedy(options) or asked(options, "do_sample") is False else {}

    def loop(model: Any, input_ids: Any, processors: Any, criteria: Any, config: Any, arguments: Any) -> Any:
        picker = _Picker(processors, streams, prompts, greedy, config.output_scores and config.return_dict_in_generate)
        chosen, criteria = LogitsProcessorList([picker]), _WithTrueScores(criteria, picker.scores)
        result = decode_greedily(
            model, input_ids, chosen, criteria, config, streamer=options.get("streamer"), **arguments
        )
        if picker.scores:
            result.scores = tuple(picker.scores[: len(result.scores)])
        return result

    return run_with(loop, model, inputs, options)


class _WithTrueScores(StoppingCriteriaList):  # type: ignore[misc]
    """The loop sees only the picker's one-hot scores, so criteria are shown the recorded ones."""

    def __init__(self, criteria: Any, scores: list[torch.Tensor]) -> None:
        super().__init__(criteria)
        self.scores = scores

    def __call__(self, input_ids: torch.Tensor, scores: Any, **more: Any) -> Any:
        return super().__call__(input_ids, tuple(self.scores) or None, **more)


class _Picker:
    """Runs every processor, draws the token, and leaves it as the only one that a greedy loop can take.

    A processor passed to `generate` could not do this, since it runs before temperature, top-k and top-p.
    """

    def __init__(
        self, processors: Any, streams: Streams, prompts: int, overrides: dict[str, float], record: bool
    ) -> None:
        leading, self.settings = list(processors), {}
        for kind, name in _WARPERS.items():
            last = leading[-1] if leading else None
            usual = getattr(last, "min_tokens_to_keep", 1) == 1 and getattr(last, "filter_value", -np.inf) == -np.inf
            if type(last) is kind and usual:
                self.settings[name] = getattr(leading.pop(), name)
        self.leading, self.warpers = LogitsProcessorList(leading), LogitsProcessorList(processors[len(leading) :])
        self.settings |= overrides
        # The noise's step is taken by the position, so the caller's step picks another seed.
        staged = seeds_of(roots(streams, prompts, Tag.STAGE))
        self.seeds = np.where(streams.steps == 0, streams.seeds, staged)
        self.row_stride, self.position, self.record = streams.row_stride, 0, record
        self.scores: list[torch.Tensor] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores = self.leading(input_ids, scores)
        if self.record:
            self.scores.append(self.warpers(input_ids, scores))
        copies, tokens = len(scores) // len(self.seeds), scores.new_empty(len(scores), dtype=torch.int64)
        for copy in range(copies):  # a prompt's sequences take successive noise rows
            batch = token_batch(scores[copy::copies])
            streams = Streams(self.seeds, copy, self.row_stride * copies, np.array([self.position], np.uint64))
            tokens[copy::copies] = batch.per_row(draw_tokens(batch, self.settings, streams))
        self.position += 1
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], 0.0)
