"""All that rests on how transformers' `generate` works inside, private methods included."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from transformers import Cache, DynamicCache, EncoderDecoderCache, StoppingCriteriaList, StopStringCriteria
from transformers.utils import ModelOutput

from gumbelmax.arguments.containers import to_numpy
from gumbelmax.arguments.options import as_temperature
from gumbelmax.threads import beside_busy_threads

_STATE_IN_MODULES = {"recurrent_gemma"}
_UNSUPPORTED = (
    "assistant_early_exit",
    "assistant_model",
    "constraints",
    "custom_generate",
    "dola_layers",
    "force_words_ids",
    "penalty_alpha",
    "prompt_lookup_num_tokens",
    "token_healing",
)


def as_inputs(model: Any, inputs: Any) -> tuple[dict[str, Any], int]:
    """A tokenizer's output, or bare token ids, as arguments of `generate`; and the number of prompts."""
    given = dict(inputs) if isinstance(inputs, Mapping) else {"input_ids": inputs}
    for name, value in given.items():
        if not torch.is_tensor(value):
            try:
                given[name] = torch.tensor(np.atleast_2d(to_numpy(value)))
            except (TypeError, ValueError):
                raise TypeError("inputs must be a tokenizer's output, with padding=True for several prompts") from None
    first = next(iter(given.values()))
    if first.ndim < 2 or not first.numel():
        raise ValueError(f"inputs has shape {tuple(first.shape)}; it must be [prompts, tokens], and not empty")
    mask = given.get("attention_mask")
    if not model.config.is_encoder_decoder and mask is not None and not mask[:, -1].all():
        raise ValueError(
            "the prompts are padded on the right, and would go on from their padding; use padding_side='left'"
        )
    return {name: value.to(model.device) for name, value in given.items()}, len(first)


def asked(options: Mapping[str, Any], name: str) -> Any:
    """What the caller set, by keyword or in `generation_config`; otherwise None."""
    return options[name] if name in options else getattr(options.get("generation_config"), name, None)


def setting(model: Any, options: Mapping[str, Any], name: str) -> Any:
    """What the caller, or else the model's own configuration, set. Transformers' defaults do not count."""
    value = asked(options, name)
    return getattr(model.generation_config, name, None) if value is None and name not in options else value


def take_greedy(options: dict[str, Any]) -> bool:
    """Whether the temperature is 0, which transformers refuses; the options are left with one that it takes."""
    if (temperature := asked(options, "temperature")) is None:
        return False
    temperature = as_temperature(temperature)
    options["temperature"] = temperature or 1.0
    return not temperature


def run_with(loop: Callable[..., Any], model: Any, inputs: dict[str, Any], options: dict[str, Any]) -> Any:
    """Let `generate` prepare the inputs, cache, processors and stopping criteria for sampling, and then run `loop`."""
    for name in _UNSUPPORTED:
        if asked(options, name):
            raise ValueError(f"{name} cannot be used with seeded sampling")
    if {asked(options, "num_beams"), asked(options, "num_beam_groups")} - {None, 1}:
        raise ValueError("num_beams follows another law; for k distinct sequences, use sample_distinct")
    options = options | {"do_sample": True, "num_beams": 1, "top_k": setting(model, options, "top_k") or 0}
    tokenizer = options.pop("tokenizer", None)
    if stop_strings := setting(model, options, "stop_strings"):  # a custom loop is not given the tokenizer
        if tokenizer is None:
            raise ValueError("stop_strings needs tokenizer=")
        criteria = [*(options.get("stopping_criteria") or ()), StopStringCriteria(tokenizer, stop_strings)]
        options |= {"stop_strings": None, "stopping_criteria": StoppingCriteriaList(criteria)}

    def decode(
        model: Any,
        input_ids: Any,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        return loop(model, input_ids, logits_processor, stopping_criteria, generation_config, model_kwargs)

    with beside_busy_threads():
        return model.generate(**inputs, **options, custom_generate=decode)


def decode_greedily(model: Any, input_ids: Any, processors: Any, criteria: Any, config: Any, **arguments: Any) -> Any:
    """Transformers' own loop, taking the largest score at each step."""
    config.do_sample = False
    return model._sample(input_ids, processors, criteria, config, **arguments)


class Decoder:
    """A model with its cache, over rows that may be dropped, repeated and reordered between steps."""

    def __init__(self, model: Any, input_ids: torch.Tensor, config: Any, arguments: dict[str, Any]) -> None:
        self.model, self.ids, self.config, self.arguments = model, input_ids, config, arguments
        self._started = False
        # Some models keep state that reordering a cache would miss, so they go without.
        is_plain = type(arguments.get("cache")) in (DynamicCache, EncoderDecoderCache)
        if not is_plain or model.config.model_type in _STATE_IN_MODULES:
            arguments.pop("cache", None)
            arguments["use_cache"] = config.use_cache = False

    def next_logits(self) -> torch.Tensor:
        model = self.model
        if self._started:
            length = 1 if self.arguments["use_cache"] else None
            inputs = model.prepare_inputs_for_generation(self.ids, next_sequence_length=length, **self.arguments)
            outputs = model(**inputs, return_dict=True)
        else:
            outputs, self._started = model._prefill(self.ids, self.config, self.arguments), True
        self.arguments = model._update_model_kwargs_for_generation(
            outputs, self.arguments, model.config.is_encoder_decoder
        )
        return outputs.logits[:, -1]

    def select(self, rows: torch.Tensor) -> None:
        def selected(value: Any, name: str) -> Any:
            if isinstance(value, Cache):
                if self._started:
                    value.reorder_cache(rows)
            elif isinstance(value, ModelOutput):
                return type(value)(**{key: selected(member, key) for key, member in value.items()})
            elif torch.is_tensor(value) and value.ndim:
                axis = int(name == "position_ids" and value.ndim == 3)  # multimodal models number each axis of an image
                if value.shape[axis] == len(self.ids):
                    return value.index_select(axis, rows.to(value.device))
            return value

        self.arguments = {name: selected(value, name) for name, value in self.arguments.items()}
        self.ids = self.ids[rows]
