"""Real models, against recomputation with no cache, no padding and no batch."""

import numpy as np
import pytest
import torch
import transformers

import gumbelmax as gm

MODELS = {
    "distilbert/distilgpt2": (transformers.AutoModelForCausalLM, "left", ["The capital of France is", "Yes"]),
    "google-t5/t5-small": (
        transformers.AutoModelForSeq2SeqLM,
        "right",
        ["translate English to German: The house is small.", "translate English to French: Hi"],
    ),
}


class Subject:
    def __init__(self, name):
        kind, side, self.prompts = MODELS[name]
        self.model = kind.from_pretrained(name).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.inputs = self.tokenizer(self.prompts, return_tensors="pt", padding=True)
        self.eos = self.tokenizer.eos_token_id
        self.start = 1 if self.model.config.is_encoder_decoder else self.inputs["input_ids"].shape[1]

    def next_logits(self, prompt, *processors):
        prompt = self.tokenizer(self.prompts[prompt], return_tensors="pt")["input_ids"]

        @torch.no_grad()
        def call(prefixes):
            prefixes, given = torch.as_tensor(prefixes), prompt.expand(len(prefixes), -1)
            if self.model.config.is_encoder_decoder:
                ids = torch.nn.functional.pad(prefixes, (1, 0))
                logits = self.model(given, decoder_input_ids=ids, use_cache=False).logits
            else:
                ids = torch.cat((given, prefixes), 1)
                logits = self.model(ids, use_cache=False).logits
            return transformers.LogitsProcessorList(processors)(ids, logits[:, -1])

        return call


@pytest.fixture(scope="module", params=MODELS)
def subject(request):
    return Subject(request.param)


def assert_same(draws, expected):
    assert (draws.items, draws.finished.tolist()) == (expected.items, expected.finished.tolist())
    np.testing.assert_allclose(
        [*draws.log_probs, draws.threshold], [*expected.log_probs, expected.threshold], atol=1e-3
    )


@pytest.mark.parametrize("use_cache", [True, False])
def test_distinct_sequences_equal_a_plain_beam(subject, use_cache):
    ends = [subject.eos, *subject.tokenizer.convert_tokens_to_ids([".", ",", "!"])]
    options = {"max_new_tokens": 7, "eos_token_id": ends, "use_cache": use_cache}
    lengths = []
    hook = subject.model.get_decoder().register_forward_hook(lambda _, __, output: lengths.append(output[0].shape[1]))
    results = gm.hf.sample_distinct(subject.model, subject.inputs, 6, seed=[3, 4], **options)
    hook.remove()
    assert (lengths[1:] == [1] * 6) == use_cache
    for prompt, draws in enumerate(results):
        assert_same(draws, gm.beam_sample(subject.next_logits(prompt), 6, max_new_tokens=7, eos=ends, seed=3 + prompt))
    assert {True, False} == {finished for draws in results for finished in draws.finished}


def test_processors_shape_the_law(subject):
    def bias(ids, scores):
        return scores + (torch.arange(scores.shape[1]) % 3)

    options = {"repetition_penalty": 1.5, "logits_processor": [bias], "temperature": 0.7, "top_k": 3, "top_p": 0.9}
    processors = (
        transformers.RepetitionPenaltyLogitsProcessor(1.5),
        bias,
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(3),
        transformers.TopPLogitsWarper(0.9),
    )
    results = gm.hf.sample_distinct(subject.model, subject.inputs, 5, seed=[3, 4], max_new_tokens=6, **options)
    for prompt, draws in enumerate(results):
        next_logits = subject.next_logits(prompt, *processors)
        assert_same(draws, gm.beam_sample(next_logits, 5, max_new_tokens=6, eos=subject.eos, seed=3 + prompt))


def test_each_prompt_keeps_its_own_constraint_and_may_run_out(subject):
    tries = [{(): [100], (100,): [subject.eos]}, {(): [200, 300], (200,): [subject.eos], (300,): [400, 500]}]

    def allowed(prompt, ids):
        prefix = tuple(ids[subject.start :].tolist())
        return [subject.eos] if subject.eos in prefix or len(prefix) == 2 else tries[prompt][prefix]

    results = gm.hf.sample_distinct(
        subject.model, subject.inputs, 4, max_new_tokens=9, prefix_allowed_tokens_fn=allowed
    )
    eos = subject.eos
    assert [sorted(draws.items) for draws in results] == [[(100, eos)], [(200, eos), (300, 400, eos), (300, 500, eos)]]
    assert [np.exp(draws.log_probs).sum() for draws in results] == pytest.approx([1, 1])


def test_stop_strings_end_a_sequence(subject):
    options = {"max_new_tokens": 12, "stop_strings": ["e"], "tokenizer": subject.tokenizer}
    draws = gm.hf.sample_distinct(subject.model, subject.inputs, 6, seed=1, **options)[0]
    assert draws.finished.any()
    for tokens, finished in zip(draws.items, draws.finished, strict=True):
        assert "e" not in subject.tokenizer.decode(tokens[:-1])
        assert finished == ("e" in subject.tokenizer.decode(tokens[-1:]) or tokens[-1] == subject.eos)
    generated = gm.hf.generate(subject.model, subject.inputs, seed=1, **options)[0, subject.start :]
    assert sum("e" in subject.tokenizer.decode([token], skip_special_tokens=True) for token in generated) == 1


@pytest.mark.parametrize(
    "filters", [{}, {"temperature": 1.5, "top_k": 40, "top_p": 0.8, "min_p": 0.02}, {"temperature": 0}], ids=str
)
def test_generate_equals_a_loop_of_sample_tokens(subject, filters):
    output = gm.hf.generate(subject.model, subject.inputs, seed=[3, 4], max_new_tokens=8, **filters)
    for prompt, row in enumerate(output[:, subject.start :].tolist()):
        tokens = []
        while len(tokens) < 8 and subject.eos not in tokens:
            logits = subject.next_logits(prompt)(np.array([tokens], np.int64))[0]
            tokens.append(int(gm.sample_tokens(logits, **filters, seed=3 + prompt, step=len(tokens))))
        assert row[: len(tokens)] == tokens


def test_each_returned_sequence_has_its_own_noise_in_any_batch(subject):
    options = {
        "max_new_tokens": 5,
        "min_new_tokens": 5,
        "num_return_sequences": 3,
        "temperature": 2.0,
        "typical_p": 0.9,
    }
    together = gm.hf.generate(subject.model, subject.inputs, seed=[3, 4], **options)[3:, -5:]
    alone = subject.tokenizer(subject.prompts[1])
    assert torch.equal(together, gm.hf.generate(subject.model, alone, seed=4, **options)[:, -5:])
    later = gm.hf.generate(subject.model, alone, seed=4, step=1, **options)[:, -5:]
    assert len(torch.cat((together, later)).unique(dim=0)) == 6


def test_generate_gives_true_scores_and_streams(subject):
    class Streamer(list):
        put = list.append

        def end(self):
            self.append("end")

    streamer, options = Streamer(), {"return_dict_in_generate": True, "output_scores": True, "max_new_tokens": 3}
    options["stopping_criteria"] = [lambda ids, scores: scores[-1].isfinite().sum(1) != 5]
    output = gm.hf.generate(subject.model, subject.inputs, seed=1, top_k=5, streamer=streamer, **options)
    assert [scores.isfinite().sum(1).tolist() for scores in output.scores] == [[5, 5]] * 3
    assert subject.model.compute_transition_scores(output.sequences, output.scores).isfinite().all()
    assert (len(streamer), streamer[-1]) == (5, "end")


def test_options_count_in_a_configuration_too(subject):
    greedy = subject.model.generate(**subject.inputs, max_new_tokens=4)
    for options in ({"do_sample": False}, {"do_sample": True, "temperature": 0}):
        config = transformers.GenerationConfig(max_new_tokens=4, **options)
        assert torch.equal(gm.hf.generate(subject.model, subject.inputs, seed=1, generation_config=config), greedy)
    options = {
        "max_new_tokens": 9,
        "temperature": 2,
        "stopping_criteria": [lambda ids, scores: ids.shape[1] > subject.start + 1],
    }
    assert {*map(len, gm.hf.sample_distinct(subject.model, subject.inputs, 3, seed=0, **options)[0].items)} == {2}


@pytest.mark.parametrize(
    "config",
    [
        transformers.RecurrentGemmaConfig(
            vocab_size=50,
            hidden_size=16,
            lru_width=16,
            num_attention_heads=2,
            num_hidden_layers=3,
            w_init_variance_scale=1.0,
        ),
        transformers.RwkvConfig(vocab_size=50, hidden_size=16, num_hidden_layers=2),
    ],
    ids=lambda config: config.model_type,
)
def test_models_with_state_outside_their_cache_follow_the_law(config):
    torch.manual_seed(0)
    model, prompt = transformers.AutoModelForCausalLM.from_config(config).eval(), [5, 6, 7]
    (draws,) = gm.hf.sample_distinct(model, [prompt], 5, seed=0, max_new_tokens=5)
    for tokens, log_prob in zip(draws.items, draws.log_probs, strict=True):
        steps = model(torch.tensor([[*prompt, *tokens]]), use_cache=False).logits[0, 2:-1].log_softmax(-1)
        assert steps[range(len(tokens)), tokens].sum().item() == pytest.approx(log_prob, abs=1e-3)


def test_misuse_is_named(subject):
    with pytest.raises(ValueError, match="num_beams follows another law"):
        gm.hf.sample_distinct(subject.model, subject.inputs, 2, num_beams=2)
    with pytest.raises(ValueError, match="needs tokenizer="):
        gm.hf.generate(subject.model, subject.inputs, seed=0, stop_strings=["."])
    with pytest.raises(TypeError, match="tokenizer's output"):
        gm.hf.generate(subject.model, "text", seed=0)
    if not subject.model.config.is_encoder_decoder:
        with pytest.raises(ValueError, match="padded on the right"):
            gm.hf.sample_distinct(
                subject.model, subject.tokenizer(subject.prompts, padding=True, padding_side="right"), 2
            )
