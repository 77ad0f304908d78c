"""TRL's side of a timed run."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
import workloads as w
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, TrainerCallback
from transformers.generation.configuration_utils import ContinuousBatchingConfig
from transformers.generation.continuous_batching import ContinuousBatchingManager
from trl import GRPOConfig, GRPOTrainer

from lit_mogrpo.rewards import ChrF, Flesch

_PAGES = {"num_blocks": 128, "block_size": 256, "max_batch_tokens": 1024}


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


@dataclass
class Step:
    seconds: float = 0.0
    sampling_seconds: float = 0.0
    lengths: list[int] = field(default_factory=list)


def train(work: w.Workload, rows: list[dict], seed: int, folder: str, config: dict) -> list[dict]:
    steps: list[Step] = []
    score_chrf, score_flesch = ChrF(), Flesch()

    def chrf(completion_ids, **arguments):
        steps[-1].lengths += map(len, completion_ids)
        return score_chrf(**arguments)

    def flesch(**arguments):
        return score_flesch(**arguments)

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            steps.append(Step(-now()))

        def on_step_end(self, *_, **__):
            steps[-1].seconds += now()

    class Timed(GRPOTrainer):
        def _generate_single_turn(self, *arguments):
            if work.median_length:
                _impose(self.model, self.processing_class.eos_token_id, work.lengths(seed, len(steps) - 1))
            start = now()
            completions = super()._generate_single_turn(*arguments)
            steps[-1].sampling_seconds += now() - start
            return completions

    continuous = config["engine"] == "continuous"
    arguments = GRPOConfig(
        folder,
        use_cpu=work.device == "cpu",
        bf16=work.bfloat16,
        model_init_kwargs={"dtype": config.get("weights", "float32")},
        gradient_checkpointing=False,
        pad_to_multiple_of=config.get("pad"),
        per_device_train_batch_size=config["rows"],
        gradient_accumulation_steps=work.prompts_per_step * work.group_size // config["rows"],
        cache_implementation="static" if config["engine"] == "static" else None,
        use_transformers_continuous_batching=continuous,
        transformers_continuous_batching_config=_PAGES if continuous else None,
        torch_compile=config.get("compile", False),
        num_generations=work.group_size,
        max_completion_length=work.max_new_tokens,
        temperature=w.TEMPERATURE,
        beta=w.BETA,
        loss_type="grpo",
        multi_objective_aggregation="normalize_then_sum",
        learning_rate=w.LEARNING_RATE,
        lr_scheduler_type="constant",
        adam_beta2=0.99,
        optim="adamw_torch_fused",
        max_steps=len(rows) // work.prompts_per_step,
        shuffle_dataset=False,
        seed=seed,
        save_strategy="no",
        report_to="none",
    )
    rank = work.lora_rank
    lora = rank and LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=rank, target_modules="all-linear")
    data = Dataset.from_list(rows)
    Timed(work.model, [chrf, flesch], arguments, data, callbacks=[Clock()], peft_config=lora).train()
    return [vars(step) for step in steps]


def _impose(model, eos: int, lengths: list[int]) -> None:
    """Make the next call of `generate` or `generate_batch` end each row at its length."""
    wanted, written, left = torch.tensor(lengths, device=model.device), 0, iter(lengths)

    def end_rows(_, scores):
        nonlocal written
        written += 1
        scores[:, eos] = torch.where(wanted == written, 1e4, -torch.inf)
        return scores

    def add_request(manager, **request):
        return _ADD_REQUEST(manager, **request | {"max_new_tokens": next(left), "eos_token_id": -1})

    model.generate = lambda **inputs: type(model).generate(model, **inputs, logits_processor=[end_rows])
    ContinuousBatchingManager.add_request = add_request


_ADD_REQUEST = ContinuousBatchingManager.add_request


def evaluate(work: w.Workload, rows: list[dict], seed: int, folder: str, config: dict) -> list[dict]:
    """The sampling and scoring of `GRPOTrainer.evaluate`, without its loss and with sorted prompts."""
    start = now()
    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(work.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(work.model, dtype=torch.float32).to(work.device)
    rows = sorted(rows, key=lambda row: -len(str(row["prompt"])))
    prompts = [row["prompt"] for row in rows]
    ids = tokenizer.apply_chat_template(prompts, add_generation_prompt=True, return_dict=False)
    settings = GenerationConfig(
        do_sample=True,
        temperature=w.TEMPERATURE,
        top_k=0,
        max_new_tokens=work.max_new_tokens,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        cache_implementation="static" if config["engine"] == "static" else None,
    )
    if config["engine"] == "continuous":
        pages = ContinuousBatchingConfig(**_PAGES)
        done = model.generate_batch(ids, settings, continuous_batching_config=pages, progress_bar=False)
        completions = [output.generated_tokens for output in done.values()]
    else:
        completions = list(_in_batches(model, tokenizer, ids, settings, config["rows"]))
    texts = tokenizer.batch_decode(completions, skip_special_tokens=True)
    for reward in (ChrF(), Flesch()):
        reward(prompts=prompts, completions=texts, reference=[row["reference"] for row in rows])
    return [vars(Step(now() - start, lengths=[len(completion) for completion in completions]))]


def _in_batches(model, tokenizer, ids: list, settings: GenerationConfig, size: int) -> Iterator[list[int]]:
    for first in range(0, len(ids), size):
        batch = tokenizer.pad({"input_ids": ids[first : first + size]}, return_tensors="pt").to(model.device)
        written = model.generate(**batch, generation_config=settings)[:, batch["input_ids"].shape[1] :]
        for row in written.tolist():
            yield row[: row.index(settings.eos_token_id) + 1] if settings.eos_token_id in row else row
