"""Time token sampling and stochastic beam search beside transformers and torch. Downloads distilgpt2 and t5-small."""

import time
from collections.abc import Iterator
from statistics import median

import torch
import transformers
from timing import Call, compare, duration, machine, store

import gumbelmax as gm

NEW_TOKENS = 32
PROMPTS = {
    "distilbert/distilgpt2": "The committee met on Tuesday to discuss",
    "google-t5/t5-small": "translate English to German: The committee met on Tuesday to discuss the budget.",
}


def load(name: str) -> tuple[transformers.PreTrainedModel, transformers.BatchEncoding]:
    kind = transformers.AutoModelForSeq2SeqLM if "t5" in name else transformers.AutoModelForCausalLM
    return kind.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)(
        PROMPTS[name], return_tensors="pt"
    )


@torch.no_grad()
def inputs() -> Iterator[tuple[str, torch.Tensor]]:
    model, prompt = load("distilbert/distilgpt2")
    real = model(gm.hf.generate(model, prompt, seed=0, min_new_tokens=64, max_new_tokens=64)).logits[0, -64:]
    torch.manual_seed(0)
    made = 3 * torch.randn(64, 128_256)
    for name, logits in (("128,256 normal logits", made), ("50,257 GPT-2 logits", real)):
        for rows in (1, 8, 64):
            yield f"{rows} x {name}", logits[:rows].contiguous()


def token_workloads(logits: torch.Tensor) -> Iterator[tuple[str, int, Call, Call]]:
    nucleus = transformers.TopPLogitsWarper(0.9)

    def best_fifty() -> torch.Tensor:
        values, tokens = logits.topk(50)
        return tokens.gather(1, torch.multinomial(values.softmax(-1), 1))

    yield (
        "top-p 0.9",
        30,
        lambda: gm.sample_tokens(logits, top_p=0.9),
        lambda: torch.multinomial(nucleus(None, logits).softmax(-1), 1),
    )
    yield "top-k 50", 3, lambda: gm.sample_tokens(logits, top_k=50), best_fifty


def share_outside(model: transformers.PreTrainedModel, call: Call) -> float:
    """The share of a call's time that is spent outside the model's forward passes, the encoder's included."""
    stamps: list[float] = []
    modules = [model, *[model.get_encoder()] * model.config.is_encoder_decoder]
    hooks = [m.register_forward_pre_hook(lambda *_: stamps.append(-time.perf_counter())) for m in modules]
    hooks += [m.register_forward_hook(lambda *_: stamps.append(time.perf_counter())) for m in modules]
    start = time.perf_counter()
    call()
    share = 1 - sum(stamps) / (time.perf_counter() - start)
    for hook in hooks:
        hook.remove()
    return share


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rows = []

    def ratio(name: str, ours: Call, rival: Call) -> str:
        seconds = {who: median(times) for who, times in compare({"ours": ours}, {"rival": rival}).items()}
        rows.append({"work": name, "seconds": seconds, "ratio": seconds["rival"] / seconds["ours"]})
        return f"| {name} | {duration(seconds['ours'])} | {duration(seconds['rival'])} | {rows[-1]['ratio']:.1f}x |"

    print("| `sample_tokens` | gumbelmax | rival | ratio | target |\n|---|---|---|---|---|")
    for name, logits in inputs():
        for kind, target, ours, rival in token_workloads(logits):
            print(ratio(f"{kind}, {name}", ours, rival), f"{target}x |", flush=True)
    print("\n| `sample_distinct` | gumbelmax | beam sampling | ratio | outside the model |\n|---|---|---|---|---|")
    for name in PROMPTS:
        model, prompt = load(name)
        for k in (4, 16):
            # Both are held to the full length, so that they do the same work.
            options = {"max_new_tokens": NEW_TOKENS, "eos_token_id": None, "top_k": 0}

            def ours(model=model, prompt=prompt, k=k, options=options) -> object:
                return gm.hf.sample_distinct(model, prompt, k, **options)

            def rival(model=model, prompt=prompt, k=k, options=options) -> object:
                return model.generate(**prompt, do_sample=True, num_beams=k, num_return_sequences=k, **options)

            line = ratio(f"{name.partition('/')[2]}, k={k}, {NEW_TOKENS} tokens", ours, rival)
            rows[-1]["outside"] = median(share_outside(model, ours) for _ in range(5))
            print(line, f"{rows[-1]['outside']:.1%} |", flush=True)
    host = machine(["gumbelmax", "numba", "torch", "transformers"])
    print(host, "stored in", store("language", {"machine": host, "workloads": rows}))


if __name__ == "__main__":
    main()
