"""Multi-objective RL fine-tuning (MO-GRPO) on PyTorch Lightning.

Axes everywhere: B groups, G samples in a group, K objectives, T steps.
"""
