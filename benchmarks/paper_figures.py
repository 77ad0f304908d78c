"""The plots of paper.py."""

from matplotlib.figure import Figure

from lit_mogrpo.functional.estimates import estimate

Z = 1.96


def _panels(count, **options):
    figure = Figure(figsize=(max(5.5, 3.6 * count), 3.4), layout="constrained", dpi=110)
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def advantages(path, rewards, by_method):
    figure, panels = _panels(len(by_method), sharey=True)
    for panel, (method, values) in zip(panels, by_method.items(), strict=True):
        dots = panel.scatter(*rewards.T, c=values / values.std(), s=5, cmap="coolwarm", vmin=-2.5, vmax=2.5)
        panel.set(title=method, xlabel="$R_1$ (std 1)")
    panels[0].set_ylabel("$R_2$ (std 5)")
    figure.colorbar(dots, ax=panels, label="advantage, in standard deviations")
    figure.savefig(path)


def curves(path, steps, by_title, tops, label):
    """For each title, a panel of each method's [seeds, steps], under what the best arm pays."""
    figure, panels = _panels(len(by_title), sharey=True)
    for panel, (title, by_method), top in zip(panels, by_title.items(), tops, strict=False):
        for method, values in by_method.items():
            found = estimate(values)
            panel.plot(steps, found.mean, label=method)
            panel.fill_between(steps, found.mean - found.margin(Z), found.mean + found.margin(Z), alpha=0.15)
        panel.axhline(top, color="grey", linestyle="--", label="best arm")
        panel.set(title=title, xlabel="step")
    panels[0].set_ylabel(label)
    panels[0].legend(loc="lower right", fontsize="small")
    figure.savefig(path)


def fronts(path, by_title):
    """For each title, a front from summary.json, on its first two rewards."""
    figure, panels = _panels(len(by_title))
    for panel, (title, front) in zip(panels, by_title.items(), strict=True):
        x, y = list(front["reference"])[:2]
        panel.scatter(
            *zip(*(p[:2] for p in front["true_points"]), strict=True), s=70, c="lightgrey", label="true"
        )
        reached = ([point["scores"][name] for point in front["points"]] for name in (x, y))
        panel.scatter(*reached, s=14, label="reached")
        panel.set(title=title, xlabel=x, ylabel=y)
    panels[-1].legend(fontsize="small")
    figure.savefig(path)
