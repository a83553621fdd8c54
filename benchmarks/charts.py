"""Draws the charts of docs/performance.md:  python -m benchmarks.charts FIGURES_DIR IMAGES_DIR"""

import json
import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Spread = dict[str, float]  # ratio, low, high
COLOURS = ("#2f6db5", "#7fb0e0", "#c9803a")


def bars(axes: Axes, names: list[str], series: dict[str, list[Spread | None]]) -> None:
    width = 0.8 / len(series)
    for number, (label, values) in enumerate(series.items()):
        shown = [(place + number * width, v) for place, v in enumerate(values) if v]
        errors = [
            [v["ratio"] - v["low"] for _, v in shown],
            [v["high"] - v["ratio"] for _, v in shown],
        ]
        places, heights = [place for place, _ in shown], [v["ratio"] for _, v in shown]
        axes.bar(places, heights, width, yerr=errors, label=label, color=COLOURS[number])
    axes.set_xticks([place + 0.4 - width / 2 for place in range(len(names))], names)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(series), loc="lower left", bbox_to_anchor=(0, 1))


def draw(path: Path, unit: str, names: list[str], series: dict[str, list[Spread | None]]) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    bars(axes, names, series)
    axes.set_ylabel(unit)
    figure.savefig(path, dpi=110)


def heat_map(path: Path, shares: dict[tuple[str, str], list[float]], runs: int) -> None:
    """For docs/randomisation.md. A row is an address, and has how often each bit was set."""
    groups = list(dict.fromkeys(group for group, _ in shares))
    rows = [{name: bits for (own, name), bits in shares.items() if own == each} for each in groups]
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(shares) + 0.25 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, height_ratios=list(map(len, rows)))
    for axes, group, named in zip(panels, groups, rows, strict=True):
        cells = axes.pcolormesh(
            list(named.values()), cmap="coolwarm", vmin=0, vmax=1, edgecolors="white", linewidth=0.4
        )
        axes.set_yticks([place + 0.5 for place in range(len(named))], list(named))
        axes.set_title(group, loc="left", fontsize="medium", fontweight="bold", pad=3)
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize="small")
        axes.spines[:].set_visible(False)
    bits = range(len(next(iter(shares.values()))))
    panels[-1].set_xticks([bit + 0.5 for bit in bits], list(map(str, bits)))
    panels[-1].invert_xaxis()
    panels[-1].set_xlabel("bit of the address or distance")
    label = f"share of {runs:,} runs in which the bit is 1 (0.5 is unbiased)"
    figure.colorbar(cells, ax=panels, label=label, shrink=0.6, aspect=30)
    figure.savefig(path, dpi=100)


def main(figures: Path, images: Path) -> None:
    overhead = json.loads((figures / "overhead.json").read_text())
    programs = overhead["programs"]
    variants = {
        "gs ÷ the same libc": "gs_over_own_libc",
        "gs, policy 1 ÷ the same libc": "gs_policy_1_over_own_libc",
        "Wasmtime ÷ stock musl": "wasmtime",
    }
    series = {
        label: [program["time"].get(key) for program in programs.values()]
        for label, key in variants.items()
    }
    unit = f"time ÷ native (lower is better)\n{overhead['cpu']}"
    draw(images / "overhead.png", unit, list(programs), series)

    rows = json.loads((figures / "verification.json").read_text())
    names = [f"{row['program']}\n{row['profile']}\n{row['code_mb']:.2f} MB" for row in rows]
    rivals = {
        "warm, against a Zydis decode": "warm_vs_zydis",
        "cold, against objdump -d": "cold_vs_objdump",
    }
    series = {label: [row.get(key) for row in rows] for label, key in rivals.items()}
    draw(images / "verification.png", "times as fast (higher is better)", names, series)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
