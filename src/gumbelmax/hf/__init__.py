"""Seeded sampling, and distinct sequences, from Hugging Face transformers models."""

from importlib.util import find_spec

if not (find_spec("torch") and find_spec("transformers")):
    raise ImportError("gumbelmax.hf needs torch and transformers; install gumbelmax with its extra 'hf'")

from gumbelmax.hf.distinct import sample_distinct
from gumbelmax.hf.seeded import generate

__all__ = ["generate", "sample_distinct"]
