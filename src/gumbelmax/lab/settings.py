"""From what the user typed to checked settings."""

import math
import re
from string import ascii_uppercase
from typing import Any, NamedTuple

MAX_ITEMS, MAX_TRIALS, MAX_SEED, MAX_LABEL, MAX_TEXT = 26, 1_000_000, 2**64 - 1, 60, 2000
TEMPERATURES = 0.01, 100.0
_MAX_LOGIT = 500  # after the temperature, so that every clock fits in float64


class Settings(NamedTuple):
    logits: tuple[float, ...]  # after the temperature
    labels: tuple[str, ...]
    k: int
    trials: int
    seed: int
    unmasked: int


class BadSetting(ValueError):
    """A message to show under one control."""

    def __init__(self, control: str, message: str) -> None:
        super().__init__(message)
        self.control = control


def read(kind: Any, values: Any, labels: Any, temperature: Any, k: Any, trials: Any, seed: Any) -> Settings:
    logits = _logits(_text(values, "values"), kind == "weights")
    heat = _number(_text(temperature, "temperature"))
    if not TEMPERATURES[0] <= heat <= TEMPERATURES[1]:
        raise BadSetting("temperature", "Give a number from {:g} to {:g}, such as 0.5.".format(*TEMPERATURES))
    tempered = tuple(logit / heat for logit in logits)
    if not all(logit == -math.inf or abs(logit / heat) <= _MAX_LOGIT for logit in logits):
        raise BadSetting(
            "values", f"The lab shows logits over temperature within ±{_MAX_LOGIT}. Rescale, or raise the temperature."
        )
    unmasked = sum(logit > -math.inf for logit in logits)
    return Settings(
        tempered,
        _labels(_text(labels, "labels"), len(logits)),
        _whole(k, "k", 1, unmasked, f"k must be a whole number from 1 to {unmasked}, the items that can be drawn."),
        _whole(trials, "trials", 1, MAX_TRIALS, f"Trials must be a whole number from 1 to {MAX_TRIALS:,}."),
        read_seed(seed),
        unmasked,
    )


def read_seed(seed: Any) -> int:
    return _whole(seed, "seed", 0, MAX_SEED, "The seed must be a whole number from 0 to 2⁶⁴ \N{MINUS SIGN} 1.")


def _text(value: Any, control: str) -> str:
    text = "" if value is None else str(value)
    if len(text) > MAX_TEXT:
        raise BadSetting(control, f"That is {len(text):,} characters; the limit is {MAX_TEXT:,}.")
    return text.replace("\N{MINUS SIGN}", "-").strip() if control != "labels" else text


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _whole(value: Any, control: str, least: int, most: int, message: str) -> int:
    text = _text(value, control)
    if re.fullmatch(r"\d{1,3}([,.'\s_]\d{3})+", text):  # so that 200.000 is never 200
        text = re.sub(r"\D", "", text)
    number = int(text) if text.isdecimal() else _number(text)
    if not (least <= number <= most and (isinstance(number, int) or (number.is_integer() and number < 2**53))):
        raise BadSetting(control, message)
    return int(number)


def _logits(text: str, are_weights: bool) -> list[float]:
    if pasted := re.fullmatch(r"[\w.(]*\[+([^][]*)\]+(,\s*\w+=.*)?\)?", text, re.DOTALL):  # a printed array or tensor
        text = pasted[1]
    text = text.strip("[](),; \n")
    spaced = re.search(r"[\s;]", text)
    if re.search(r"\d,0\d", text) or (spaced and re.search(r"\d,\d{3}" if "." in text else r"\d,\d", text)):
        raise BadSetting("values", "A comma between digits is unclear. Write 0.5 and 1000, with a space after each.")
    words = re.findall(r"[^\s,;]+", text)
    if not 2 <= len(words) <= MAX_ITEMS:
        raise BadSetting("values", f"Give 2 to {MAX_ITEMS} numbers, separated by commas; this has {len(words)}.")
    numbers = [_number(word) for word in words]
    for position, (word, number) in enumerate(zip(words, numbers, strict=True), 1):
        if not number < math.inf or (are_weights and number < 0):
            rule = "Weights are finite and not negative" if are_weights else "Logits are finite numbers, or -inf"
            raise BadSetting("values", f"Value {position} is “{word[:20]}”. {rule}.")
    logits = [math.log(number) if number else -math.inf for number in numbers] if are_weights else numbers
    if max(logits) == -math.inf:
        raise BadSetting("values", "Every item is masked, so nothing can be drawn.")
    return logits


def _labels(text: str, size: int) -> tuple[str, ...]:
    """Items without a label get a letter."""
    given = [" ".join(label.split()) for label in re.split(r",\s*\n|[,\t\n]", text)] + [""] * size
    for position, label in enumerate(given[:size], 1):
        if len(label) > MAX_LABEL:
            raise BadSetting("labels", f"Label {position} is over {MAX_LABEL} characters. Separate labels by commas.")
    return tuple(label or letter for label, letter in zip(given[:size], ascii_uppercase, strict=False))
