"""The study's figures, after the paper's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.tree import plot_tree

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.catalogue import PAPER_LEARNERS
from htl_trainer.diagnosis.learners.trees import Tree
from htl_trainer.study.diagnosis.grid import Grid
from htl_trainer.study.diagnosis.plan import Setup
from htl_trainer.study.diagnosis.summary import Outcomes
from htl_trainer.study.intervals import CONFIDENCE, estimate

_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7")  # Okabe and Ito's
_TREE_LEAVES = 8
_INTERVALS = f"means and {CONFIDENCE:.0%} intervals over the training networks"

Bars = Mapping[str, Mapping[str, Floats]]  # series, then place on the axis


def draw_all(grid: Grid, outcomes: Outcomes) -> dict[str, Figure]:
    figures = {
        "learners": _learners(outcomes),
        "selection": _selection(outcomes),
        "transfer": _transfer(grid, outcomes),
        "distributions": _distributions(grid),
        "features": _features(outcomes),
        "tree": _tree(grid),
    }
    if any(setup.cca for setup in outcomes.results):
        figures["congestion-control"] = _congestion_control(grid, outcomes)
    if outcomes.series("second"):
        figures["effort"] = _effort(outcomes)
    return figures


def _figure(
    title: str, size: tuple[float, float], *shape: int, **shared: Any
) -> tuple[Figure, Any]:
    figure = Figure(size, layout="constrained")
    FigureCanvasAgg(figure)  # plot_tree measures its text on one
    figure.suptitle(title)
    return figure, figure.subplots(*shape, **shared)


def _by_learner(outcomes: Outcomes, **fields: Any) -> dict[str, Floats]:
    setups = {learner: Setup(learner=learner, **fields) for learner in PAPER_LEARNERS}
    return {name: outcomes.f(it) for name, it in setups.items() if it in outcomes.results}


def _learners(outcomes: Outcomes) -> Figure:
    figure, axes = _figure(f"Five-fold F on the own network, six classes\n{_INTERVALS}", (8, 4))
    bars = {
        f"{source}, selected": _by_learner(outcomes, scope="own", features=source, selected=True)
        for source in ("ss", "netstat")
    }
    _bars(axes, bars | {"7 ratios": _by_learner(outcomes, scope="own")})
    return figure


def _selection(outcomes: Outcomes) -> Figure:
    setups = [it for it in outcomes.results if it.selected and it.learner == "forest"]
    title = "Features that were selected whichever network was left out"
    figure, panels = _figure(title, (11, 5), 1, len(setups), squeeze=False)
    for axes, setup in zip(panels[0], setups, strict=True):
        runs = [result.importances for result in outcomes.results[setup].values()]
        counts = Counter(name for run in runs for name in run)
        steady = [name for name, count in counts.items() if count == len(runs)]
        ranked = sorted((float(np.mean([run[name] for run in runs])), name) for name in steady)
        axes.barh([it[1] for it in ranked], [it[0] for it in ranked], color=_COLOURS[1])
        axes.set(title=setup.features, xlabel="importance")
    return figure


def _transfer(grid: Grid, outcomes: Outcomes) -> Figure:
    learners = [it for it in ("xgboost", "forest") if it in _by_learner(outcomes, scope="others")]
    title = "Macro F, six classes. The diagonal is five-fold, and left out of the means"
    size = (11, 4.6 * len(learners) + 0.6)
    figure, panels = _figure(title, size, len(learners), 2, squeeze=False, sharex=True, sharey=True)
    features: Any
    for row, learner in zip(panels, learners, strict=True):
        for axes, features in zip(row, ("7 raw", "7 ratios"), strict=True):
            away = Setup(scope="others", learner=learner, features=features)
            home = Setup(scope="own", learner=learner, features=features)
            cells = [
                outcomes.results[away][name].scores | outcomes.results[home][name].scores
                for name in grid.networks
            ]
            matrix = np.array([[scores[name] for name in grid.networks] for scores in cells])
            axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues", aspect="auto")
            for (y, x), f in np.ndenumerate(matrix):
                colour = "white" if f > 0.6 else "black"
                axes.text(x, y, f"{f:.2f}", ha="center", va="center", color=colour, size=9)
            axes.set_xticks(range(len(matrix)), grid.networks, rotation=45, ha="right")
            axes.set_yticks(range(len(matrix)), grid.networks)
            axes.set_title(f"{learner}, {features}: mean {outcomes.f(away).mean():.2f}")
    figure.supxlabel("scored on")
    figure.supylabel("learned from")
    return figure


def _distributions(grid: Grid) -> Figure:
    figure, panels = _figure("Each transfer's value, by network", (12, 4.4), 1, 3)
    shown: list[tuple[Any, str, tuple[str, str]]] = [
        ("7 raw", "retrans", ("loss", "corrupt")),
        ("7 ratios", "retrans/segs_out", ("loss", "corrupt")),
        ("7 ratios", "dsack_dups/segs_out", ("duplicate", "reorder")),
    ]
    places = np.array([grid.networks.index(name) for name in grid.network])
    for axes, (features, name, labels) in zip(panels, shown, strict=True):
        table = grid.table(features)
        values = table.rows[:, table.names.index(name)]
        for side, label in enumerate(labels):
            chosen = grid.labels[6] == label
            x = places[chosen] + 0.3 * side - 0.15
            axes.plot(x, values[chosen], "os"[side], ms=3, c=_COLOURS[side], label=label, alpha=0.7)
        axes.set_yscale("symlog", linthresh=1 if features == "7 raw" else 1e-4)
        axes.set_xticks(range(len(grid.networks)), grid.networks, rotation=45, ha="right")
        axes.set_ylabel(name)
        _legend(axes, len(labels))
    return figure


def _features(outcomes: Outcomes) -> Figure:
    figure, (upper, lower) = _figure(f"F on the other networks\n{_INTERVALS}", (9, 7.5), 2, 1)
    compared = ("7 raw", "7 ratios", "4 ratios")
    _bars(upper, {it: _by_learner(outcomes, scope="others", features=it) for it in compared})
    upper.set_ylabel("macro F, six classes")
    ladder = [setup.features for setup in outcomes.results if setup.classes == 5]
    _bars(
        lower,
        {
            f"forest, {count} classes": {
                it: outcomes.f(Setup(scope="others", features=it, classes=count)) for it in ladder
            }
            for count in (6, 5)
        },
    )
    return figure


def _congestion_control(grid: Grid, outcomes: Outcomes) -> Figure:
    title = f"F on the other networks: forest, 7 ratios, six classes\n{_INTERVALS}"
    figure, axes = _figure(title, (7, 4))
    bars = {
        f"scored on {to}": {it: outcomes.f(Setup(scope="others", cca=it), to) for it in grid.ccas}
        for to in grid.ccas
    }
    _bars(axes, bars)
    axes.set_xlabel("learned from")
    return figure


def _effort(outcomes: Outcomes) -> Figure:
    figure, panels = _figure(f"Forest, 7 ratios, six classes\n{_INTERVALS}", (9, 3.8), 1, 2)
    shown = [
        ("samples", "training transfers of each label", "F on the own network"),
        ("second", "seconds into the transfer", "F on the other networks"),
    ]
    for axes, (field, across, up) in zip(panels, shown, strict=True):
        series = outcomes.series(field)
        axes.errorbar(list(series), *_spread(list(series.values())), fmt="o-", color=_COLOURS[1])
        axes.set(xlabel=across, ylabel=up, xticks=list(series), ylim=(0, 1))
        axes.grid(alpha=0.3)
    return figure


def _tree(grid: Grid) -> Figure:
    network = grid.networks[len(grid.networks) // 2]
    table, chosen = grid.table("4 ratios"), grid.network == network
    tree = Tree({"max_leaf_nodes": _TREE_LEAVES}).fit(table.rows[chosen], grid.labels[6][chosen])
    title = f"A decision tree for {network}, on 4 ratios\ncounts: {', '.join(tree.classes_)}"
    figure, axes = _figure(title, (11, 7))
    names = {"feature_names": table.names, "class_names": tree.classes_}
    boxes = plot_tree(
        tree.model, ax=axes, filled=True, impurity=False, precision=4, fontsize=9, **names
    )
    for box in boxes:
        lines = box.get_text().replace(".0,", ",").replace(".0]", "]").splitlines()
        dropped = ("samples", "class") if "<=" in box.get_text() else ("samples",)
        text = "\n".join(line for line in lines if not line.startswith(dropped))
        box.set_text(text.replace("value = ", "").replace("class = ", ""))
    return figure


def _bars(axes: Axes, bars: Bars) -> None:
    bars = {name: series for name, series in bars.items() if series}
    width = 0.8 / len(bars)
    for number, (name, series) in enumerate(bars.items()):
        places = np.arange(len(series)) + (number + 0.5) * width - 0.4
        means, halves = _spread(list(series.values()))
        colour = _COLOURS[number % len(_COLOURS)]
        drawn = axes.bar(places, means, width, yerr=halves, color=colour, label=name)
        axes.bar_label(drawn, fmt="%.2f", label_type="center", color="white", size=9)
        axes.set_xticks(range(len(series)), list(series))
    axes.set(ylim=(0, 1.02), ylabel="macro F")
    _legend(axes, len(bars))


def _spread(groups: Sequence[Floats]) -> tuple[list[float], list[float]]:
    estimates = [estimate(group.tolist()) for group in groups]
    return [it.mean for it in estimates], [it.high - it.mean for it in estimates]


def _legend(axes: Axes, columns: int) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, frameon=False)
