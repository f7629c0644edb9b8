"""Draw the speed-ups in a report that `run.py --json` wrote."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter, StrMethodFormatter

COLOURS = {"array": "#4477aa", "loop": "#228833", "tiny": "#aa3377"}


def draw(report: dict) -> Figure:
    """One bar for each workload, from 1 (a tie), so that losses point the other way."""
    measured = {name: entry for name, entry in report["workloads"].items() if entry["speedup"]}
    names = sorted(measured, key=lambda name: (measured[name]["group"], -measured[name]["speedup"]))
    figure = Figure(figsize=(7, 1.2 + 0.28 * len(names)), layout="constrained")
    axes = figure.subplots()
    for name in names:
        speedup, group = measured[name]["speedup"], measured[name]["group"]
        axes.barh(name, speedup - 1, left=1, color=COLOURS[group])
        axes.annotate(f" {speedup:.1f}×", (max(speedup, 1), name), va="center", fontsize=8)
    speedups = [entry["speedup"] for entry in measured.values()]
    axes.set_xscale("log", base=2)
    axes.set_xlim(min([1, *speedups]) / 1.5, max([1, *speedups]) * 1.8)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}×"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up of value and gradient over the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    groups = sorted({entry["group"] for entry in measured.values()})
    axes.legend(handles=[Patch(color=COLOURS[g], label=g) for g in groups], frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    draw(json.loads(options.report.read_text())).savefig(options.chart, dpi=150)


if __name__ == "__main__":
    main()
