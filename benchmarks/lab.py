"""Time the audit and the lab's page, and measure the audit's false alarms and power. The page needs Chromium."""

import sys
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from scipy import stats
from timing import Call, compare, duration, machine, store

import gumbelmax as gm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import browser
from audit_cases import FAULTS, REGIMES, SIX, VOCABULARY, right, softmax

RNG = np.random.default_rng(0)
AUDITS, FAULTY_AUDITS, CHANGES = 4000, 50, 7

# From the user's event to the frame after the page's last change.
STOPWATCH = """() => {
    const watch = window.watch = {};
    for (const name of ['input', 'click', 'keydown']) addEventListener(name, e => watch.start ??= e.timeStamp, true);
    const changes = {subtree: true, childList: true, attributes: true, characterData: true};
    new MutationObserver(() => requestAnimationFrame(() => setTimeout(() => watch.end = performance.now())))
        .observe(document.querySelector('main'), changes);
}"""


def chi_square(draws: np.ndarray, chances: np.ndarray) -> float:
    firsts = draws.reshape(len(draws), -1)[:, 0]
    counts, possible = np.bincount(firsts, minlength=len(chances)), chances > 0
    return stats.chisquare(counts[possible], len(draws) * chances[possible]).pvalue


def rivals(draws: np.ndarray, logits: np.ndarray) -> dict[str, Call]:
    """Both test only the first pick, and only the second is calibrated where expected counts are small."""

    def simulated() -> Any:
        chances, counts = softmax(logits), np.bincount(draws.reshape(len(draws), -1)[:, 0], minlength=len(logits))
        return stats.monte_carlo_test(
            counts,
            lambda size: RNG.multinomial(len(draws), chances, size[:-1]),
            lambda counts, axis: (counts**2 / chances).sum(axis),
            n_resamples=199,
            alternative="greater",
        )

    plain: dict[str, Call] = {"SciPy chisquare": lambda: chi_square(draws, softmax(logits))}
    return plain if len(logits) > 10**6 else plain | {"SciPy monte_carlo_test": simulated}  # it would take 16 GB


def audit_times() -> list[dict[str, Any]]:
    print("| audit | gumbelmax | rivals, and our ratio |\n|---|---|---|")
    rows, flat, huge = [], np.zeros(len(VOCABULARY)), 3 * np.random.default_rng(1).normal(size=10**7)
    slates = gm.sample(logits=np.broadcast_to(VOCABULARY, (125_000, len(VOCABULARY))), k=8, seed=0)
    for name, (draws, logits) in {
        "1e6 draws over 128,256 items": (right(RNG, VOCABULARY, 10**6), VOCABULARY),
        "the same, equal weights": (right(RNG, flat, 10**6), flat),
        "125,000 samples of k=8 over 128,256 items": (slates, VOCABULARY),
        "1,000 draws over 6 items": (right(RNG, SIX, 1000), SIX),
        "1e6 draws over 1e7 items": (right(RNG, huge, 10**6), huge),
    }.items():
        times = compare({"ours": lambda d=draws, x=logits: gm.audit(d, logits=x)}, rivals(draws, logits))
        seconds = {who: median(rounds) for who, rounds in times.items()}
        ours = seconds.pop("ours")
        rows.append({"work": name, "seconds": ours, "ratios": {who: time / ours for who, time in seconds.items()}})
        shown = "; ".join(f"{who} {duration(time)}, {time / ours:.2g}x" for who, time in seconds.items())
        print(f"| {name} | {duration(ours)} | {shown} |", flush=True)
    return rows


def page_times() -> list[dict[str, Any]]:
    print("| control, at 200,000 trials | median | slowest |\n|---|---|---|")
    rows = []
    with browser.running_lab() as address, browser.chromium() as chromium:
        page = chromium.new_page(viewport=browser.DESKTOP)
        browser.load(page, address)
        page.evaluate(STOPWATCH)

        def row(name: str, change: Any) -> None:
            times = []
            for turn in range(CHANGES):
                page.evaluate("() => { watch.start = watch.end = undefined }")
                with page.expect_response("**/_dash-update-component*"):
                    change(turn)
                page.wait_for_timeout(500)
                page.wait_for_function("() => performance.now() - watch.end > 200", polling=100)
                assert not page.locator(".error:not(:empty)").count()
                times.append(page.evaluate("() => watch.end - watch.start") / 1000)
            rows.append({"control": name, "median": median(times), "slowest": max(times)})
            print(f"| {name} | {duration(median(times))} | {duration(max(times))} |", flush=True)

        row("temperature", lambda turn: page.fill("#temperature", f"1.{turn + 1}"))
        row("values", lambda turn: page.fill("#values", f"1.2, 0.3, -0.4, 0.9, -1.5, 0.{turn + 1}"))
        row("seed", lambda turn: page.fill("#seed", f"{100 + turn}"))
        row("Race again", lambda turn: page.click("#again"))
        row("k", lambda turn: page.fill("#k", f"{turn % 6 + 1}"))
        row("the softmax slider", lambda turn: page.press("#tau [role=slider]", "ArrowRight"))
        row("the audited sampler", lambda turn: page.locator("#sampler label").nth((turn + 1) % 4).click())
        page.locator("#sampler label").first.click()
        page.wait_for_timeout(1000)
        row("a preset", lambda turn: page.click(f"#preset-{turn % 3}"))
        page.click("#preset-0")
        page.wait_for_timeout(1000)
        page.fill("#values", ", ".join(f"{logit / 3:.1f}" for logit in VOCABULARY[:26]))
        page.wait_for_timeout(1000)
        row("temperature, with 26 items", lambda turn: page.fill("#temperature", f"1.{turn + 1}"))
        page.fill("#k", "26")
        page.wait_for_timeout(1000)
        row("the same, k=26", lambda turn: page.fill("#temperature", f"2.{turn + 1}"))
        page.locator("#sampler label").last.click()
        page.wait_for_timeout(1000)
        row("the same, auditing a faulty sampler", lambda turn: page.fill("#temperature", f"3.{turn + 1}"))
    return rows


def error_rates() -> list[dict[str, Any]]:
    def p_values(sampler: Any, logits: np.ndarray, m: int, k: int, repeats: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        samples = (sampler(rng, logits, m, k) for _ in range(repeats))
        return np.array([(gm.audit(s, logits=logits).p_value, chi_square(s, softmax(logits))) for s in samples]).T

    rows = []
    print("| right sampler | n, m, k | p ≤ 0.05 | p ≤ 0.01 | p ≤ 0.001 | chi-square, p ≤ 0.001 |\n" + "|---" * 6 + "|")
    for name, (logits, m, k) in REGIMES.items():
        ours, theirs = p_values(right, logits, m, k, AUDITS)
        rates = [*((ours <= level).mean() for level in (0.05, 0.01, 0.001)), (theirs <= 0.001).mean()]
        rows.append({"regime": name, "false alarms": rates[:3], "chi-square": rates[3]})
        print(f"| {name} | {len(logits):,}; {m:,}; {k} |", *(f"{rate:.2%} |" for rate in rates), flush=True)
    print("| fault | n, m, k | caught at p ≤ 0.001 | by chi-square |\n" + "|---" * 4 + "|")
    for name, (sampler, logits, m, k) in FAULTS.items():
        ours, theirs = (p_values(sampler, logits, m, k, FAULTY_AUDITS) <= 0.001).mean(1)
        rows.append({"fault": name, "caught": ours, "chi-square": theirs})
        print(f"| {name} | {len(logits):,}; {m:,}; {k} | {ours:.0%} | {theirs:.0%} |", flush=True)
    return rows


def main() -> None:
    parts = {"audit": audit_times, "page": page_times, "errors": error_rates}
    host = machine(["gumbelmax", "numba", "numpy", "scipy", "dash", "plotly"])
    for name in sys.argv[1:] or parts:
        print(host, "stored in", store(f"lab-{name}", {"machine": host, "workloads": parts[name]()}))


if __name__ == "__main__":
    main()
