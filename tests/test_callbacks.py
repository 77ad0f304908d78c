"""Our callbacks in a LightningModule that has no base class of ours."""

import lightning
import pytest
import torch
from tiny import make_trainer
from torch.utils.data import DataLoader

from lit_mogrpo.callbacks import Advantage, FixedSpec, GRPOAdvantage, MOGRPOAdvantage, SpecSampler
from lit_mogrpo.errors import InputError
from lit_mogrpo.types import Spec

# The first arm is best on the loud reward, the second on the quiet one, and the third nearly so on both.
PAYOUTS = torch.tensor([[100.0, 0.0], [0.0, 0.01], [90.0, 0.009]])


class Bandit(lightning.LightningModule):
    reward_names = ("loud", "quiet")

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(3))

    def setup(self, stage):
        self.advantage = Advantage.find(self.trainer)

    def training_step(self, batch):
        policy = torch.distributions.Categorical(logits=self.logits)
        arms = policy.sample((len(batch["id"]), 8))
        return -(self.advantage(PAYOUTS[arms], batch.get("spec")) * policy.log_prob(arms)).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


def favourite_arm(*callbacks, module=None):
    torch.manual_seed(0)
    module = module or Bandit()
    make_trainer(max_epochs=1, callbacks=list(callbacks)).fit(
        module, DataLoader([{"id": 0}] * 320, batch_size=8)
    )
    return int(module.logits.argmax())


def test_the_rule_and_the_spec_decide_what_a_module_of_ones_own_learns():
    assert favourite_arm(GRPOAdvantage()) == 0
    assert favourite_arm(MOGRPOAdvantage(), FixedSpec()) == 2
    assert favourite_arm(FixedSpec({"quiet": 1, "loud": 0}), MOGRPOAdvantage()) == 1


def test_a_spec_sampler_of_ones_own_is_told_the_step_and_the_number_of_groups():
    calls = []

    class QuietOnly(SpecSampler):
        def sample(self, step, groups):
            calls.append((step, groups))
            return Spec(self.names, torch.tensor([0.0, 1.0]).expand(groups, -1))

    assert favourite_arm(MOGRPOAdvantage(), QuietOnly()) == 1
    assert calls == [(step, 8) for step in range(40)]


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        ([], "no Advantage callback: add one"),
        ([MOGRPOAdvantage(), GRPOAdvantage()], "2 Advantage callbacks"),
        ([MOGRPOAdvantage(), FixedSpec(), FixedSpec()], "2 SpecSampler callbacks"),
        ([MOGRPOAdvantage(), FixedSpec({"bleu": 1})], "names 'bleu', but the rewards are loud, quiet"),
        ([MOGRPOAdvantage(), FixedSpec({"loud": 0, "quiet": 0})], "all 0"),
    ],
)
def test_wrong_callbacks_are_refused_at_setup(callbacks, message):
    with pytest.raises(InputError, match=message):
        favourite_arm(*callbacks)


@pytest.mark.parametrize("weights", [{"loud": -1}, {"loud": float("nan")}, {"loud": "much"}, [1, 2]])
def test_weights_must_be_named_non_negative_numbers(weights):
    with pytest.raises(InputError, match="weight"):
        FixedSpec(weights)


def test_a_spec_needs_the_modules_reward_names():
    module = Bandit()
    module.reward_names = ()
    with pytest.raises(InputError, match="reward_names"):
        favourite_arm(MOGRPOAdvantage(), FixedSpec(), module=module)
