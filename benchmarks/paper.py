"""Figures 1-3 and Tables 2-3 of the MO-GRPO paper, with our numbers beside the paper's; and known fronts.

Every method gets the same learning rates on the tuning seeds, and its best is rerun on the reporting seeds.
Each study writes its tables, as Markdown, and its plots to --folder.
"""

import argparse
import itertools
import os
from pathlib import Path

import paper_figures as figures
import torch
from paper_figures import Z
from paper_runs import Runner, curve, final, summary

from lit_mogrpo import functional
from lit_mogrpo.control import Bandit, GymEnvironment, play
from lit_mogrpo.functional.estimates import estimate
from lit_mogrpo.types import seeded_generator

METHODS = {"GRPO": "grpo", "Dr. GRPO": "dr_grpo", "MO-GRPO": "mo_grpo"}
FIRST_TUNING_SEED = 100
RATES = {"bandit": (3e-5, 1e-4, 3e-4, 1e-3, 3e-3), "reacher": (3e-4, 1e-3, 3e-3, 1e-2)}
TUNING_SEEDS = {"bandit": 5, "reacher": 3, "fronts": 1}
SHORT_LOGS = ("checkpoint.best=false", "trainer.log_every_n_steps=100")
FRONT_SEEDS = 5
# Overrides for training and for the sweep. Neither environment has chance in it, so one start is enough.
FRONTS = {
    "fruit_tree": (("experiment=fruit_tree",), ("data.test_size=1",)),
    "deep_sea_treasure": (
        (
            *("env.id=deep-sea-treasure-v0", "env.reward_names=[treasure,time]", "env.max_steps=40"),
            *("spec=dirichlet", "rollout.val_greedy=true", "data.batch_size=16"),
            *("trainer.max_steps=800", "trainer.log_every_n_steps=100"),
        ),
        ("data.test_size=1", "sweep.reference={treasure:0,time:-25}"),
    ),
}
# Means and standard deviations over five seeds: the total, then R1 to R4.
PAPER = {
    "reacher": {
        "GRPO": ((1.29, 0.24), (0.39, 0.11), (0.24, 0.15), (0.44, 0.08), (0.20, 0.17)),
        "Dr. GRPO": ((1.10, 0.20), (0.33, 0.06), (0.22, 0.05), (0.32, 0.07), (0.22, 0.06)),
        "MO-GRPO": ((1.48, 0.26), (0.45, 0.04), (0.29, 0.18), (0.46, 0.08), (0.28, 0.18)),
    },
    "reacher_noisy": {
        "GRPO": ((1.14, 0.21), (0.37, 0.05), (0.21, 0.06), (0.35, 0.10), (0.21, 0.05)),
        "Dr. GRPO": ((1.10, 0.16), (0.35, 0.02), (0.20, 0.07), (0.34, 0.09), (0.21, 0.04)),
        "MO-GRPO": ((1.40, 0.25), (0.36, 0.09), (0.33, 0.05), (0.40, 0.05), (0.30, 0.07)),
    },
}


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def interval(values, form):
    """The 95% interval of the mean of `values[seeds]`."""
    found = estimate(values)
    return f"{found.mean - found.margin(Z):{form}} to {found.mean + found.margin(Z):{form}}"


def with_interval(values, form=".2f"):
    return f"{values.mean():{form}} ({interval(values, form)})"


def tuning_seeds(kind, options):
    return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + (options.tuning_seeds or TUNING_SEEDS[kind]))


def train(runner, experiment, cases, seeds, overrides):
    """For each method and rate in `cases`, the runs of `seeds`."""
    names = {(m, rate): [(experiment, METHODS[m], rate, seed) for seed in seeds] for m, rate in cases}
    keys = ("experiment", "advantage", "optimizer.lr", "seed")
    folders = runner.train(
        {
            name: (
                *(f"{key}={value}" for key, value in zip(keys, name, strict=True)),
                *SHORT_LOGS,
                *overrides,
            )
            for name in itertools.chain(*names.values())
        }
    )
    return {case: [folders[name] for name in own] for case, own in names.items()}


def search(runner, experiment, rates, seeds, overrides=()):
    """Each method's best rate, and the table that shows it."""
    tried = train(runner, experiment, itertools.product(METHODS, rates), seeds, overrides)
    means = {case: totals(folders).mean() for case, folders in tried.items()}
    best = {method: max((means[method, rate], rate) for rate in rates)[1] for method in METHODS}
    rows = [[f"{rate:g}", *(f"{means[method, rate]:.3f}" for method in METHODS)] for rate in rates]
    return best, table(f"The search: the final total, on {len(seeds)} other seeds.", ["lr", *METHODS], rows)


def totals(folders):
    return torch.stack([final(folder).sum() for folder in folders])


def curves(by_method):
    """The steps, and each key's rewards as [seeds, steps, K]."""
    read = {method: [curve(folder) for folder in folders] for method, folders in by_method.items()}
    steps = next(iter(read.values()))[0][0]
    return steps, {method: torch.stack([rewards for _, rewards in runs]) for method, runs in read.items()}


def lead(values, form):
    """MO-GRPO's over each other method, paired by seed."""
    others = [method for method in METHODS if method != "MO-GRPO"]
    return "; ".join(f"{with_interval(values['MO-GRPO'] - values[m], '+' + form)} over {m}" for m in others)


def advantages(runner, options):
    std = torch.tensor([1.0, 5.0], dtype=torch.float64)
    draws = (torch.randn(2000, 2, generator=seeded_generator(seed)) for seed in range(options.seeds))
    rewards = 1 + std * torch.stack(list(draws))
    found = {method: getattr(functional, f"{name}_advantage")(rewards) for method, name in METHODS.items()}
    figures.advantages(options.folder / "figure_1.png", rewards[0], {m: a[0] for m, a in found.items()})
    rows = []
    for method, values in found.items():
        products = functional.group_z_scores(rewards) * functional.group_z_scores(values[..., None])
        theory = torch.full((2,), 0.5**0.5) if method == "MO-GRPO" else std / std.norm()
        pairs = ((with_interval(products.mean(1)[:, k], ".3f"), f"{theory[k]:.3f}") for k in range(2))
        rows.append([method, *itertools.chain(*pairs)])
    header = ["Method", "R1", "The paper's theorems", "R2", "The paper's theorems"]
    yield table("Figure 1: each reward's correlation with the advantage.", header, rows)


def bandit(runner, options):
    every, rates, seeds = (
        ("trainer.val_check_interval=100",),
        options.rates or RATES["bandit"],
        range(options.seeds),
    )
    best, searched = search(runner, "bandit", rates, tuning_seeds("bandit", options), every)
    steps, rewards = curves(train(runner, "bandit", itertools.product(METHODS, rates), seeds, every))
    # Seeds differ most in what their best arm pays. Levelling that keeps the means and narrows the intervals.
    own_top = torch.stack([torch.from_numpy(Bandit(seed=seed).true_front()) for seed in seeds])
    top = own_top.mean((0, 1))
    rewards = {case: values - own_top + top for case, values in rewards.items()}
    tuned = {method: rewards[method, rate] for method, rate in best.items()}
    summed = {method: values.sum(-1) for method, values in tuned.items()}

    panels = {"each at its best rate": summed}
    panels |= {
        f"lr {rate:g}": {m: rewards[m, rate].sum(-1) for m in METHODS} for rate in (*rates[1:2], rates[-1])
    }
    figures.curves(options.folder / "figure_2.png", steps, panels, [top.sum()] * 3, "$R_1 + R_2 + R_3$")
    panels = {f"$R_{k + 1}$": {method: values[..., k] for method, values in tuned.items()} for k in range(3)}
    figures.curves(options.folder / "figure_3.png", steps, panels, top, "reward")

    marks = [len(steps) // 25, len(steps) // 5, len(steps) - 1]
    yield table(
        f"Figure 2: the sum of the rewards, on {options.seeds} seeds. The best arm pays {top.sum():.2f}.",
        ["Method", "lr", *(f"Step {steps[i]}" for i in marks)],
        [[m, f"{best[m]:g}", *(with_interval(summed[m][:, i]) for i in marks)] for m in METHODS],
    )
    for i in marks:
        yield f"MO-GRPO's lead at step {steps[i]}: {lead({m: v[:, i] for m, v in summed.items()}, '.2f')}.\n"

    def cell(values):
        means = values.sum(-1).mean(0)
        return f"{means[marks[1]]:.2f} / {means[-1]:.2f}"

    yield table(
        f"Every rate on those seeds: step {steps[marks[1]]} / step {steps[-1]}.",
        ["lr", *METHODS],
        [[f"{rate:g}", *(cell(rewards[method, rate]) for method in METHODS)] for rate in rates],
    )
    yield searched


def baselines():
    """Each reward per step, for the two policies that see nothing."""
    env, keys = GymEnvironment("mo-reacher-v5", per_step=True), [(start,) for start in range(128)]

    def scores(logits, keys, greedy):
        episodes = play(lambda seen, _: logits.expand(len(seen), -1), env, keys, 1, greedy=greedy)
        return episodes.returns.mean((0, 1))

    constant = [scores(logits, keys[:16], True) for logits in torch.eye(env.actions)]
    return {
        "Random actions": scores(torch.zeros(env.actions), keys, False),
        "Best constant action": max(constant, key=sum),
    }


def reacher(runner, options, experiment="reacher"):
    every = ("trainer.val_check_interval=50", "data.val_size=64")
    best, searched = search(
        runner, experiment, options.rates or RATES["reacher"], tuning_seeds("reacher", options)
    )
    runs = train(runner, experiment, best.items(), range(options.seeds), every)
    reported = {method: folders for (method, _), folders in runs.items()}
    blind, rows = baselines(), []
    for method, folders in reported.items():
        rewards = torch.stack([final(folder) for folder in folders])
        each = (f"{values.mean():.2f} ± {values.std():.2f}" for values in rewards.T)
        total = rewards.sum(1)
        ours = f"{total.mean():.3f} ± {total.std():.3f}", interval(total, ".3f")
        rows.append([f"{method}, lr {best[method]:g}", *ours, *each])
        total, *each = (f"{mean:.2f} ± {std:.2f}" for mean, std in PAPER[experiment][method])
        rows.append(["*in the paper*", total, "", *each])
    rows += [[name, f"{r.sum():.3f}", "", *(f"{value:.2f}" for value in r)] for name, r in blind.items()]
    number = 2 if experiment == "reacher" else 3
    yield table(
        f"Table {number}: reward per step, as mean ± standard deviation over {options.seeds} seeds.",
        ["Method", "Total", "95% interval", "R1", "R2", "R3", "R4"],
        rows,
    )
    ends = {method: totals(folders) for method, folders in reported.items()}
    yield f"MO-GRPO's lead: {lead(ends, '.3f')}. Its lowest seed has {ends['MO-GRPO'].min():.3f}.\n"
    steps, rewards = curves(reported)
    early = {method: values[:, 1].sum(-1) for method, values in rewards.items()}
    listed = ", ".join(f"{method} {values.mean():.3f}" for method, values in early.items())
    yield f"At step {steps[1]}: {listed}. MO-GRPO's lead: {lead(early, '.3f')}.\n"
    yield searched


def reacher_noisy(runner, options):
    return reacher(runner, options, "reacher_noisy")


def fronts(runner, options):
    """The KL weight is what matters here, so it is searched in place of the learning rate."""
    rows, plotted, seeds = [], {}, range(FRONT_SEEDS)

    def sweeps(name, label, overrides, seeds):
        training, testing = FRONTS[name]
        runs = runner.train({(name, label, seed): (*training, *overrides, f"seed={seed}") for seed in seeds})
        tests = {(*key, "sweep"): (f"model.name='{run}/model'", *testing) for key, run in runs.items()}
        return [summary(folder)["front"] for folder in runner.evaluate(tests).values()]

    def trained(name, method, beta, seeds):
        rule = METHODS[method]
        return sweeps(name, f"{rule}_{beta}", (f"advantage={rule}", f"loss.beta={beta}"), seeds)

    for name in FRONTS:
        found = {"Untrained": sweeps(name, "untrained", ("optimizer.lr=0", "trainer.max_steps=1"), seeds)}
        for method in ("GRPO", "MO-GRPO"):
            tried = {
                beta: trained(name, method, beta, tuning_seeds("fronts", options)) for beta in options.betas
            }
            best = max((sum(front["hypervolume"] for front in own), beta) for beta, own in tried.items())[1]
            found[f"{method}, beta {best:g}"] = trained(name, method, best, seeds)
        for label, own in found.items():
            volume, points, regret = torch.tensor([front_figures(front) for front in own]).T
            reached = f"{points.mean():.1f} of {len(own[0]['true_points'])}"
            whole = f"{own[0]['true_hypervolume']:.5g}"
            rows.append([name, label, whole, with_interval(volume, ".1f"), reached, f"{regret.mean():.2f}"])
            if name == "deep_sea_treasure" and label != "Untrained":
                plotted[label] = own[0]
    figures.fronts(options.folder / "fronts.png", plotted)
    header = ["Environment", "Method", "True hypervolume", "Reached, in %", "True points reached", "Regret"]
    yield table(f"One steered policy's front, on {len(seeds)} seeds.", header, rows)


def front_figures(front):
    """The share of the true hypervolume, the true points reached, and the mean loss of weighted return."""
    true = torch.tensor(front["true_points"])
    scores, weights = (
        torch.tensor([list(point[key].values()) for point in front["points"]])
        for key in ("scores", "weights")
    )
    reached = ((true[:, None] - scores).abs().amax(-1) < 1e-3).any(1).sum()
    regret = ((weights @ true.T).amax(1) - (weights * scores).sum(1)).mean()
    return 100 * front["hypervolume"] / front["true_hypervolume"], float(reached), float(regret)


STUDIES = {study.__name__: study for study in (advantages, bandit, reacher, reacher_noisy, fronts)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"of {', '.join(STUDIES)}; by default all")
    parser.add_argument("--folder", type=Path, default=Path("runs/paper"))
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--seeds", type=int, default=10, help=f"to report on; fronts take {FRONT_SEEDS}")
    parser.add_argument("--tuning-seeds", type=int)
    parser.add_argument("--rates", type=float, nargs="+", help="learning rates to search")
    parser.add_argument(
        "--betas", type=float, nargs="+", default=(0.1, 0.3, 1.0), help="to search, for fronts"
    )
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every training run")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"no such study: {', '.join(unknown)}")
    if not 5 <= options.seeds <= FIRST_TUNING_SEED:
        parser.error(
            f"--seeds must be from 5, below which the intervals are too narrow, to {FIRST_TUNING_SEED}"
        )
    chosen = {"experiment", "advantage", "seed", "optimizer.lr", "loss.beta"}
    if taken := chosen & {override.partition("=")[0].lstrip("+~") for override in options.set}:
        parser.error(f"the studies choose {', '.join(taken)} themselves")
    options.folder.mkdir(parents=True, exist_ok=True)
    runner = Runner(options.folder.resolve() / "runs", options.workers, options.set)
    try:
        for name in options.studies or STUDIES:
            text = "\n".join(STUDIES[name](runner, options))
            (options.folder / f"{name}.md").write_text(text, encoding="utf-8")
            print(text, flush=True)
    finally:
        runner.pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
