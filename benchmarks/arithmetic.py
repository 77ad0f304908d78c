"""The least arithmetic that a step takes, and how fast this CPU does arithmetic."""

import time

import torch
from torch.nn import functional as F
from transformers import AutoConfig, PreTrainedConfig
from workloads import Workload

from lit_mogrpo.linear import prepacked, project


def sizes(model: str) -> tuple[PreTrainedConfig, int, int]:
    """Its config, the width of a layer's keys, and how many weights its layers' matrices have."""
    config = AutoConfig.from_pretrained(model)
    width = config.hidden_size
    keys = width * config.num_key_value_heads // config.num_attention_heads
    body = config.num_hidden_layers * width * (2 * width + 2 * keys + 3 * config.intermediate_size)
    return config, keys, body


def operations(work: Workload, step: dict) -> float:
    """Of the matrix products, attention included, with each prompt going through each pass once."""
    config, _, body = sizes(work.model)
    width, layers = config.hidden_size, config.num_hidden_layers
    prompts = [len(ids) for ids in step["prompt_ids"]]
    pairs = sum(p * p / 2 for p in prompts)
    pairs += sum(n * (prompts[i // work.group_size] + n / 2) for i, n in enumerate(step["lengths"]))
    tokens = sum(step["lengths"])
    linear = 2 * (body * (sum(prompts) + tokens) + width * config.vocab_size * tokens)
    attention = 4 * layers * width * pairs
    if work.evaluates:
        return linear + attention
    # Sampling, the reference and the policy, whose backward pass is two more, or one for frozen weights.
    return (4 if work.lora_rank else 5) * linear + 5 * attention


def operations_per_second() -> float:
    """The best of many large products, by torch's default library and by oneDNN."""
    inputs, weight = torch.randn(2, 2048, 1536)
    seconds = []
    for multiply, matrix in [(F.linear, weight), (project, prepacked(weight))] * 15:
        start = time.perf_counter()
        multiply(inputs, matrix)
        seconds.append(time.perf_counter() - start)
    return 2 * inputs.numel() * len(weight) / min(seconds)
