import asyncio
import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lit_mogrpo.errors import InputError, RewardError
from lit_mogrpo.rewards import ChrF, Scorer, TrainerState

BATCH = {"prompt": ["p", "q"], "answer": [1, 2]}
TEXTS = [["a", "bb", "a"], ["a", "ccc", ""]]
IDS = [[[1], [2, 2], [9, 1]], [[1], [3, 3, 3], [0]]]
LENGTHS = [[1, 2, 1], [1, 3, 0]]


def score(*rewards, batch=BATCH, **options):
    named = {f"r{k}": reward for k, reward in enumerate(rewards)}
    return Scorer(named, **options)(batch, TEXTS, IDS, TrainerState(7))


def length(completions):
    return [len(text) for text in completions]


async def async_length(completions):
    return length(completions)


class AsyncLength:
    async def __call__(self, completions):
        return length(completions)


@pytest.mark.parametrize(
    "reward",
    [
        length,
        async_length,
        AsyncLength(),
        lambda completions: async_length(completions),
        lambda completions: np.array(length(completions)),
        lambda completions: torch.tensor(length(completions)),
        lambda completions: [torch.tensor(n) for n in length(completions)],
    ],
)
def test_any_callable_is_a_reward(reward):
    assert score(reward, length).rewards.tolist() == [[[n, n] for n in group] for group in LENGTHS]


def test_none_and_nan_are_missing():
    rewards = score(lambda completions: [None if text else math.nan for text in completions]).rewards
    assert rewards.isnan().all()


def test_identical_completions_of_a_prompt_are_scored_once():
    seen = []

    def noisy(prompts, completions, answer, **_):
        seen.extend(zip(prompts, completions, answer, strict=True))
        return torch.rand(len(completions))

    rewards = score(noisy).rewards
    assert seen == [("p", "a", 1), ("p", "bb", 1), ("q", "a", 2), ("q", "ccc", 2), ("q", "", 2)]
    assert rewards[0, 0] == rewards[0, 2] != rewards[1, 0]


def test_a_reward_on_ids_tells_two_spellings_of_a_text_apart():
    assert score(lambda completion_ids: list(map(len, completion_ids))).rewards[0, :, 0].tolist() == [1, 2, 2]


def test_a_reward_written_for_trl_works_unchanged():
    def reward(prompts, completions, trainer_state, log_metric, log_extra, **kwargs):
        texts = [completion[0]["content"] for completion in completions]
        prompts[0].append(completions[0][0])
        log_metric("step", trainer_state.global_step)
        log_extra("upper", [text.upper() for text in texts])
        return [len(text) * answer for text, answer in zip(texts, kwargs["answer"], strict=True)]

    batch = BATCH | {"prompt": [[{"role": "user", "content": text}] for text in "pq"]}
    scores = score(reward, batch=batch)
    assert scores.rewards[..., 0].tolist() == [[1, 2, 1], [2, 6, 0]]
    assert scores.metrics == {"step": 7}
    assert scores.extras == {"upper": ["A", "BB", "A", "A", "CCC", ""]}
    assert len(batch["prompt"][0]) == 1


def test_a_reward_may_set_alarms_of_its_own_and_still_times_out():
    def reward(completions):
        signal.signal(signal.SIGALRM, signal.signal(signal.SIGALRM, signal.SIG_IGN))
        signal.alarm(0)
        time.sleep(30)

    with pytest.raises(RewardError, match="timed out"):
        score(reward, timeout=0.2)


def test_a_reward_that_changes_a_cell_changes_no_other_samples():
    batch = BATCH | {"tests": [[1, 2], [3, 4]]}
    rewards = score(lambda tests: [cell.pop() for cell in tests], batch=batch).rewards
    assert rewards[..., 0].tolist() == [[2, 2, 2], [4, 4, 4]]
    assert batch["tests"] == [[1, 2], [3, 4]]


def test_async_rewards_run_at_the_same_time_on_one_lasting_loop():
    barrier = asyncio.Barrier(2)

    async def meet(completions):
        await barrier.wait()
        return length(completions)

    for _ in range(2):
        assert score(meet, meet, timeout=30).rewards[..., 1].tolist() == LENGTHS


def stuck(completions):
    while True:
        try:
            time.sleep(60)
        except Exception:
            continue


async def async_stuck(completions):
    await asyncio.sleep(60)


@pytest.mark.parametrize("reward", [stuck, async_stuck])
def test_a_time_out_names_the_reward_or_marks_it_missing(reward, caplog):
    with pytest.raises(RewardError, match="'r1' timed out"):
        score(length, reward, timeout=0.3)
    rewards = score(length, reward, timeout=0.3, missing_on_timeout=True).rewards
    assert rewards[..., 0].tolist() == LENGTHS
    assert rewards[..., 1].isnan().all()
    assert "'r1' timed out" in caplog.text


def test_time_outs_work_off_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(score, length, timeout=30).result().rewards[..., 0].tolist() == LENGTHS
        with pytest.raises(RewardError, match="timed out"):
            pool.submit(score, lambda completions: time.sleep(1), timeout=0.05).result()


async def async_broken(completions):
    raise TimeoutError("the server is slow")


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda completions: 1 / 0, r"raised ZeroDivisionError: division by zero \(test_scorer.py, line"),
        (async_broken, "raised TimeoutError: the server is slow"),
        (lambda completions: [1.0], r"returned 1 score\(s\) for 5 completions"),
        (lambda completions: 1.0, "returned 1.0 for 5 completions"),
        (lambda completions: None, "returned None for 5 completions"),
        (lambda completions: [math.inf] * 5, "returned inf"),
        (lambda completions: ["1"] * 5, "returned '1'"),
        (lambda completions: torch.ones(5, 2), r"returned \[1.0, 1.0\]"),
    ],
)
def test_a_broken_reward_is_named(reward, message):
    with pytest.raises(RewardError, match=f"The reward 'r1' {message}"):
        score(length, reward)


@pytest.mark.parametrize(
    ("reward", "columns", "message"),
    [
        (ChrF(), ["prompt", "answer"], "'chrf' needs a column 'reference'.*: answer"),
        (lambda completions, solution: [], ["prompt"], "needs a column 'solution'"),
        (length, ["prompt", "completions"], "column named 'completions'"),
    ],
)
def test_columns_are_checked_before_any_call(reward, columns, message):
    with pytest.raises(InputError, match=message):
        Scorer([reward]).check_columns(columns)


@pytest.mark.parametrize("rewards", [[], [length, length], {"a": "chrf"}])
def test_rewards_must_be_distinctly_named_callables(rewards):
    with pytest.raises(InputError, match=r"(?i)reward"):
        Scorer(rewards)
