import http.client
import itertools
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import browser
import numpy as np
import pytest
from audit_cases import SIX, softmax
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from scipy import stats

import gumbelmax as gm
from gumbelmax.lab import app, experiments, server
from gumbelmax.lab.settings import BadSetting, read

TYPED = {"kind": "logits", "values": "1, 2, 3", "labels": "", "temperature": "1", "k": "2", "trials": "9", "seed": "0"}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The command, without torch, and in an environment that asks for what the lab must not do."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "torch.py").write_text("raise SystemExit('the lab imported torch')")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    with browser.running_lab(PYTHONPATH=path, FLASK_DEBUG="1", DASH_DEBUG="true", DASH_UI="true") as address:
        yield address


@pytest.fixture(scope="module")
def chromium():
    if not browser.CHROMIUM:
        assert not os.environ.get("CI"), "CI must run the lab's browser tests, which need Chromium"
        pytest.skip("the lab's browser tests need Chromium on the PATH")
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture
def page(chromium, address):
    """Every test of the page also shows that it asks only its own server, and that nothing fails or is blocked."""
    requests, faults = [], []
    with closing(chromium.new_context(viewport=browser.DESKTOP)) as context:
        page = context.new_page()
        context.on("request", lambda request: requests.append(request.url))
        page.on("websocket", lambda socket: requests.append(socket.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        expect.set_options(timeout=20_000)
        browser.load(page, address)
        yield page
    assert any("plotly.min.js" in url for url in requests)
    assert [url for url in requests if not url.startswith(address)] == []
    assert faults == []


def series(page, chart, trace, axis="y"):
    return np.array(page.evaluate(f"() => document.querySelector('#{chart} .js-plotly-plot').data.at({trace}).{axis}"))


def test_the_first_page_shows_the_library_s_numbers(page):
    samples = gm.sample(logits=np.tile(SIX, (200_000, 1)), k=3, seed=7)
    audit, race, law = gm.audit(samples, logits=SIX), gm.race(logits=SIX, k=6, seed=7), softmax(SIX)
    relaxed = np.array([softmax(keys / 0.7) for keys in np.log([0.5, 0.3, 0.2]) + gm.gumbel_noise((400, 3), seed=7)])
    truncated = np.where(SIX >= 0.3, law, 0)
    for shown, exact in [
        (series(page, "law", 0), law),
        (series(page, "law", 1), np.bincount(samples[:, 0]) / 200_000),
        (series(page, "keys", -1, "x"), race.keys),
        (series(page, "clocks", -1, "x"), race.clocks),
        (series(page, "inclusion", 0), gm.inclusion_probabilities(logits=SIX, k=3)),
        (series(page, "inclusion", 1), 1 - (1 - law) ** 3),
        (series(page, "inclusion", 2), np.bincount(samples.ravel()) / 200_000),
        (series(page, "truncation", 1), truncated / truncated.sum()),
        (series(page, "simplex", 1), relaxed[:, 0] * 0.75**0.5),
    ]:
        np.testing.assert_allclose(shown, exact)
    distinct = (1 - (1 - law) ** 3).sum()
    figures = [f"{np.exp(stats.entropy(law)):.2f}", f"{distinct:.2f}", f"{1 - distinct / 3:.1%}"]
    expect(page.locator("#slots dd")).to_contain_text(figures)
    expect(page.locator(".verdict")).to_have_text(audit.verdict)


def test_the_controls_change_the_panels(page):
    page.get_by_text("Bus, bike, car").click()
    page.get_by_text("Race again").click()
    order = np.array(["bus", "bike", "car"])[gm.sample([10, 60, 30], 3, seed=8)]
    for chart in ("keys", "clocks"):
        expect(page.locator(f"#{chart} .ytick")).to_have_text([f"1. {order[0]}", f"2. {order[1]}", order[2]])
    page.get_by_label("Temperature").fill("0.5")
    expect(page.locator("#trick dd").last).to_have_text(f"{np.log(4600):.3f}")
    page.get_by_label("Trials").fill("5000")
    expect(page.locator("#trick dd").first).to_have_text("5,000")
    page.get_by_text("wrong second pick").click()
    expect(page.locator(".verdict")).to_contain_text("Does not follow the law")
    page.locator("#tau [role=slider]").press("End")
    page.wait_for_function("() => document.querySelector('#simplex .js-plotly-plot').data[1].y.every(y => y < 0.75)")


def test_bad_input_shows_a_message_under_its_control_until_it_is_mended(page):
    for control, bad, message in [("values", "1, <b>", "Value 2 is “<b>”"), ("k", "7", "from 1 to 6")]:
        good = page.input_value(f"#{control}")
        page.fill(f"#{control}", bad)
        expect(page.locator(f"#{control}-error")).to_contain_text(message)
        expect(page.locator("#trick .pair")).to_have_css("opacity", "0.35")
        page.fill(f"#{control}", good)
        expect(page.locator(".error:not(:empty)")).to_have_count(0)


def test_labels_stay_text(page):
    labels = ["<img src=x>", "<a href=/>y", "<b>&lt;</b>", "%{y} $x^2$", "same", "same"]
    page.fill("#labels", ", ".join(labels))
    for chart in ("law", "inclusion", "truncation"):
        expect(page.locator(f"#{chart} .xtick")).to_have_text(labels)
    expect(page.locator("#keys")).to_contain_text(labels[2])
    page.locator("#law .bars .point").nth(3).hover(force=True)
    expect(page.locator("#law .hovertext")).to_contain_text(labels[3])
    assert not page.locator("main img, main a, main b, main image").count()


def test_long_labels_leave_room_for_the_bars(page):
    page.fill("#labels", "W" * 60)
    expect(page.locator("#law .xtick").first).to_contain_text("W…")
    assert page.locator("#law .nsewdrag").bounding_box()["height"] > 120
    assert page.locator("#labels").bounding_box()["width"] < 260


def test_the_page_fits_a_phone(page):
    page.set_viewport_size(browser.PHONE)
    page.wait_for_function(
        "() => [...document.querySelectorAll('.main-svg, .card')].every(e => e.getBoundingClientRect().right <= 390)"
    )
    assert page.evaluate("() => document.documentElement.scrollWidth") == 390
    boxes = [chart.bounding_box() for chart in page.locator(".main-svg:first-child").all()]
    assert all(upper["y"] + upper["height"] <= lower["y"] for upper, lower in itertools.pairwise(boxes))


def ask(address, method="GET", path="/", **headers):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_only_local_host_headers_are_served(address):
    port = urlsplit(address).port
    for path in ("/", "/_dash-layout", "/assets/lab.css"):
        assert [ask(address, path=path, Host=f"{name}:{port}")[0] for name in ("127.0.0.1", "localhost")] == [200, 200]
        for name in ("lab.invalid", "localhost.invalid", "127.0.0.1.invalid"):
            assert ask(address, path=path, Host=f"{name}:{port}")[0] == 400


def test_the_environment_cannot_turn_on_debugging(address):
    configuration = json.loads(re.search(r'id="_dash-config".*?>(.*?)</script>', ask(address)[1])[1])
    assert (configuration["ui"], configuration["disable_version_check"]) == (False, True)
    status, text = ask(address, "POST", "/_dash-update-component", **{"Content-Type": "application/json"})
    assert status == 400
    assert "decode JSON" not in text  # Flask explains only when debugging


def test_an_oversized_request_is_refused(address):
    headers = {"Content-Type": "application/json", "Content-Length": str(server.MAX_REQUEST_BYTES + 1)}
    assert ask(address, "POST", "/_dash-update-component", **headers)[0] == 413


def test_the_server_listens_on_loopback_and_steps_around_its_usual_port(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "USUAL_PORT", taken.getsockname()[1])
        with server.open_server() as lab:
            assert lab.socket.getsockname() == ("127.0.0.1", lab.port)
            assert lab.port != server.USUAL_PORT


def test_a_busy_port_that_was_asked_for_is_an_error(address):
    port = urlsplit(address).port
    done = subprocess.run([*browser.COMMAND, "--port", str(port)], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: port {port} is in use; choose another")


def test_without_dash_the_command_names_its_extra():
    code = "import sys; sys.modules['dash'] = None; from gumbelmax.cli import main; main(['lab'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == "Error: the lab needs Dash and Plotly; install gumbelmax with its extra 'lab'\n"


@pytest.mark.parametrize(
    "values",
    ["1,2,3", "[1, 2, 3]", "1 2\n3;", " 1e0; +2;3.0, ", "1.0,2.0, 3", "tensor([[1., 2., 3.]], device='cuda:0')"],
)
def test_values_are_read_however_they_are_separated(values):
    assert read(**TYPED | {"values": values, "labels": "x,, z, spare"})[:2] == ((1, 2, 3), ("x", "B", "z"))


@pytest.mark.parametrize("labels", ["a b\tc\td", "a b\r\nc\r\nd", "a b,\nc,\nd"])
def test_labels_can_be_pasted_from_a_row_or_a_column(labels):
    assert read(**TYPED | {"labels": labels}).labels == ("a b", "c", "d")


@pytest.mark.parametrize("trials", ["200,000", "200.000", "200\N{NARROW NO-BREAK SPACE}000", "2e5"])
def test_thousands_are_read_however_they_are_marked(trials):
    assert read(**TYPED | {"trials": trials}).trials == 200_000


@pytest.mark.parametrize(
    ("control", "text", "message"),
    [
        ("values", "", "Give 2 to 26"),
        ("values", "1 " * 27, "this has 27"),
        ("values", "1" * 2001, "the limit is 2,000"),
        ("values", "1, nan", "Value 2"),
        ("values", "1, inf", "Value 2"),
        ("values", "-inf, -inf", "Every item is masked"),
        ("values", "0,5; 0,3", "comma between digits"),
        ("values", "1,000", "comma between digits"),
        ("values", "1,500.5 2", "comma between digits"),
        ("values", "0, 501", "within ±500"),
        ("labels", "a, " + "b" * 61, "Label 2"),
        ("temperature", "0", "from 0.01 to 100"),
        ("temperature", None, "from 0.01 to 100"),
        ("k", "1.5", "from 1 to 3"),
        ("k", "4", "from 1 to 3"),
        ("trials", "1,000,001", "to 1,000,000"),
        ("trials", "1e999", "to 1,000,000"),
        ("seed", "-1", "from 0 to"),
        ("seed", str(2**64), "from 0 to"),
    ],
)
def test_input_past_a_limit_is_refused_at_its_control(control, text, message):
    with pytest.raises(BadSetting, match=message) as caught:
        read(**TYPED | {control: text})
    assert caught.value.control == control


NUMBERS = st.floats(-500, 500).map(repr) | st.sampled_from(["0", "1", "-inf", "500", "-500", "1e-200"])


@given(st.sampled_from(["logits", "weights"]), st.lists(NUMBERS, min_size=2, max_size=26), st.data())
@settings(max_examples=100)
def test_any_numbers_give_a_message_or_every_panel(kind, numbers, data):
    k, trials = data.draw(st.integers(1, len(numbers))), data.draw(st.sampled_from([1, 300]))
    typed = (TYPED | {"kind": kind, "values": ", ".join(numbers), "k": k, "trials": trials}).values()
    keys, clocks, _, *messages = app._race_or_message(*typed)
    if not any(messages):
        for figure in (keys, clocks, *app._frequencies(read(*typed))[:4]):
            assert all(np.isfinite(trace[axis]).all() for trace in figure["data"] for axis in "xy")
        assert (
            "impossible" not in app._report(read(*typed), data.draw(st.sampled_from([*experiments.FAULTS])))[0].children
        )


@pytest.fixture
def six():
    return read("logits", ", ".join(map(str, SIX)), "", 1, 3, 200_000, 0)


def test_the_maximum_is_gumbel_whoever_wins(six):
    maxima = experiments.maxima(six)
    law = stats.gumbel_r(np.log(np.exp(SIX).sum()))
    np.testing.assert_allclose(maxima.exact_density, law.pdf(maxima.grid))
    np.testing.assert_allclose(maxima.wins / six.trials, softmax(SIX), atol=0.005)
    errors = (maxima.densities - law.pdf(maxima.centres)) * np.sqrt(maxima.wins)[:, None]
    assert np.abs(errors).max() < 6  # a bin's standard error is at most 1.2 on this scale


@pytest.mark.parametrize("fault", experiments.FAULTS)
@pytest.mark.parametrize("k", [1, 3])
def test_the_audit_catches_each_fault_on_show(fault, k, six):
    report = gm.audit(experiments.FAULTS[fault](six._replace(k=k)), logits=SIX)
    assert report.p_value < 1e-6
    assert (report.checks["first pick"] > 1e-3) == (fault == "wrong second pick")
