"""Write reference.md from the docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gumbelmax as gm

_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_LISTS = "Parameters", "Attributes", "Raises"


def as_markdown(docstring: str) -> str:
    """NumPy's sections as lists and code blocks."""
    summary, *rest = _SECTION.split(docstring)
    parts = [summary.strip()]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
        elif title in _LISTS:
            entries = (entry.partition("\n") for entry in re.split(r"\n(?=\S)", body.strip()))
            items = (f"- `{name}`: {' '.join(text.split())}" for name, _, text in entries)
            parts.append(f"**{title}**\n\n" + "\n".join(items))
        else:
            parts.append(f"**{title}** {textwrap.dedent(body).strip()}")
    return "\n\n".join(parts)


def call_form(name: str, function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def entries(name: str, value: Any) -> Iterator[str]:
    is_record = hasattr(value, "__dataclass_fields__") or hasattr(value, "_fields")
    yield f"## {name}"
    if not is_record:
        yield f"```python\n{call_form(f'gm.{name}', value)}\n```"
    yield as_markdown(inspect.getdoc(value))
    owners = [owner for owner in getattr(value, "__mro__", ()) if owner.__module__.startswith("gumbelmax")]
    for member in dict.fromkeys(member for owner in owners for member in vars(owner) if not member.startswith("_")):
        found = getattr(value, member)
        function = found.fget if isinstance(found, property) else found
        if inspect.isroutine(function) and function.__doc__:
            shown = f"{name}.{member}" if function is not found else call_form(f"{name}.{member}", function)
            yield f"### `{shown}`\n\n{as_markdown(inspect.cleandoc(function.__doc__))}"


def reference() -> str:
    public = {name: getattr(gm, name) for name in gm.__all__}
    for adapter in ("torch", "hf"):
        module = getattr(gm, adapter)
        public |= {f"{adapter}.{name}": getattr(module, name) for name in module.__all__}
    index = ", ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in public)
    head = [
        "# API reference",
        "Built from the docstrings by `make reference`. Examples leave out the prefix `gm.`",
        index,
    ]
    return "\n\n".join([*head, *(part for entry in public.items() for part in entries(*entry))]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference())
