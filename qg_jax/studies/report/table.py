"""The report's tables: scores with their uncertainty, seeds, and how each run was made."""

import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qg_jax import config
from qg_jax.data.copying import MECHANISMS
from qg_jax.data.settings import PARTS
from qg_jax.evaluation.predictions import scored
from qg_jax.metrics.scores import PROTOCOLS
from qg_jax.metrics.significance import RESAMPLES, interval, paired_p_value, resampled_bleu4
from qg_jax.models.registry import FAMILIES
from qg_jax.settings import Settings, differences, flatten
from qg_jax.studies.results import Result, System
from qg_jax.studies.tables import Row, published_row

MARK = "<!-- Written by qg-jax report. -->"
_SCORES = {"bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L"}


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


class Entry(NamedTuple):
    result: System
    resampled: np.ndarray  # BLEU-4, under the run's own protocol.
    row: Row | None

    @property
    def protocol(self) -> str:
        return self.result.settings.protocol

    @property
    def scores(self) -> dict[str, float]:
        return self.result.metrics["test"][self.protocol]


def entries(results: Sequence[System]) -> list[Entry]:
    made = [
        Entry(
            r,
            resampled_bleu4(scored(r.predictions), r.settings.protocol),
            published_row(r.settings) if isinstance(r, Result) else None,
        )
        for r in results
    ]
    # In a sweep of the hops, only the paper's own number is its row.
    others = {
        entry.result
        for group in series(trained(made), "model.hops")
        for entry in group
        if flatten(entry.result.settings)["model.hops"] != flatten(Settings())["model.hops"]
    }
    return [entry._replace(row=None) if entry.result in others else entry for entry in made]


def trained(all_: Sequence[Entry]) -> list[Entry]:
    """Those that are runs. Of a model folder or a file, only the questions are known."""
    return [entry for entry in all_ if isinstance(entry.result, Result)]


def series(all_: Sequence[Entry], key: str) -> list[list[Entry]]:
    """The groups of runs that vary `key`, and nothing else but the seed."""
    groups = _grouped(all_, lambda e: flatten(e.result.settings) | {key: None, "seed": None})
    return [g for g in groups if len({flatten(e.result.settings)[key] for e in g}) > 1]


def copies(all_: Sequence[Entry]) -> dict[str, dict[str, int]]:
    """How unknown words were copied, for the families whose paper shows that."""
    return {
        result.name: result.metrics["run"]["copied_unknown_words"]["test"]
        for result, _, _ in all_
        if FAMILIES[result.settings.model.family].reports_copies
    }


def tables(all_: Sequence[Entry]) -> list[Table]:
    groups = _grouped(all_, lambda entry: (entry.protocol, entry.result.test_set))
    runs = trained(all_)
    found = [*map(_scores, groups), _caveats(runs), _seeds(runs), _copying(runs), _recipes(runs)]
    return [table for table in found if table.rows]


def markdown(found: Sequence[Table], unfinished: Sequence[str]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*|<>\[\]&]|\b_|_\b)", r"\\\1", " ".join(text.split()))

    lines = [MARK]
    for table in found:
        rows = [[*map(plain, row)] for row in (table.header, *table.rows)]
        rows.insert(1, len(table.header) * ["---"])
        lines += ["", f"## {plain(table.title)}", "", plain(table.note), ""]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    if unfinished:
        lines += ["", plain(f"Not finished: {', '.join(unfinished)}.")]
    return "\n".join(lines) + "\n"


def _grouped(all_: Sequence[Entry], key: Callable[[Entry], Any]) -> list[list[Entry]]:
    keys = [*map(key, all_)]
    firsts = [keys.index(one) for one in keys]
    return [[e for e, i in zip(all_, firsts, strict=True) if i == n] for n in sorted({*firsts})]


def _scores(group: list[Entry]) -> Table:
    """Of runs that share a test set and a protocol. The first is the baseline."""
    base, data = group[0], group[0].result.settings.data
    other = next(name for name in PROTOCOLS if name != base.protocol)
    rows = []
    for entry in group:
        versus = ["baseline", ""]
        if entry is not base:
            gains = entry.resampled - base.resampled
            gain = entry.scores["bleu4"] - base.scores["bleu4"]
            low, high = interval(gains)
            versus = [f"{gain:+.2f} ({low:+.2f} to {high:+.2f})", f"{paired_p_value(gains):.3f}"]
        low, high = interval(entry.resampled)
        rows.append(
            [
                entry.result.name,
                f"{entry.scores['bleu4']:.2f} ({low:.2f} to {high:.2f})",
                *versus,
                f"{entry.scores['meteor']:.2f}" if "meteor" in entry.scores else "not computed",
                f"{entry.scores['rouge_l']:.2f}",
                f"{entry.result.metrics['test'][other]['bleu4']:.2f}",
                entry.row.title if entry.row else "",
                _published(entry),
            ]
        )
    origin = data.test or data.train or f"the {data.split} split"
    return Table(
        f"Test scores, {_words(base.protocol)}: {len(base.result.predictions):,} rows of {origin}",
        f"Ranges are 95% intervals from {RESAMPLES:,} bootstrap draws of the test sentences. p is "
        f"two-sided and paired with {base.result.name}, with no correction for many comparisons. "
        "Neither covers the variation between seeds. A published score compares only with a "
        "converged run on all of the split that it names.",
        [
            *("Run", "BLEU-4", "Difference", "p", "METEOR", "ROUGE-L"),
            *(f"BLEU-4, {_words(other)}", "The paper's row", "Published"),
        ],
        rows,
    )


def _published(entry: Entry) -> str:
    if entry.row is None or not entry.row.published:
        return ""
    known, ours = entry.row.published, entry.result.settings.data.split
    split = ours if ours in known else next(iter(known))
    figures = ", ".join(f"{_SCORES[name]} {value:.2f}" for name, value in known[split].items())
    return f"{figures} ({split})"


def _caveats(all_: Sequence[Entry]) -> Table:
    names: dict[str, list[str]] = {}
    for result, _, _ in all_:
        for caveat in result.metrics["run"].get("data_caveats", ()):
            names.setdefault(caveat, []).append(result.name)
    rows = [[", ".join(runs), caveat] for caveat, runs in names.items()]
    note = "Say these beside any score of these runs that you report."
    return Table("Caveats on the data", note, ["Runs", "Caveat"], rows)


def _seeds(all_: Sequence[Entry]) -> Table:
    rows = []
    for group in series(all_, "seed"):
        values = [entry.scores["bleu4"] for entry in group]
        spread = statistics.mean(values), statistics.stdev(values)
        rows.append([", ".join(e.result.name for e in group), *(f"{x:.2f}" for x in spread)])
    header = ["Runs", "Mean BLEU-4", "Standard deviation"]
    return Table("Seeds", "Runs that differ in nothing but their seed.", header, rows)


def _copying(all_: Sequence[Entry]) -> Table:
    rows = []
    for name, counts in copies(all_).items():
        total = sum(counts.values())
        shares = [f"{100 * counts[way] / total:.1f}%" if total else "" for way in MECHANISMS]
        rows.append([name, f"{total:,}", *shares])
    return Table(
        "Unknown words that were copied",
        "Words of the generated test questions that the output vocabulary lacks, by the mechanism "
        "that produced them. A word that stood as a placeholder counts for placeholding, whether "
        "the placeholder was generated or pointed to.",
        ["Run", "Words", *(f"By {way}" for way in MECHANISMS)],
        rows,
    )


def _recipes(all_: Sequence[Entry]) -> Table:
    rows = []
    for result, _, row in all_:
        run, settings = result.metrics["run"], result.settings
        paper = config.resolve(FAMILIES[settings.model.family].config, row.texts(0) if row else {})
        changed = [f"{key}={new}" for key, (new, _) in differences(settings, paper).items()]
        stages = [
            f"{name}: {stage['step']:,} steps, {stage['seconds'] / 60:.1f} min, ended by "
            + ("a plateau" if stage["stale"] >= getattr(settings, name).stop_after else "its limit")
            for name, stage in run["stages"].items()
        ]
        rows.append(
            [
                result.name,
                " / ".join(f"{run['data'][part]['examples']:,}" for part in PARTS),
                "; ".join(stages),
                f"{run['best']['stage']} step {run['best']['step']:,}",
                f"{run['devices']} x {run['device_kind']}",
                ", ".join(changed),
            ]
        )
    return Table(
        "How the runs were made",
        "A stage that ended by its limit may be far from converged. A run that is none of its "
        "paper's rows is compared with that paper's base model.",
        ["Run", "Train / dev / test", "Training", "Tested", "Devices", "Unlike the paper's row"],
        rows,
    )


def _words(protocol: str) -> str:
    return protocol.replace("_", " ")
