"""Draws the chart of docs/shuffling.md from the figures of shuffling.py."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.charts import COLOURS
from benchmarks.overhead import Figures


def _line(axes: Axes, points: dict[int, list[float]], colour: str, label: str) -> None:
    """Each point is a low, a middle and a high value."""
    lows, middles, highs = zip(*points.values(), strict=True)
    axes.plot(list(points), middles, "o-", color=colour, markersize=4, label=label)
    axes.fill_between(list(points), lows, highs, color=colour, alpha=0.18, linewidth=0)


def draw(figures: dict[str, Figures], target_interval: int, target: float, path: Path) -> None:
    rows = {int(name): row for name, row in figures.items() if name.isdigit()}
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    cost, pause = figure.subplots(1, 2)
    for key, colour, label in (("cpu", 1, "CPU time, both cores"), ("time", 0, "time")):
        points = {
            interval: [100 * (row[key][each] - 1) for each in ("low", "ratio", "high")]
            for interval, row in rows.items()
        }
        _line(cost, points, COLOURS[colour], label)
    fastest = [100 * (row["time"]["best"] - 1) for row in rows.values()]
    cost.plot(list(rows), fastest, "--", color="black", linewidth=1, label="time, fastest runs")
    cost.plot(target_interval, 100 * (target - 1), "x", color=COLOURS[2], label="target")
    cost.set_yscale("symlog", linthresh=5)
    ticks = [each for each in (0, 2.5, 5, 10, 20, 50, 100, 200) if each <= cost.get_ylim()[1]]
    cost.set_yticks(ticks, [f"{each}%" for each in ticks])
    cost.yaxis.set_minor_locator(NullLocator())
    cost.set_ylabel("added to speedtest1")
    spreads = {
        interval: [row["pause"][each] for each in ("low", "median", "high")]
        for interval, row in rows.items()
    }
    _line(pause, spreads, COLOURS[0], "median, and 10th to 90th percentile")
    pause.set_ylim(bottom=0)
    pause.set_ylabel("pause at a switch (µs)")
    for axes in (cost, pause):
        axes.set_xscale("log")
        axes.set_xticks(list(rows), list(map(str, rows)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlabel("interval (ms)")
        axes.grid(axis="y", linewidth=0.4)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="best", fontsize="small")
    figure.savefig(path, dpi=110)
