"""The study's figures, after the paper's Figures 6 to 11."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.study.intervals import CONFIDENCE, Estimate
from htl_trainer.study.latency import plan
from htl_trainer.study.latency.scenario import Scenario
from htl_trainer.study.latency.summary import Condition

_CHANGES = tuple(product(plan.SOURCE_FEATURES, plan.TARGET_FEATURES))
# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00")
_MARKERS = "os^Dv"
_MEDIAN_LINE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
_MEDIAN = "median of the labels"


def draw_all(scenarios: Sequence[Scenario], conditions: Sequence[Condition]) -> dict[str, Figure]:
    drawn = {}
    for scenario in scenarios:
        own = _select(conditions, trace=scenario.trace)
        figures = {"labels": (_error_by_labels, f"{plan.BASE_NETWORK} by number of labels")}
        if len({condition.network for condition in own}) > 1:
            figures["depth"] = (_gain_by_depth, "gain with a random input layer, target unscaled")
            figures["networks"] = (_error_by_network, "the five networks")
        for name, (draw, subject) in figures.items():
            title = (
                f"{scenario.trace}, {scenario.source_task} to {scenario.target_task}: {subject}\n"
                f"means and {CONFIDENCE:.0%} intervals of {own[0].repeats} repeats"
            )
            drawn[f"{scenario.trace}-{name}"] = _with_title_and_legend(draw(own), title)
    return drawn


def _error_by_labels(conditions: Sequence[Condition]) -> Figure:
    figure = Figure((12, 5.6), layout="constrained")
    grid = figure.subplots(len(plan.SCALINGS), len(_CHANGES), sharex=True, sharey="row")
    for panels, scaling in zip(grid, plan.SCALINGS, strict=True):
        shown = _select(conditions, scaling=scaling, network=plan.BASE_NETWORK)
        for axes, change in zip(panels, _CHANGES, strict=True):
            for style, strategy in enumerate(plan.STRATEGIES):
                line = _of_change(shown, strategy, change)
                counts = [point.labels for point in line]
                _series(axes, counts, [point.nmae for point in line], style, strategy)
            medians = [point.median_nmae.mean for point in line]
            axes.plot(counts, medians, label=_MEDIAN, **_MEDIAN_LINE)
            _labels_axis(axes)
        _error_axis(panels[0], shown, f"NMAE, target {scaling}")
    _name_changes(grid[0], _CHANGES)
    return figure


def _gain_by_depth(conditions: Sequence[Condition]) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    panels = figure.subplots(1, len(plan.EXTREME_CHANGES), sharey=True)
    for axes, change in zip(panels, plan.EXTREME_CHANGES, strict=True):
        for style, network in enumerate(ARCHITECTURES):
            own = _select(conditions, scaling="unscaled", network=network)
            line = _of_change(own, "random-input", change)
            counts = [point.labels * 1.025 ** (style - 2) for point in line]  # bars side by side
            _series(axes, counts, [point.gain for point in line if point.gain], style, network)
        axes.axhline(0, color="black", linewidth=0.8)
        _labels_axis(axes)
    panels[0].set_ylabel("Gain: NMAE from scratch less transferred")
    _name_changes(panels, plan.EXTREME_CHANGES)
    return figure


def _error_by_network(conditions: Sequence[Condition]) -> Figure:
    deep = [point for point in conditions if point.network != plan.BASE_NETWORK]
    complete = _select(deep, strategy="transfer-input")
    rows = list(dict.fromkeys((point.scaling, point.labels) for point in complete))
    figure = Figure((12, 1.5 + 1.8 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(_CHANGES), sharex=True, sharey="row", squeeze=False)
    places = np.arange(len(ARCHITECTURES))
    for panels, (scaling, labels) in zip(grid, rows, strict=True):
        shown = _select(conditions, scaling=scaling, labels=labels)
        for axes, change in zip(panels, _CHANGES, strict=True):
            for style, strategy in enumerate(plan.STRATEGIES):
                errors = {
                    point.network: point.nmae for point in _of_change(shown, strategy, change)
                }
                beside = (places + 0.22 * (style - 1)).tolist()
                _series(axes, beside, [errors[name] for name in ARCHITECTURES], style, strategy, "")
            axes.axhline(shown[0].median_nmae.mean, label=_MEDIAN, **_MEDIAN_LINE)
            axes.set_xticks(places, list(ARCHITECTURES), rotation=60, ha="right")
        _error_axis(panels[0], shown, f"NMAE, N={labels}\ntarget {scaling}")
    _name_changes(grid[0], _CHANGES)
    return figure


def _select(conditions: Sequence[Condition], **fields: object) -> list[Condition]:
    return [
        condition
        for condition in conditions
        if all(getattr(condition, name) == value for name, value in fields.items())
    ]


def _of_change(
    conditions: Sequence[Condition], strategy: plan.Strategy, change: tuple[int, int]
) -> list[Condition]:
    source = None if strategy == "scratch" else change[0]
    own = _select(conditions, strategy=strategy, source_features=source, target_features=change[1])
    return sorted(own, key=lambda condition: condition.labels)


def _series(
    axes: Axes,
    places: Sequence[float],
    values: Sequence[Estimate],
    style: int,
    label: str,
    line: str = "-",
) -> None:
    axes.errorbar(
        places,
        [value.mean for value in values],
        [value.high - value.mean for value in values],
        fmt=_MARKERS[style] + line,
        color=_COLOURS[style],
        markersize=4,
        linewidth=1.2,
        elinewidth=0.7,
        label=label,
    )
    axes.grid(visible=True, axis="y", color="0.9")


def _labels_axis(axes: Axes) -> None:
    ticks = [count for count in plan.LABEL_COUNTS if count != 75]  # too close to its neighbours
    axes.set_xscale("log")
    axes.set_xticks(ticks, [str(count) for count in ticks])
    axes.set_xticks([], minor=True)
    axes.set_xlabel("Labels (N)")
    axes.label_outer()


def _error_axis(axes: Axes, shown: Sequence[Condition], label: str) -> None:
    """Fitted to the means, because a wide interval can reach below zero."""
    means = [value.mean for point in shown for value in (point.nmae, point.median_nmae)]
    low, high = min(means) / 1.2, max(means) * 1.2
    if low > 0 and high > 4 * low:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(low, high)
    axes.set_ylabel(label)


def _name_changes(panels: Sequence[Axes], changes: Sequence[tuple[int, int]]) -> None:
    for axes, (source, target) in zip(panels, changes, strict=True):
        axes.set_title(f"{source} to {target} features", fontsize="medium")


def _with_title_and_legend(figure: Figure, title: str) -> Figure:
    figure.suptitle(title, parse_math=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure
