"""mogrpo-eval's sweep over specs."""

import itertools
import json
import math
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_evaluation import run  # noqa: F401
from tiny import ROWS

from lit_mogrpo import train
from lit_mogrpo.evaluation import Front, hypervolume

REWARDS = ("rewards=[chrf]", "+rewards.vowels=tiny.vowels", "rollout.max_new_tokens=8")
SPEC = (
    "spec=profiles",
    "spec.profiles={close:{chrf:3},open:{vowels:3}}",
    "spec.template='{profile} {prompt}'",
)


@given(st.lists(st.tuples(*[st.integers(-1, 4)] * 3), max_size=5))
def test_hypervolume_is_the_number_of_unit_cubes_under_the_points(points):
    cubes = itertools.product(range(4), repeat=3)
    covered = sum(any(all(c < p for c, p in zip(cube, q, strict=True)) for q in points) for cube in cubes)
    assert hypervolume(points, [0, 0, 0]) == covered


def front(*means, noise=0.0):
    luck = noise * torch.randn(50, len(means), 2, 2, generator=torch.Generator().manual_seed(0))
    specs = {str(i): {"a": i / 10, "b": 1 - i / 10} for i in range(len(means))}
    return Front.of((torch.tensor(means)[:, None] + luck).double(), specs, {"a": 0, "b": 0})


def test_a_front_marks_dominated_points_and_says_how_outcomes_follow_the_weights():
    found = front([1, 4], [2, 1], [3, 2])
    assert [point["dominated"] for point in found.points] == [False, True, False]
    assert found.hypervolume == 8
    assert found.follows == {"a": 1, "b": 0.5}
    assert "dominated" in found.report().splitlines()[2]


def test_the_hypervolumes_interval_grows_with_the_noise():
    (a, b), (c, d) = (front([1, 4], [3, 2], noise=noise).hypervolume_interval for noise in (0.1, 1))
    assert c < a < 8 < b < d


def test_a_reward_without_scores_or_change_follows_nothing():
    found = front([1, math.nan], [1, math.nan])
    assert (found.hypervolume, found.follows) == (0, {"a": None, "b": None})
    json.dumps(vars(found), allow_nan=False)


@pytest.fixture
def steered(run, llama, monkeypatch):  # noqa: F811
    arguments = [f"model.name={llama}", "data=file", "data.path=rows.json", *REWARDS, *SPEC]
    arguments += ["optimizer.lr=0", "trainer.max_steps=1", "output_dir=run"]
    monkeypatch.setattr(sys, "argv", ["mogrpo-train", *arguments])
    train.main()
    return "model.name=run/model"


def test_a_steered_model_is_swept_with_its_own_template(run, steered, llama, capsys):  # noqa: F811
    summary, records = run(steered, *REWARDS, "rollout.val_group_size=2")
    assert [record["spec"] for record in records] == ["close", "close", "open", "open"] * len(ROWS)
    assert "Hypervolume" in capsys.readouterr().out
    lowest = min(record["rewards"]["vowels"] for record in records)
    assert summary["front"]["reference"] == {"chrf": 0, "vowels": lowest}
    for point in summary["front"]["points"]:
        plain = (f"model.name={llama}", f"data.template='{point['name']} {{prompt}}'")
        alone, _ = run(*plain, *REWARDS, "rollout.val_group_size=2")
        assert point["scores"] == pytest.approx({name: alone["scores"][name] for name in ("chrf", "vowels")})
    # The run changed no weight, so the starting model under the config's template does the same.
    untrained, _ = run(f"model.name={llama}", *REWARDS, *SPEC, "rollout.val_group_size=2")
    assert untrained["front"] == summary["front"]


def test_a_sweep_takes_other_specs_and_another_corner(run, steered):  # noqa: F811
    summary, _ = run(steered, *REWARDS, "sweep.specs=[{chrf:9}]", "sweep.reference={chrf:-1,vowels:-2}")
    (point,) = summary["front"]["points"]
    assert point["name"] == "chrf 0.90, vowels 0.10"
    volume = (point["scores"]["chrf"] + 1) * (point["scores"]["vowels"] + 2)
    assert summary["front"]["hypervolume"] == pytest.approx(volume)
    for override, message in {
        "sweep.specs=[simple]": "the profiles are: close, open",
        "sweep.specs=close": "must list",
        "sweep.specs=[open,open]": "twice",
        "sweep.specs=[{chrf:3},{chrf:5}]": "says the same",
        "sweep=null": "sweep is a section",
        "sweep.reference={bleu:0}": "names 'bleu'",
        "+sweep.points=3": "Unknown setting: sweep.points",
        "spec.template='{chrf}{prompt}'": "carries its own template",
    }.items():
        with pytest.raises(SystemExit, match=message):
            run(steered, *REWARDS, override)


def test_a_baseline_model_is_asked_for_the_same_trade_offs(run, steered, llama, chat):  # noqa: F811
    summary, records = run(steered, *REWARDS, f"baseline={llama}")
    assert all(record["baseline"] == record["completion"] for record in records)
    assert summary["scores"]["win_rate"] == 0.5


def test_without_profiles_a_spread_of_weights_is_swept(run, llama):  # noqa: F811
    summary, _ = run(f"model.name={llama}", *REWARDS, "spec.template='{chrf} {prompt}'")
    assert [point["weights"]["chrf"] for point in summary["front"]["points"]] == [1, 0.5, 0]


@pytest.mark.parametrize(
    "override", ["sweep.specs=[a]", "sweep.reference={chrf:0}", "spec.floors={chrf:0}", "spec=dirichlet"]
)
def test_sweep_settings_need_a_template(run, llama, override):  # noqa: F811
    with pytest.raises(SystemExit, match=r"spec\.template"):
        run(f"model.name={llama}", override)
