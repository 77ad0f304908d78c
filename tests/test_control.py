"""Environments, episodes and the control module."""

import math

import gymnasium
import mo_gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from tiny import Recorder, make_trainer
from torch.testing import assert_close

from lit_mogrpo.callbacks import DirichletSpec, FixedSpec, GRPOAdvantage, MOGRPOAdvantage, RewardMonitor
from lit_mogrpo.control import (
    Bandit,
    ControlModule,
    ControlPolicy,
    Environment,
    GymEnvironment,
    Transition,
    play,
)
from lit_mogrpo.control.observations import Encoder
from lit_mogrpo.data import StartsDataModule
from lit_mogrpo.errors import InputError, RewardError
from lit_mogrpo.evaluation import evaluate_policy, hypervolume
from lit_mogrpo.evaluation.policies import weight_grid
from lit_mogrpo.functional import mo_grpo_advantage
from lit_mogrpo.options import EpisodeOptions, LossOptions, OptimizerOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered by casting")

TREASURE = "deep-sea-treasure-v0"
DISCRETE = (
    *(TREASURE, "breakable-bottles-v0", "fishwood-v0", "four-room-v0", "fruit-tree-v0"),
    *("mo-mountaincar-v0", "mo-reacher-v5", "resource-gathering-v0"),
)
KEYS = [(0, group) for group in range(3)]


class Fork(Environment):
    """Each action pays one reward in full, or all of them in part."""

    reward_names, observation_size, actions, max_steps = ("left", "right"), 1, 3, 1
    payouts = np.array([[100.0, 0.0], [0.0, 0.01], [80.0, 0.008]])

    def reset(self, seeds):
        return np.ones((len(seeds), 1), np.float32)

    def step(self, episodes, actions):
        over = np.ones(len(episodes), bool)
        return Transition(self.reset(episodes), self.payouts[actions], over, ~over)

    def true_front(self):
        return self.payouts


def network(env, steered=False):
    return ControlPolicy.new(env, [16], steered, seed=0)


def fit(env, *callbacks, steps=1, groups=4, advantage=MOGRPOAdvantage, **options):
    module, recorder = ControlModule(env, **options), Recorder()
    trainer = make_trainer(max_steps=steps, callbacks=[advantage(), recorder, *callbacks])
    trainer.fit(module, datamodule=StartsDataModule(groups))
    return module, recorder


def test_the_bandit_pays_as_in_section_5_1():
    env, count = Bandit(seed=3), 40_000
    always = torch.eye(50)[7]
    mu = env.payouts[7, 0]
    pulls = play(lambda seen, _: always.expand(len(seen), -1), env, [(0,)], count, noisy=True, greedy=True)
    generator = np.random.default_rng(1)
    r1 = generator.normal(mu, 10, count)
    plain = np.stack([r1, generator.normal(mu, 1, count) - 0.1 * r1, generator.normal(mu, 0.1, count)])
    ours = pulls.returns[0].numpy().T
    assert (abs(ours.mean(1) - plain.mean(1)) < 0.03 * plain.std(1)).all()
    assert ours.std(1) == pytest.approx(plain.std(1), rel=0.02)
    assert np.corrcoef(ours) == pytest.approx(np.corrcoef(plain), abs=0.02)
    means = Bandit(arms=20_000).payouts[:, 0]
    assert (means.mean(), means.std()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize("name", DISCRETE)
def test_episodes_are_those_of_gymnasiums_vector_environment(name):
    env = GymEnvironment(name, max_steps=30)
    seeds, reset = [], env.reset
    env.reset = lambda given: reset(seeds.append(given.tolist()) or given)
    play(network(env), env, [(9,)] * 4, 4)  # The copies are reused, and must not remember it.
    episodes = play(network(env), env, KEYS, 4)
    twin = MOSyncVectorEnv([lambda: mo_gymnasium.make(name, max_episode_steps=30)] * 12)
    twin.reset(seed=seeds[-1])
    returns, lengths, running, ended = 0, 0, np.ones(12, bool), np.zeros(12, bool)
    for actions in episodes.actions.flatten(0, 1).T.numpy():
        _, rewards, terminated, truncated, _ = twin.step(actions)
        returns, lengths = returns + rewards * running[:, None], lengths + running
        ended |= running & terminated
        running &= ~(terminated | truncated)
    assert episodes.returns.flatten(0, 1).numpy() == pytest.approx(returns, abs=1e-5)
    assert episodes.lengths.flatten().tolist() == lengths.tolist()
    assert episodes.truncated.flatten().tolist() == (~ended).tolist()
    assert [len(set(seeds[-1][:size])) for size in (4, 12)] == [1, 3]


def test_a_group_does_not_depend_on_those_beside_it():
    env = GymEnvironment(TREASURE, noise={"r1": 1})
    together, alone = (play(network(env), env, keys, 8, noisy=True) for keys in (KEYS, KEYS[2:]))
    assert len(together.lengths.unique()) > 3
    assert torch.equal(together.actions[2:], alone.actions)
    assert torch.equal(together.returns[2:], alone.returns)
    assert torch.equal(together.observations[2], alone.observations[0])


def test_actions_are_drawn_from_the_policy():
    logits = torch.tensor([0.0, -math.inf, 1.5])
    episodes = play(lambda seen, _: logits.expand(len(seen), -1), Fork(), [(0,)], 20_000)
    assert_close(episodes.actions.flatten().bincount() / 20_000, logits.softmax(0), atol=0.01, rtol=0)
    assert_close(episodes.log_probs, logits.log_softmax(0)[episodes.actions])
    assert_close(episodes.entropy[0, 0, 0], torch.distributions.Categorical(logits=logits).entropy())


def test_noise_is_that_of_a_draw_at_each_step_and_only_in_training():
    env = GymEnvironment("mo-mountaincar-v0", max_steps=16, per_step=True, noise={"r2": 2})
    clean, noisy = (play(network(env), env, [(0,)], 600, noisy=noisy).returns[0] for noisy in (False, True))
    assert clean[:, 0].tolist() == [-1.0] * 600
    assert (noisy - clean).std(0).tolist() == pytest.approx([0, 2 / 16**0.5, 0], rel=0.1)


def test_an_infinite_reward_is_an_error():
    env = Fork()
    env.payouts = env.payouts + math.inf
    with pytest.raises(RewardError, match="infinite"):
        play(network(env), env, KEYS, 2)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (spaces.Box(1, 3, (2,), np.int32), [1, 3], [1, 0, 0, 0, 0, 1]),
        (spaces.Box(np.float32([0, -np.inf, 2]), np.float32([4, np.inf, 2])), [1, 7, 2], [-0.5, 7, 2]),
        (spaces.Box(0, 255, (5, 5), np.uint8), np.full((5, 5), 255), [1] * 25),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiBinary(1)), {"a": 1, "b": [0]}, [-1, 1, -1]),
    ],
    ids=["grid", "partly_bounded", "image", "dict"],
)
def test_observations_are_encoded_by_their_space(space, observation, expected):
    assert Encoder(space)([observation]).tolist() == [expected]


class Own(gymnasium.Env):
    action_space, observation_space = spaces.Discrete(2, start=5), spaces.Box(0, 1)
    reward_space, pareto_front = spaces.Box(5, 6, (2,)), "not a method"

    def __init__(self, rewards=2, seen=0.0):
        self.rewards, self.seen = rewards, [seen]

    def reset(self, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        return self.seen, np.full(self.rewards, action), True, False, {}


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "own-v0", gymnasium.envs.registration.EnvSpec("own-v0", Own))
    return "own-v0"


def test_a_users_environment_may_number_its_actions_from_anywhere(own):
    env = GymEnvironment(own)
    assert play(network(env), env, KEYS, 8).returns.unique().tolist() == [5, 6]
    assert env.true_front() is None


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"rewards": 1}, r"shape \(1,\)"),
        ({"rewards": ()}, r"shape \(\)"),
        ({"seen": math.nan}, "observation"),
    ],
)
def test_an_environment_that_breaks_its_word_is_an_error(own, kwargs, message):
    env = GymEnvironment(own, kwargs)
    with pytest.raises(RewardError, match=message):
        play(network(env), env, KEYS, 2)


def test_every_true_point_has_volume_under_the_default_reference():
    env = GymEnvironment("resource-gathering-v0", max_steps=2)
    front = evaluate_policy(network(env, steered=True), env, 1, specs=[{}]).front
    assert (np.array(front.true_points) > list(front.reference.values())).all()


@pytest.mark.parametrize("micro_batch_steps", [7, 10_000])
def test_the_gradient_is_that_of_a_plain_loop_over_episodes(micro_batch_steps, monkeypatch):
    monkeypatch.setattr("lit_mogrpo.control.module.MICRO_BATCH_STEPS", micro_batch_steps)
    env, loss = GymEnvironment(TREASURE, max_steps=12), LossOptions(beta=0, normalizer="sequence")
    optimizer = OptimizerOptions(lr=0, max_grad_norm=None)
    module, recorder = fit(env, DirichletSpec(), groups=2, loss=loss, optimizer=optimizer)
    (result,) = recorder.results
    weights, rollout = result.spec.weights, result.rollout
    assert len(rollout.lengths.unique()) > 2

    advantages, twin, total = mo_grpo_advantage(rollout.returns, weights), mo_gymnasium.make(TREASURE), 0
    encode = Encoder(twin.observation_space)
    for b, g in np.ndindex(2, 8):
        observation, length = twin.reset()[0], int(rollout.lengths[b, g])
        for action in rollout.actions[b, g, :length].tolist():
            logits = module.policy(torch.from_numpy(encode([observation])), weights[b, None])
            total -= advantages[b, g] * logits.log_softmax(-1)[0, action] / length / 16
            observation = twin.step(action)[0]
    expected = torch.autograd.grad(total, list(module.policy.parameters()))
    for parameter, gradient in zip(module.policy.parameters(), expected, strict=True):
        first_moment = module.optimizers().state[parameter]["exp_avg"]
        assert_close(first_moment / (1 - optimizer.beta1), gradient, atol=1e-6, rtol=1e-4)


def favourite(module, weights=None):
    return int(module.policy(torch.ones(1, 1), weights and torch.tensor([weights])).argmax())


def test_grpo_follows_the_loud_reward_and_mo_grpo_serves_both():
    monitors = RewardMonitor(), RewardMonitor()
    assert favourite(fit(Fork(), monitors[0], steps=40, advantage=GRPOAdvantage)[0]) == 0
    assert favourite(fit(Fork(), monitors[1], steps=40)[0]) == 2
    kinds = [{finding["kind"] for finding in monitor.findings} for monitor in monitors]
    assert ["no_influence" in found for found in kinds] == [True, False]


def test_a_base_floor_holds_a_reward_that_has_no_weight():
    sampler = FixedSpec({"right": 0}, floors={"right": "base"})
    _, recorder = fit(Fork(), sampler, steps=120, optimizer=OptimizerOptions(lr=1e-3))
    late = torch.cat([result.scores.rewards for result in recorder.results[60:]]).mean((0, 1))
    assert late[0] > 75
    assert late[1] > 0.005


def test_sampled_weights_make_one_policy_trace_the_front():
    env, loss = Fork(), LossOptions(beta=0.4)
    module, _ = fit(env, DirichletSpec(), steps=100, groups=16, loss=loss)
    assert [favourite(module, weights) for weights in ([1, 0], [0, 1], [1, 1])] == [0, 1, 2]
    front = evaluate_policy(
        module.policy, env, 2, EpisodeOptions(val_greedy=True), reference={"left": 0, "right": 0}
    ).front
    assert front.hypervolume == pytest.approx(front.true_hypervolume)
    assert front.true_hypervolume == pytest.approx(80 * 0.008)
    assert min(front.follows.values()) > 0.8
    assert "100.0% of the true front's" in front.report()


def test_an_evaluation_keeps_starts_specs_and_samples_apart(monkeypatch):
    monkeypatch.setattr("lit_mogrpo.evaluation.policies.GROUPS_AT_ONCE", 3)
    env = GymEnvironment(TREASURE, max_steps=20)
    policy, specs = network(env, steered=True), [{"r1": 0}, {"r2": 0}]
    result = evaluate_policy(
        policy, env, 5, EpisodeOptions(val_group_size=3), specs=specs, reference={"r2": -25}
    )
    for point, weights in zip(result.front.points, ([0.0, 1.0], [1.0, 0.0]), strict=True):
        plain = play(policy, env, [(0, 2, start) for start in range(5)], 3, torch.tensor([weights] * 5))
        assert list(point["scores"].values()) == pytest.approx(plain.returns.mean((0, 1)).tolist())
    assert len({(r["spec"], r["group"], r["sample"]) for r in result.records}) == 2 * 5 * 3
    assert result.front.true_hypervolume == pytest.approx(401.8)
    assert result.front.true_hypervolume == hypervolume(result.front.true_points, [0, -25])


@pytest.mark.parametrize(("rewards", "specs"), [(1, 1), (2, 21), (3, 231), (6, 1287), (60, 60)])
def test_the_grid_of_weights_is_as_fine_as_its_size_allows(rewards, specs):
    grid = weight_grid([f"r{k}" for k in range(rewards)])
    assert len({tuple(weights.values()) for weights in grid}) == len(grid) == specs


def test_a_saved_policy_is_refused_where_it_does_not_fit(tmp_path):
    policy = network(Fork(), steered=True)
    policy.save(tmp_path, policy.state_dict(), "Fork")
    assert_close(ControlPolicy.load(tmp_path, Fork()).state_dict(), policy.state_dict())
    with pytest.raises(InputError, match=r"\(1, 3\), and the environment \(1, 50\)"):
        ControlPolicy.load(tmp_path, Bandit())
    with pytest.raises(InputError, match="is steered by"):
        ControlPolicy.load(tmp_path, Bandit(arms=3))
    (tmp_path / "policy.safetensors").write_bytes(b"half")
    with pytest.raises(InputError, match="Cannot load"):
        ControlPolicy.load(tmp_path)
