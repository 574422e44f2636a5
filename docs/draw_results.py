"""Draws the table of kept runs in results.md, and results.svg, from the folders under runs/.

    python docs/draw_results.py [NAME=WORKDIR ...]

Each argument first keeps that run's config, scores and dev curve as runs/NAME.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
TABLE = re.compile(r"(?s)(?<=<!-- Drawn by draw_results.py -->\n\n).*?(?=\n\n)")
_STAGES = {"xent": "cross-entropy", "scst": "SCST"}
_HEADER = [
    *("Run", "Steps", "Minutes", "Dev BLEU-4 by stage", "Test BLEU-4"),
    *("METEOR", "ROUGE-L", "Grouped BLEU-4"),
]


def keep(name: str, workdir: Path) -> None:
    """A run that has not finished has no scores yet."""
    (folder := HERE / "runs" / name).mkdir(parents=True, exist_ok=True)
    for file in ("config.json", "metrics.json"):
        (folder / file).unlink(missing_ok=True)
        if (workdir / file).exists():
            shutil.copy(workdir / file, folder)
    points = [
        {"stage": path.stem.partition("-")[0]} | point
        for path in sorted(workdir.glob("curves/*.jsonl"), reverse=True)
        for point in _lines(path)
        if "dev_bleu4" in point
    ]
    (folder / "dev_curve.jsonl").write_text("".join(json.dumps(point) + "\n" for point in points))


def table() -> str:
    rows = [_HEADER, len(_HEADER) * ["---"]]
    for path in sorted(HERE.glob("runs/*/metrics.json")):
        metrics, name = json.loads(path.read_text()), path.parent.name
        run, test = metrics["run"], metrics["test"]["per_example"]
        stages, on_dev = run["stages"], run["dev_bleu4_by_stage"]
        rows.append(
            [
                f"[`{name}`](runs/{name})",
                " + ".join(f"{stages[x]['step']:,}" for x in _STAGES if x in stages),
                " + ".join(f"{stages[x]['seconds'] / 60:.0f}" for x in _STAGES if x in stages),
                ", then ".join(f"{on_dev[x]:.2f}" for x in _STAGES if x in stages),
                f"**{test['bleu4']:.2f}**",
                f"{test['meteor']:.2f}" if "meteor" in test else "Not computed",
                f"{test['rouge_l']:.2f}",
                f"{metrics['test']['grouped']['bleu4']:.2f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot() -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "results"})
    figure, panels = plt.subplots(1, 2, figsize=(8, 3), layout="constrained", sharey=True)
    for axes, (stage, title) in zip(panels, _STAGES.items(), strict=True):
        for n, path in enumerate(sorted(HERE.glob("runs/*/dev_curve.jsonl"))):
            if points := [point for point in _lines(path) if point["stage"] == stage]:
                steps, scores = ([point[key] for point in points] for key in ("step", "dev_bleu4"))
                axes.plot(steps, scores, "o-", color=f"C{n}", markersize=3, label=path.parent.name)
        axes.set(xlabel=f"Steps of {title}", xlim=0)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Greedy BLEU-4 on dev")
    panels[0].legend(frameon=False)
    figure.savefig(HERE / "results.svg", metadata={"Date": None})


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def main() -> None:
    for name, _, workdir in (argument.partition("=") for argument in sys.argv[1:]):
        keep(name, Path(workdir))
    page = HERE / "results.md"
    page.write_text(TABLE.sub(lambda _: table(), page.read_text()))
    plot()


if __name__ == "__main__":
    main()
