"""Memory per rank under each strategy: measured on SmolLM2-135M, and calculated for larger models."""

import gc
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads as w

GB = 1e9
RUNS = [("auto", 1), ("ddp", 2), ("zero1", 2), ("zero2", 2), ("zero3", 2)]
MODELS = {"3B": (3.09e9, 0.31e9), "7B": (7.62e9, 0.54e9)}
"""Qwen2.5's parameters, and those of its input embedding."""


def calculated(strategy, ranks, parameters, embedding, width):
    """A rank's peak bytes of weights, reference, gradients and Adam, at `width` bytes a weight."""
    if strategy in ("auto", "ddp"):
        return (16 + width) * parameters + (4 - width) * embedding
    per_parameter = {
        "zero1": 2 * width + 12 / ranks + max(width, (width + 4) / ranks),
        "zero2": 2 * width + 16 / ranks,
        "zero3": width + 20 / ranks,
    }
    return per_parameter[strategy] * parameters


def live_tensor_bytes():
    import torch

    tensors = [item for item in gc.get_objects() if issubclass(type(item), torch.Tensor)]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    storages = (tensor.untyped_storage() for tensor in tensors if not tensor.is_mkldnn)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def rank(strategy, ranks, precision, result):
    from lightning.pytorch.callbacks import LambdaCallback
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from lit_mogrpo.callbacks import MOGRPOAdvantage
    from lit_mogrpo.data import PromptDataModule
    from lit_mogrpo.lm import LanguageModelModule
    from lit_mogrpo.options import ModelOptions, RolloutOptions, StrategyOptions
    from lit_mogrpo.rewards import ChrF, Flesch
    from lit_mogrpo.trainer import make_trainer

    held = []

    def look(*_):
        held.append(live_tensor_bytes())

    class Watched(LanguageModelModule):
        def rollout(self, *arguments):
            look()
            return super().rollout(*arguments)

    register_optimizer_step_post_hook(look)
    rows, model = w.draw(w.WORKLOADS["wmt"], 3, 0), ModelOptions(w.MODEL)
    rollout = RolloutOptions(max_new_tokens=w.MAX_NEW_TOKENS)
    if precision != "32-true":
        # Most CPUs have no bfloat16 arithmetic, and what is held does not depend on the lengths.
        rows = [{"prompt": letter, "reference": "a word"} for letter in "abcdefghijkl"]
        model, rollout = ModelOptions(w.MODEL, "plain"), RolloutOptions(group_size=2, max_new_tokens=2)
    module = Watched([ChrF(), Flesch()], model, rollout)
    callbacks = [MOGRPOAdvantage(), LambdaCallback(on_after_backward=look)]
    options = {"accelerator": "cpu", "devices": ranks, "precision": precision, "max_steps": 2}
    trainer = make_trainer(options, StrategyOptions(strategy), callbacks, False, False)
    trainer.fit(module, PromptDataModule(rows, batch_size=w.PROMPTS_PER_STEP // ranks, val_size=4))
    peaks = module.ranks.gather((max(held), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    if trainer.is_global_zero:
        result.write_text(json.dumps(list(map(max, zip(*peaks, strict=True)))))


def main():
    print(
        "| Precision | Strategy | Ranks | Calculated GB | Tensors held GB | Peak resident GB |\n"
        + "|---" * 6
        + "|"
    )
    for precision, width in (("32-true", 4), ("bf16-mixed", 2)):
        for strategy, ranks in RUNS:
            with tempfile.TemporaryDirectory() as folder:
                result = Path(folder, "result.json")
                command = [sys.executable, __file__, strategy, str(ranks), precision, result]
                subprocess.run(command, check=True, capture_output=True)
                figures = [
                    calculated(strategy, ranks, 134.5e6, 28.3e6, width),
                    *json.loads(result.read_text()),
                ]
            cells = " | ".join(f"{figure / GB:.2f}" for figure in figures)
            print(f"| {precision} | `{strategy}` | {ranks} | {cells} |", flush=True)
    counts = (1, 2, 4, 8, 16)
    print(
        "\n| Model | Strategy | "
        + " | ".join(f"{n} GPU" + "s" * (n > 1) for n in counts)
        + " |\n"
        + "|---" * 7
        + "|"
    )
    for name, sizes in MODELS.items():
        for strategy, _ in RUNS[1:]:
            cells = " | ".join(f"{calculated(strategy, n, *sizes, 2) / GB:.0f}" for n in counts)
            print(f"| {name} | `{strategy}` | {cells} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        rank(sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
    else:
        main()
