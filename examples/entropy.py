"""Estimate the entropy of distilgpt2's continuations, from distinct sequences and from plain sampling.

The entropy is the mean of -log p. Keeping five tokens at each of four steps leaves 625 sequences, so a beam that wide
lists them all and gives the true value.
"""

import argparse

import numpy as np
import transformers

import gumbelmax as gm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=20)
parser.add_argument("--temperatures", type=float, nargs="+", default=[0.1, 0.2, 0.5, 1.0])
arguments = parser.parse_args()

K, NAME, PROMPT = 10, "distilbert/distilgpt2", "The best thing about"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
model, tokenizer = (
    transformers.AutoModelForCausalLM.from_pretrained(NAME),
    transformers.AutoTokenizer.from_pretrained(NAME),
)
prompts, seeds = tokenizer([PROMPT] * arguments.repeats, return_tensors="pt"), np.arange(arguments.repeats)

print(f"Root mean square error of the estimate from {K} sequences, over {arguments.repeats} repeats\n")
print("| temperature | entropy | plain sampling | distinct | distinct, normalised |\n" + "|---" * 5 + "|")
for temperature in arguments.temperatures:
    options = {"max_new_tokens": 4, "top_k": 5, "temperature": temperature}
    (everything,) = gm.hf.sample_distinct(model, tokenizer(PROMPT), 5**4, **options)
    entropy = everything.estimate(-everything.log_probs)

    plain = gm.sample(logits=everything.log_probs, k=K * arguments.repeats, replace=True, seed=0).reshape(-1, K)
    distinct = gm.hf.sample_distinct(model, prompts, K, seed=seeds, **options)
    estimates = [
        -everything.log_probs[plain].mean(1),
        [draws.estimate(-draws.log_probs) for draws in distinct],
        [draws.estimate(-draws.log_probs, normalize=True) for draws in distinct],
    ]
    errors = np.sqrt(np.mean(np.square(np.subtract(estimates, entropy)), 1))
    print(f"| {temperature} | {entropy:.3f} | " + " | ".join(f"{error:.3f}" for error in errors) + " |")
