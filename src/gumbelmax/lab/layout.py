"""The page before any numbers: its controls, panels and words."""

from typing import Any

from dash import dcc, html

from gumbelmax.lab.experiments import FAULTS
from gumbelmax.lab.settings import MAX_ITEMS, MAX_TRIALS

RELAXATIONS = 0.1, 5.0

# The values of the controls kind, values, labels, temperature and k.
PRESETS = {
    "Six logits": ("logits", "1.2, 0.3, -0.4, 0.9, -1.5, 0", "", "1", "3"),
    "Bus, bike, car": ("weights", "10, 60, 30", "bus, bike, car", "1", "2"),
    "Next word": ("logits", "4, 2.2, 1.6, 1.1, 0.7, 0.2, -0.3, -1", "the, a, my, this, our, one, no, its", "1", "4"),
}


def _field(name: str, title: str, value: str, hint: str = "", box: Any = dcc.Input, **options: Any) -> html.Div:
    if box is dcc.Input:
        options |= {"type": "text", "autoComplete": "off"}
    return html.Div(
        [
            html.Label([title, html.Span(hint)], htmlFor=name),
            box(id=name, value=value, spellCheck=False, **options),
            html.P(id=f"{name}-error", className="error", role="alert"),
        ],
        className="field",
    )


def _choice(name: str, options: list[str]) -> dcc.RadioItems:
    return dcc.RadioItems(options, options[0], id=name, className="choice", inline=True)


def _controls() -> html.Aside:
    _, values, labels, temperature, k = next(iter(PRESETS.values()))
    numbers = [
        _field("temperature", "Temperature", temperature),
        _field("k", "Sample size k", k, inputMode="numeric"),
        _field("trials", "Trials", "200,000", f"to {MAX_TRIALS // 10**6}M", inputMode="numeric"),
        _field("seed", "Seed", "7", inputMode="numeric"),
    ]
    return html.Aside(
        [
            html.Div([html.Button(name, id=f"preset-{at}") for at, name in enumerate(PRESETS)], className="presets"),
            _choice("kind", ["logits", "weights"]),
            _field("values", "Values", values, f"2 to {MAX_ITEMS}", dcc.Textarea, rows=2),
            _field("labels", "Labels", labels, "optional", dcc.Textarea, rows=1, placeholder="A, B, C, …"),
            html.Div(numbers, className="numbers"),
            html.Button("Race again", id="again"),
        ],
        className="card",
    )


def _chart(name: str, title: str, **legend: str) -> html.Figure:
    keys = [html.Span(text, className=f"key {style}") for style, text in legend.items()]
    graph = dcc.Graph(id=name, config={"displayModeBar": False}, responsive=True, style={"height": "100%"})
    return html.Figure([html.Figcaption([html.H3(title), *keys]), html.Div(graph, className="chart")])


def _panel(name: str, title: str, lead: str, *content: Any) -> html.Section:
    figures = html.Dl(id=f"{name}-figures")
    return html.Section([html.H2(title), html.P(lead, className="lead"), *content, figures], id=name, className="card")


def _pair(*charts: html.Figure) -> html.Div:
    return html.Div(charts, className="pair")


def page() -> html.Div:
    marks: Any = {str(mark): str(mark) for mark in (RELAXATIONS[0], 1, 2, 3, 4, 5)}
    panels = [
        _panel(
            "trick",
            "The largest key follows the law",
            "Add Gumbel noise to each logit and take the largest. The winner follows the softmax exactly, and the"
            " winning key is Gumbel(log S) whoever wins: the two are independent.",
            _pair(
                _chart("law", "Who wins", bars="exact law", diamond="Gumbel-max"),
                _chart("maximum", "The winning key", steps="by winner", line="Gumbel(log S)"),
            ),
        ),
        _panel(
            "race",
            "One race, seen two ways",
            "A clock is exp(\N{MINUS SIGN}key): a waiting time whose rate is the weight. The largest keys are the first"
            " clocks to ring, and the first k are a sample without replacement. For a bus, a bike and a car at 10, 60"
            " and 30 an hour, the clocks are in hours.",
            _pair(
                _chart("keys", "Keys: largest first", ring="logit", dot="plus noise", band="first k"),
                _chart("clocks", "Clocks: earliest first", dot="rings at", band="first k"),
            ),
        ),
        _panel(
            "slots",
            "k slots, no repeats",
            "Independent draws spend slots on repeats. Truncated top-k sampling draws among the k likeliest and never"
            " reaches the rest. Gumbel-top-k fills every slot with a new item, and any item can appear.",
            _pair(
                _chart("inclusion", "In the sample", accent="exact", diamond="simulated", faint="with replacement"),
                _chart("truncation", "Share of the slots", accent="Gumbel-top-k", warm="truncated top-k"),
            ),
        ),
        _panel(
            "relaxation",
            "Gumbel-softmax",
            "Replace the argmax by a softmax at temperature τ. Cold draws sit in the corners and hot ones in the"
            " middle, but the nearest corner never changes.",
            _chart("simplex", "Draws for (0.5, 0.3, 0.2)"),
            html.Div(
                [html.Span("τ"), dcc.Slider(*RELAXATIONS, 0.1, value=0.7, marks=marks, id="tau", updatemode="drag")],
                role="group",
                title="Temperature τ",
            ),
        ),
        _panel(
            "audit",
            "The audit",
            "gm.audit tests any sampler against the law. Try it on this library, or on one of three common faults.",
            _choice("sampler", ["gumbelmax", *FAULTS]),
            html.Div(id="report"),
        ),
    ]
    heading = [html.H1(["gumbelmax ", html.Span("lab")]), html.P("Give every item a clock. The first to ring wins.")]
    return html.Div([html.Header(heading), _controls(), html.Main(panels, id="panels")], className="page")
