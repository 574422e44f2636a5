"""Draws performance.svg from the first table of performance.md. It needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
ROW = r"^\| ([^|]+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+x) \|"


def main() -> None:
    rows = re.findall(ROW, (HERE / "performance.md").read_text(), re.MULTILINE)
    names, ours, theirs, ratios = zip(*rows, strict=True)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    places = range(len(rows))
    bars = axes.barh([y - 0.2 for y in places], list(map(float, ours)), 0.38, label="qg_jax")
    axes.barh(
        [y + 0.2 for y in places],
        list(map(float, theirs)),
        0.38,
        label="Authors' code",
        color="0.7",
    )
    axes.bar_label(bars, ratios, padding=3)
    axes.set(yticks=places, yticklabels=names, xlabel="Examples a second, on 2 CPU cores")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(HERE / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
