import json
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from click.testing import CliRunner
from scipy import stats

import gumbelmax as gm
from gumbelmax.cli import main

RANK_WEIGHTS = np.array([1, 0.6, 0.4])
APPEAL = np.array([0.5, 0.1, 0.3, 0.6, 0.2, 0.4])
LOGGING, TARGET = np.array([0.3, 0.2, 0, -0.1, 0.1, -0.3]), np.array([0.5, -0.3, 0, 0.6, -0.2, 0.3])


def click_chances(slates, cascade):
    appeal = APPEAL[slates]
    return appeal * np.cumprod(1 - appeal, -1) / (1 - appeal) if cascade else appeal * RANK_WEIGHTS


def truth(logits, cascade=False):
    law = reference.ordered_law(np.exp(logits), 3)
    return sum(chance * click_chances(np.array(slate), cascade).sum() for slate, chance in law.items())


def log_of(requests, seed=0, cascade=False):
    slates = gm.sample(logits=reference.repeated(LOGGING, requests), k=3, seed=seed)
    return slates, np.random.default_rng(seed).random(slates.shape) < click_chances(slates, cascade)


def evaluate(slates, rewards, **options):
    given = {"logging_logits": LOGGING, "target_logits": TARGET, "rank_weights": RANK_WEIGHTS} | options
    return gm.evaluate_policy(slates, rewards, **given)


def numbers(report):
    return [
        [e.value, e.standard_error, e.lift_standard_error, e.effective_sample_size] for e in report.estimates.values()
    ]


def test_estimates_equal_their_definitions():
    rng = np.random.default_rng(0)
    logging, target = rng.normal(size=(2, 300, 7))
    slates, rewards, rows = gm.sample(logits=logging, k=3, seed=0), rng.random((300, 3)), np.arange(300)[:, None]

    def ratio(chance):
        return chance(target) / chance(logging)

    prefixes = ratio(lambda x: np.exp([gm.ranking_log_prob(logits=x, ranking=slates[:, : r + 1]) for r in range(3)]).T)
    weights = {
        "slate": prefixes[:, 2:],
        "prefix": prefixes,
        "item_rank": ratio(lambda x: gm.placement_probabilities(logits=x, k=3)[rows, slates, range(3)]),
        "exposure": ratio(lambda x: gm.exposure(logits=x, rank_weights=RANK_WEIGHTS)[rows, slates]),
    }
    report = evaluate(torch.tensor(slates), rewards.tolist(), logging_logits=logging, target_logits=target, cap=5)
    assert list(report.estimates) == list(weights)
    for name, estimate in report.estimates.items():
        capped = np.minimum(weights[name], 5)
        earned = (capped * rewards).sum(1)
        lifts = earned - rewards.sum(1)
        assert (estimate.value, estimate.standard_error) == pytest.approx((earned.mean(), stats.sem(earned)))
        assert estimate.lift_interval == pytest.approx(tuple(stats.ttest_1samp(lifts, 0).confidence_interval()))
        assert estimate.effective_sample_size == pytest.approx((capped.sum(0) ** 2 / (capped**2).sum(0)).min())
        assert estimate.largest_weight == pytest.approx(weights[name].max())
        assert any("capped" in warning for warning in estimate.warnings)


@pytest.mark.parametrize("normalize", [False, True])
def test_95_percent_intervals_cover_the_truth(normalize):
    runs, value, lift = 1500, truth(TARGET), truth(TARGET) - truth(LOGGING)
    covered = np.zeros((4, 2))
    for seed in range(runs):
        for at, estimate in enumerate(evaluate(*log_of(500, seed), normalize=normalize).estimates.values()):
            low, high = estimate.lift_interval
            covered[at] += estimate.interval[0] < value < estimate.interval[1], low < lift < high
    assert (covered / runs > 0.93).all()
    assert (covered / runs < 0.97).all()


def test_when_clicks_cascade_only_slate_and_prefix_stay_unbiased():
    target = 3 * TARGET
    estimates = evaluate(*log_of(300_000, cascade=True), target_logits=target).estimates
    errors = {name: abs(e.value - truth(target, True)) / e.standard_error for name, e in estimates.items()}
    assert max(errors["slate"], errors["prefix"]) < 4.5 < min(errors["item_rank"], errors["exposure"])


def test_a_constant_reward_self_normalised_has_no_error():
    slates, _ = log_of(1000)
    report = evaluate(slates, np.full(slates.shape, 2.0), normalize=True, rank_weights=[1, 1, 1])
    for estimate in report.estimates.values():
        assert estimate.interval == pytest.approx((6, 6), abs=1e-12)


def test_the_logging_policy_itself_has_no_lift():
    report = evaluate(*log_of(1000), target_logits=LOGGING + 7)
    for estimate in report.estimates.values():
        assert (*estimate.lift_interval, estimate.mean_weight) == pytest.approx((0, 0, 1), abs=1e-9)
        assert estimate.lift == 0
    assert not report.warnings


@pytest.mark.parametrize("normalize", [False, True])
def test_deterministic_targets(normalize):
    log, best = log_of(100_000), np.argsort(-TARGET)[:3]
    report = evaluate(*log, temperature=0, normalize=normalize)
    assert numbers(report) == numbers(evaluate(*log, target_logits=None, target_slates=best, normalize=normalize))
    for estimate in report.estimates.values():
        assert abs(estimate.value - APPEAL[best] @ RANK_WEIGHTS) < 4.5 * estimate.standard_error


@pytest.mark.parametrize("normalize", [False, True])
def test_short_slates_and_a_target_with_fewer_items(normalize):
    slates, rewards = log_of(200_000)
    slates[::2, 1:], rewards = -1, np.where(slates < 0, np.nan, rewards)
    target = np.where(np.arange(6) < 2, TARGET, -np.inf)
    earned = gm.placement_probabilities(logits=target, k=2).T @ APPEAL * RANK_WEIGHTS[:2]
    report = evaluate(slates, rewards, target_logits=target, normalize=normalize)
    for estimate in report.estimates.values():
        assert abs(estimate.value - (earned[0] + earned[1] / 2)) < 4.5 * estimate.standard_error
    assert not report.warnings


@pytest.mark.parametrize("requests", [2000, 10_000])
def test_large_weights_that_the_log_missed_are_foreseen(requests):
    logging = np.append(np.zeros(9), -5)
    for seed in range(20):
        slates = gm.sample(logits=reference.repeated(logging, requests), k=3, seed=seed)
        clicks = np.random.default_rng(seed).random(slates.shape) < np.where(slates == 9, 0.1, 0.02)
        report = evaluate(slates, clicks, logging_logits=logging, target_logits=np.zeros(10))
        assert all(estimate.warnings for estimate in report.estimates.values())


def test_a_dominant_user_and_finite_masks_are_noticed():
    log = log_of(900)
    assert "in effect there are 9 independent" in evaluate(*log, users=np.arange(900).clip(max=600)).warnings[0]
    assert evaluate(*log, logging_logits=[*LOGGING, -1e9], target_logits=[*TARGET, 0]).unsupported_mass > 0.1


def test_users_are_the_unit_if_given():
    slates, rewards = log_of(400)
    once = evaluate(slates, rewards, normalize=True)
    fivefold = evaluate(
        np.tile(slates, (5, 1)), np.tile(rewards, (5, 1)), users=[*map(str, range(400))] * 5, normalize=True
    )
    assert (fivefold.requests, fivefold.units) == (2000, 400)
    np.testing.assert_allclose(np.array(numbers(fivefold))[:, :3], np.array(numbers(once))[:, :3])


@pytest.mark.parametrize("users", [None, np.arange(40_000) % 700])
@pytest.mark.parametrize("normalize", [False, True])
def test_chunks_and_merges_equal_one_call(users, normalize):
    slates, rewards = log_of(40_000)
    slates[:100, 2] = -1
    total = gm.PolicyEvaluator(rank_weights=RANK_WEIGHTS, normalize=normalize)
    for rows, k in ((slice(100), 2), (slice(0), 3), (slice(25_000, None), 3), (slice(100, 25_000), 3)):
        part = gm.PolicyEvaluator(rank_weights=RANK_WEIGHTS, normalize=normalize)
        given = {"logging_logits": LOGGING, "target_logits": TARGET, "users": None if users is None else users[rows]}
        part.update(slates[rows, :k], rewards[rows, :k], **given)
        total.merge(pickle.loads(pickle.dumps(part)))
    np.testing.assert_allclose(
        numbers(total.report()), numbers(evaluate(slates, rewards, users=users, normalize=normalize))
    )
    with pytest.raises(ValueError, match=r"cap is None here and 2\.0 there"):
        total.merge(gm.PolicyEvaluator(rank_weights=RANK_WEIGHTS, normalize=normalize, cap=2))


def test_the_report_warns_plainly():
    slates, rewards = log_of(5000)
    unseen = evaluate(slates, rewards, logging_logits=[*LOGGING, -np.inf], target_logits=[*TARGET, 1])
    assert unseen.unsupported_mass == pytest.approx(gm.inclusion_probabilities(logits=[*TARGET, 1], k=3)[6] / 3)
    assert "WARNING slate, prefix, item_rank, exposure: the target shows items" in str(unseen)
    assert "mean weight is far from 1" in evaluate(slates, rewards, logging_logits=4 * LOGGING).warnings[0]
    assert "effective sample size is below" in evaluate(slates, rewards, temperature=0).estimates["slate"].warnings[0]
    assert "too few rewards" in evaluate(slates, rewards * (np.arange(5000) < 9)[:, None]).warnings[0]
    single = evaluate(slates[:1], rewards[:1])
    assert single.estimates["slate"].interval == (-np.inf, np.inf)
    assert json.loads(json.dumps(single.to_dict(), allow_nan=False))["estimates"]["slate"]["interval"] == [None, None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"logging_logits": [-np.inf, 0, 0, 0, 0, 0]},
            r"slates\[29999, 1\] is 0; logging_logits give that item no chance",
        ),
        ({"slates": [1, 1, 2]}, r"slates\[29999, 1\] is 1 again"),
        ({"slates": [1, 6, 2]}, "numbered from 0 to 5"),
        ({"target_logits": [-np.inf] * 6}, r"target_logits\[29999\] has nothing to show"),
        ({"rewards": [0, np.nan, 0]}, r"rewards\[29999, 1\] is nan"),
        ({"target_logits": [0, np.nan, 0, 0, 0, 0]}, r"target_logits\[29999, 1\] is nan"),
    ],
)
def test_a_bad_request_is_named_and_changes_nothing(change, message):
    rows = {"slates": [1, 0, 2], "rewards": [0.0] * 3, "logging_logits": LOGGING, "target_logits": TARGET}
    log, evaluator = {name: np.tile(row, (30_000, 1)) for name, row in rows.items()}, gm.PolicyEvaluator()
    evaluator.update(**log)
    for name, row in change.items():
        log[name][-1] = row
    with pytest.raises(ValueError, match=message):
        evaluator.update(**log)
    assert evaluator.report().requests == 30_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_logits": TARGET[:5]}, r"target_logits has shape \(5,\)"),
        ({"rank_weights": [1, 1]}, "2 entries, but slates have 3"),
        ({"rank_weights": [1, 1, 0]}, "nobody looks at that rank"),
        ({"cap": 0}, "cap is 0"),
        ({"users": [1]}, "users has 1 entries"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(*log_of(100), **options)


def command(frame, path, *options, status=0):
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=700)
    else:
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    result = CliRunner().invoke(main, ["evaluate", str(path), *options], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def log():
    """A ragged log: every other request has a short slate, and a masked candidate more."""
    slates, rewards = log_of(2000)
    slates[::2, 2] = -1
    frame = pd.DataFrame(
        {
            "slates": [slate[slate >= 0].tolist() for slate in slates],
            "clicks": [earned[slate >= 0].tolist() for slate, earned in zip(slates, rewards, strict=True)],
            "logging_logits": [[*LOGGING, *[-np.inf] * (row % 2)] for row in range(2000)],
            "target_logits": [[*TARGET, *[-np.inf] * (row % 2)] for row in range(2000)],
            "who": np.arange(2000) % 300,
            "best": [[3, 0, 5]] * 2000,
        }
    )
    return frame, slates, rewards


@pytest.mark.parametrize("name", ["log.parquet", "log.jsonl.gz"])
def test_the_command_equals_the_function(log, name, tmp_path):
    frame, slates, rewards = log
    options = ["--rewards", "clicks", "--rank-weights", "1,.6,.4", "--users", "who", "--normalize", "--cap", "9"]
    expected = {"users": frame.who, "normalize": True, "cap": 9}
    assert command(frame, tmp_path / name, *options) == f"{evaluate(slates, rewards, **expected)}\n"
    printed = json.loads(command(frame, tmp_path / name, *options, "--target-slates", "best", "--json"))
    for estimator, estimate in evaluate(slates, rewards, temperature=0, **expected).estimates.items():
        assert printed["estimates"][estimator]["interval"] == pytest.approx(estimate.interval)


@pytest.mark.parametrize(("name", "place"), [("log.parquet", "row 1502"), ("log.jsonl", "line 1502")])
@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("slates", [0, 6, 1], "'slates'[1] is 6; logging_logits give that item no chance"),
        ("clicks", [True], "'clicks' has 1 entries, but 'slates' has 3"),
        ("target_logits", None, "'target_logits' is missing"),
    ],
)
def test_the_command_names_a_bad_row(log, name, place, column, cell, message, tmp_path):
    log[0].at[1501, column] = cell
    assert f"{place}: {message}" in command(log[0], tmp_path / name, "--rewards", "clicks", status=1)


def test_the_command_names_a_wrong_column(log, tmp_path):
    assert "no column 'rewards'" in command(log[0], tmp_path / "log.jsonl", status=1)
    assert "must hold a list" in command(log[0], tmp_path / "log.parquet", "--rewards", "who", status=1)
