"""`sample_distinct`: stochastic beam search on a transformers model."""

from typing import Any

import numpy as np
import torch
from transformers import MaxLengthCriteria, MaxTimeCriteria

from gumbelmax.arguments.distribution import Distribution
from gumbelmax.arguments.options import as_count
from gumbelmax.arguments.seeds import Seed, Step, as_streams
from gumbelmax.hf.internals import Decoder, as_inputs, asked, run_with, setting, take_greedy
from gumbelmax.sampling.ordering import Positions, ranks_in_groups
from gumbelmax.search.sequences.beam import Beam, Sequences


def sample_distinct(
    model: Any, inputs: Any, k: int, *, seed: Seed = None, step: Step = 0, **generation_options: Any
) -> list[Sequences]:
    """Draw `k` distinct continuations of each prompt: an exact sample without replacement, as by `beam_sample`.

    The law is that of ordinary sampling with the same options, each step renormalised after all logits processors.

    Parameters
    ----------
    model, inputs
        A decoder-only or encoder-decoder model, and a tokenizer's output. Pad decoder-only prompts on the left.
    seed, step
        As in `sample`. With a seed for each prompt, its sequences do not depend on the batch.
    **generation_options
        As for `model.generate`, such as `max_new_tokens`, `temperature`, `top_p`, `eos_token_id`, `logits_processor`,
        or `stop_strings` with `tokenizer`. There is no top-k unless you or the model's configuration ask for one.

    Returns
    -------
    For each prompt, `Draws` whose items are tuples of the new tokens. `finished` says which ended by an end token or
    a stopping rule, and not at the length limit. Distinct tokens can spell the same text.
    """
    k, (inputs, prompts), options = as_count(k, "k"), as_inputs(model, inputs), dict(generation_options)
    for name, usual in (("num_return_sequences", (None, 1, k)), ("do_sample", (None, True)), ("streamer", (None,))):
        if asked(options, name) not in usual:
            raise ValueError(f"{name} is {asked(options, name)!r}, which has no meaning for k distinct samples")
    if setting(model, options, "guidance_scale") not in (None, 1):
        raise ValueError("guidance_scale keeps a second cache, which cannot follow the beams")
    beam = Beam(k, as_streams(seed, step, (prompts,), model.device), prompts)
    temperature = 0.0 if take_greedy(options) else 1.0  # any other is applied by a processor

    def loop(model: Any, input_ids: Any, processors: Any, criteria: Any, config: Any, arguments: Any) -> None:
        _search(beam, Decoder(model, input_ids, config, arguments), processors, criteria, temperature)

    if k:
        # Processors are built for k rows a prompt. A cache of fixed size could not change its rows.
        run_with(loop, model, inputs, options | {"num_return_sequences": k, "cache_implementation": None})
    return beam.results()


class _Slots:
    """The k rows for each prompt that processors and stopping criteria expect. The model runs only the open ones.

    A spare slot repeats an open row of its prompt or, once there is none, is padded as a finished sequence would be.
    """

    def __init__(self, ids: torch.Tensor, k: int, padding: int) -> None:
        self.ids, self.k, self.padding = ids, k, padding
        self.rows: torch.Tensor | None = None  # the open row in each slot, or None if they coincide

    def fill(self, ids: torch.Tensor, searches: Positions) -> None:
        if len(ids) == len(self.ids):
            self.ids, self.rows = ids, None
            return
        counts = np.bincount(searches, minlength=len(self.ids) // self.k)
        rows = (counts.cumsum() - counts)[:, None] + np.minimum(np.arange(self.k), counts[:, None] - 1)
        self.rows = torch.as_tensor(rows.ravel().clip(0), device=ids.device)
        self.own = torch.as_tensor(searches * self.k + ranks_in_groups(counts), device=ids.device)
        padded = torch.nn.functional.pad(self.ids, (0, ids.shape[1] - self.ids.shape[1]), value=self.padding)
        is_open = torch.as_tensor((counts > 0).repeat(self.k)[:, None], device=ids.device)
        self.ids = torch.where(is_open, ids[self.rows], padded)

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.rows is None else values[self.rows]

    def gathered(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.rows is None else values[self.own]


def _search(beam: Beam, decoder: Decoder, processors: Any, criteria: Any, temperature: float) -> None:
    timers = [criterion for criterion in criteria if isinstance(criterion, MaxTimeCriteria)]
    endings = [criterion for criterion in criteria if not isinstance(criterion, MaxLengthCriteria | MaxTimeCriteria)]
    slots, device = _Slots(decoder.ids, beam.k, decoder.config.pad_token_id or 0), decoder.ids.device
    decoder.select(torch.arange(0, len(decoder.ids), beam.k, device=device))  # each prompt is read once
    while True:
        logits = decoder.next_logits()
        if processors:
            slots.fill(decoder.ids, beam.searches)
            logits = slots.gathered(processors(slots.ids, slots.spread(logits.to(device, torch.float32))))
        parents, tokens = beam.advance(Distribution(None, logits, temperature, stay=True))
        if not len(parents):
            return
        unmoved = np.array_equal(parents, np.arange(len(decoder.ids)))  # the usual case after the first few steps
        earlier = decoder.ids if unmoved else decoder.ids[torch.as_tensor(parents, device=device)]
        ids = torch.cat((earlier, torch.from_numpy(tokens[:, None]).to(device)), 1)
        slots.fill(ids, beam.searches)
        ended = np.zeros(len(ids), np.bool_)
        for ending in endings:
            ended |= slots.gathered(
                torch.as_tensor(ending(slots.ids, None), device=device).expand(len(slots.ids))
            ).numpy(force=True)
        beam.finish(ended)
        if (
            not len(beam.searches)
            or ids.shape[1] >= criteria.max_length
            or any(timer(ids, None)[0] for timer in timers)
        ):
            return
        if not unmoved or ended.any():
            decoder.select(torch.as_tensor(parents[~ended], device=device))
            ids = ids[torch.as_tensor(~ended, device=device)]
        decoder.ids = ids
