"""What each control changes. The quick parts have callbacks of their own, and are drawn during the simulation."""

import json
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dash import Dash, Input, Output, State, html, no_update

import gumbelmax as gm
from gumbelmax.auditing.report import DOUBTFUL, FAILING, Audit
from gumbelmax.lab import charts, experiments, layout
from gumbelmax.lab.settings import MAX_SEED, BadSetting, Settings, read, read_seed

_CONTROLS = ("kind", "values", "labels", "temperature", "k", "trials", "seed")
_TYPED = _CONTROLS[1:]

# Each keystroke is a request. Simulations of a kind take turns, which bounds the memory.
_CHARTS_TURN, _AUDIT_TURN = threading.Lock(), threading.Lock()


@lru_cache(maxsize=16)
def _simulated(unlabelled: Settings) -> tuple[experiments.Frequencies, experiments.Maxima]:
    return experiments.frequencies(unlabelled), experiments.maxima(unlabelled)


@lru_cache(maxsize=16)
def _audited(unlabelled: Settings, sampler: str) -> Audit:
    return gm.audit(experiments.FAULTS.get(sampler, experiments.gumbel_top_k)(unlabelled), logits=unlabelled.logits)


def _figures(figures: dict[str, str]) -> list[html.Div]:
    return [html.Div([html.Dt(name), html.Dd(value)]) for name, value in figures.items()]


def _race_or_message(*typed: Any) -> list[Any]:
    try:
        settings = read(*typed)
    except BadSetting as error:
        return [no_update, no_update, no_update, *(str(error) * (name == error.control) for name in _TYPED)]
    race = experiments.first_race(settings)
    return [
        charts.keys(settings, race),
        charts.clocks(settings, race),
        {"--lanes": len(race.items)},
        *[""] * len(_TYPED),
    ]


def _frequencies(settings: Settings) -> list[Any]:
    with _CHARTS_TURN:
        (audit, exact, included), maxima = _simulated(settings._replace(labels=()))
    labels, k = settings.labels, settings.k
    repeats = experiments.repeats(audit.probabilities, k)
    distinct = repeats.with_replacement.sum()
    trick = {
        "races": f"{settings.trials:,}",
        "total variation": f"{audit.total_variation:.2%}",
        "expected from chance": f"{audit.chance_total_variation:.2%}",
        "log S, for total weight S": f"{maxima.log_total:.3f}",
    }
    slots = {
        "effective choices, exp(entropy)": f"{repeats.effective_choices:.2f}",
        f"distinct in {k} with replacement": f"{distinct:.2f}",
        "slots wasted on repeats": f"{max(0, 1 - distinct / k):.1%}",
        "mass cut off by truncation": f"{repeats.cut_mass:.1%}",
    }
    return [
        charts.law(labels, audit.probabilities, audit.frequencies),
        charts.maximum(labels, maxima),
        charts.inclusion(labels, exact, included, repeats.with_replacement),
        charts.truncation(labels, exact / k, repeats.truncated),
        _figures(trick),
        _figures(slots),
    ]


def _report(settings: Settings, sampler: Any) -> list[Any]:
    with _AUDIT_TURN:
        audit = _audited(settings._replace(labels=()), str(sampler))
    mood = "bad" if audit.p_value < FAILING else "unsure" if audit.p_value < DOUBTFUL else "good"
    rows = [html.Tr([html.Th([name, html.Small(remark)]), html.Td(value)]) for name, value, remark in audit.table()]
    return [html.P(audit.verdict, className=f"verdict {mood}"), html.Table(html.Tbody(rows))]


def _when_good(show: Callable[..., Any]) -> Callable[..., Any]:
    """Bad input leaves the last good figures, which the stylesheet dims."""

    def callback(*typed: Any) -> Any:
        try:
            settings = read(*typed[: len(_CONTROLS)])
        except BadSetting:
            return no_update
        return show(settings, *typed[len(_CONTROLS) :])

    return callback


def _relax(temperature: Any, seed: Any) -> Any:
    if not (isinstance(temperature, int | float) and layout.RELAXATIONS[0] <= temperature <= layout.RELAXATIONS[1]):
        return no_update
    try:
        return charts.simplex(experiments.relaxed_draws(temperature, read_seed(seed)))
    except BadSetting:
        return no_update


def warm_up() -> None:
    """Compile the kernels now, so that the page never waits for them."""
    for size, trials in ((3, 1), (3, 1000), (20, 1000)):
        typed = "weights", "1 " * size, "", 1, 2, trials, 0
        _race_or_message(*typed), _frequencies(read(*typed)), _report(read(*typed), "wrong sign")


def create_app() -> Dash:
    # Options left unset come from the environment, where they could name another host, open more routes, or turn on
    # the developer's panel, which asks Plotly's server for the latest version.
    app = Dash(
        __name__,
        title="gumbelmax lab",
        update_title=None,
        assets_external_path="",
        include_assets_files=True,
        enable_mcp=False,
        shared_storage=None,
    )
    app.enable_dev_tools(False, dev_tools_ui=False, dev_tools_hot_reload=False, dev_tools_disable_version_check=True)
    app.index_string = app.index_string.replace("{%favicon%}", '<link rel="icon" href="assets/icon.svg">')
    app.index_string = app.index_string.replace("<html>", '<html lang="en">')
    app.layout = layout.page()

    def each(kind: Any, field: str, *names: str) -> list[Any]:
        return [kind(name, field) for name in names]

    controls = each(Input, "value", *_CONTROLS)
    messages = each(Output, "children", *(f"{name}-error" for name in _TYPED))
    app.callback([*each(Output, "figure", "keys", "clocks"), Output("race", "style"), *messages], controls)(
        _race_or_message
    )
    app.callback(
        each(Output, "figure", "law", "maximum", "inclusion", "truncation")
        + each(Output, "children", "trick-figures", "slots-figures"),
        controls,
    )(_when_good(_frequencies))
    app.callback(Output("report", "children"), [*controls, Input("sampler", "value")])(_when_good(_report))
    app.callback(Output("simplex", "figure"), each(Input, "value", "tau", "seed"))(_relax)

    # Buttons only fill in controls, which the browser does without a round trip.
    in_browser: Callable[..., None] = app.clientside_callback
    in_browser(
        f"() => {json.dumps(list(layout.PRESETS.values()))}[dash_clientside.callback_context.triggered_id.at(-1)]",
        each(Output, "value", *_CONTROLS[:5]),
        each(Input, "n_clicks", *(f"preset-{at}" for at in range(len(layout.PRESETS)))),
        prevent_initial_call=True,
    )
    in_browser(
        rf"(_, seed) => String((BigInt(seed.replace(/\D/g, '')) + 1n) % {MAX_SEED + 1}n)",
        Output("seed", "value"),
        Input("again", "n_clicks"),
        State("seed", "value"),
        prevent_initial_call=True,
    )
    return app
