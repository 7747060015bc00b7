"""What each control changes."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dash import Dash, Input, Output, State, ctx, html, no_update

import gumbelmax as gm
from gumbelmax.auditing.report import DOUBTFUL, FAILING, Audit
from gumbelmax.lab import charts, experiments, layout
from gumbelmax.lab.settings import MAX_SEED, BadSetting, Settings, read, read_seed

_CONTROLS = ("kind", "values", "labels", "temperature", "k", "trials", "seed")
_CHARTS = ("law", "maximum", "keys", "clocks", "inclusion", "truncation")
_TEXTS = ("trick-figures", "slots-figures", "report", *(f"{name}-error" for name in _CONTROLS[1:]))

# Each keystroke is a request. They take turns, which bounds the memory, and those overtaken are not shown anyway.
_TURN = threading.Lock()


@lru_cache(maxsize=16)
def _simulated(unlabelled: Settings) -> tuple[Audit, experiments.Maxima]:
    samples = experiments.gumbel_top_k(unlabelled)
    return gm.audit(samples, logits=unlabelled.logits), experiments.maxima(unlabelled, samples[:, 0])


def _figures(figures: dict[str, str]) -> list[html.Div]:
    return [html.Div([html.Dt(name), html.Dd(value)]) for name, value in figures.items()]


def _report(audit: Audit) -> list[Any]:
    mood = "bad" if audit.p_value < FAILING else "unsure" if audit.p_value < DOUBTFUL else "good"
    rows = [html.Tr([html.Th([name, html.Small(remark)]), html.Td(value)]) for name, value, remark in audit.table()]
    return [html.P(audit.verdict, className=f"verdict {mood}"), html.Table(html.Tbody(rows))]


def panels(settings: Settings, sampler: str) -> dict[str, Any]:
    """The content of every part of the page that the settings decide."""
    with _TURN:
        own, maxima = _simulated(settings._replace(labels=()))
        draw = experiments.SAMPLERS.get(sampler, experiments.gumbel_top_k)
        audited = own if draw is experiments.gumbel_top_k else gm.audit(draw(settings), logits=settings.logits)
    labels, k, race = settings.labels, settings.k, experiments.first_race(settings)
    repeats, exact = experiments.repeats(own.probabilities, k), own.inclusion_probabilities
    distinct = repeats.with_replacement.sum()
    trick = {
        "races": f"{settings.trials:,}",
        "total variation": f"{own.total_variation:.2%}",
        "expected from chance": f"{own.chance_total_variation:.2%}",
        "log S, for total weight S": f"{maxima.log_total:.3f}",
    }
    slots = {
        "effective choices, exp(entropy)": f"{repeats.effective_choices:.2f}",
        f"distinct in {k} with replacement": f"{distinct:.2f}",
        "slots wasted on repeats": f"{max(0, 1 - distinct / k):.1%}",
        "mass cut off by truncation": f"{repeats.cut_mass:.1%}",
    }
    return {
        "law": charts.law(labels, own.probabilities, own.frequencies),
        "maximum": charts.maximum(labels, maxima),
        "keys": charts.keys(settings, race),
        "clocks": charts.clocks(settings, race),
        "inclusion": charts.inclusion(labels, exact, own.inclusion_frequencies, repeats.with_replacement),
        "truncation": charts.truncation(labels, exact / k, repeats.truncated),
        "trick-figures": _figures(trick),
        "slots-figures": _figures(slots),
        "report": _report(audited),
        "lanes": {"--lanes": len(race.items)},
    }


def _update(sampler: str, *typed: Any) -> dict[str, Any]:
    blank = {name: "" if name.endswith("-error") else no_update for name in (*_CHARTS, *_TEXTS, "lanes")}
    try:
        settings = read(*typed)
    except BadSetting as error:
        return blank | {f"{error.control}-error": str(error)}
    shown = panels(settings, sampler)
    return blank | ({"report": shown["report"]} if ctx.triggered_id == "sampler" else shown)


def _relax(temperature: Any, seed: Any) -> Any:
    if not (isinstance(temperature, int | float) and layout.RELAXATIONS[0] <= temperature <= layout.RELAXATIONS[1]):
        return no_update
    try:
        draws = experiments.relaxed_draws(temperature, read_seed(seed))
    except BadSetting:  # `_update` shows the message
        return no_update
    return charts.simplex(draws)


def _next_seed(_: int, seed: Any) -> str:
    try:
        return str((read_seed(seed) + 1) % (MAX_SEED + 1))
    except BadSetting:
        return "0"


def _preset(*_: int) -> tuple[str, ...]:
    return list(layout.PRESETS.values())[int(str(ctx.triggered_id).removeprefix("preset-"))]


def create_app() -> Dash:
    # Dash would otherwise take these from the environment, where they could name another host or open more routes.
    app = Dash(
        __name__,
        title="gumbelmax lab",
        update_title=None,
        assets_external_path="",
        include_assets_files=True,
        enable_mcp=False,
        shared_storage=None,
    )
    app.layout = layout.page()
    on: Callable[..., Any] = app.callback
    outputs = {name: Output(name, "figure" if name in _CHARTS else "children") for name in (*_CHARTS, *_TEXTS)}
    outputs["lanes"] = Output("race", "style")
    on(output=outputs, inputs=[Input(name, "value") for name in ("sampler", *_CONTROLS)])(_update)
    on(Output("simplex", "figure"), Input("tau", "value"), Input("seed", "value"))(_relax)
    on(Output("seed", "value"), Input("again", "n_clicks"), State("seed", "value"), prevent_initial_call=True)(
        _next_seed
    )
    buttons = [Input(f"preset-{at}", "n_clicks") for at in range(len(layout.PRESETS))]
    on([Output(name, "value") for name in _CONTROLS[:5]], buttons, prevent_initial_call=True)(_preset)
    return app
