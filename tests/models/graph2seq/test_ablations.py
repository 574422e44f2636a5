"""Each switch of Graph2Seq against plain NumPy, and each shipped config through a real step."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qg_jax import config
from qg_jax.data.buckets import Shape
from qg_jax.models.architecture import Architecture
from qg_jax.models.graph2seq.graph import knn_aggregators
from qg_jax.studies import tables
from qg_jax.training.feed import Schedule
from tests import paper, toy

ROWS = toy.examples()
BASE = dataclasses.replace(toy.SETTINGS.model, neighbours=4)
SWITCHES = [
    {"graph": "dynamic"},
    {"graph": "combined"},
    {"features": False},
    {"unknown_words": "token"},
    *({"alignment": level} for level in ("word", "hidden", "none")),
    *({"graph_net": net} for net in ("forward", "backward", "gcn", "none")),
    {"graph": "combined", "graph_net": "gcn", "alignment": "none", "features": False},
    {"graph_net": "none", "alignment": "word"},
]


# The other shipped configs are rows of the table, or else belong to another family.
FILES = sorted(
    config.shipped().keys() - tables.ABLATIONS.keys() - {"ablations", "t5", "transformer"}
)
# These differ from their RL rows only in the stage, and an SCST step includes cross-entropy.
WITHIN_RL = {"dyn", "dyn_bert", "sta_bert_fixed"}
SPECS = [*FILES, *(f"ablations:{name}" for name in tables.ABLATIONS if name not in WITHIN_RL)]


def encoder(settings):
    architecture = Architecture(settings, toy.VOCABULARY, toy.EMBED)
    params = toy.by_name(architecture)
    model = architecture.bind(*jax.device_put((params, architecture.frozen(toy.vectors().table))))
    return architecture, params, jax.jit(lambda batch: model.encode(batch, None))


def oracle(settings, row):
    params = toy.by_name(Architecture(settings, toy.VOCABULARY, toy.EMBED))
    return paper.Model(params, toy.vectors().table, toy.VOCABULARY, settings, row)


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_a_switch_gives_its_own_equations(switches):
    settings = dataclasses.replace(BASE, **switches)
    architecture, params, encode = encoder(settings)
    batch = toy.batch_of(ROWS, architecture=architecture)
    memory, changes = encode(batch), []
    for i, row in enumerate(ROWS):
        wanted = paper.Model(params, toy.vectors().table, toy.VOCABULARY, settings, row)
        assert_allclose(memory.nodes[i, : len(row.source)], wanted.nodes, atol=1e-4)
        assert_allclose([memory.first.h[i], memory.first.c[i]], wanted.first, atol=1e-4)
        changes.append(np.abs(wanted.nodes - oracle(BASE, row).nodes).max())
    assert max(changes) > 0.01  # A row whose answer is an unknown word has nothing to align.


@pytest.mark.parametrize("alignment", ["none", "word"])
def test_only_without_dan_does_the_answer_change_nothing(alignment):
    _, _, encode = encoder(dataclasses.replace(BASE, alignment=alignment, graph="dynamic"))
    moved = [dataclasses.replace(row, answer=(1, 3)) for row in ROWS]
    memories = (jax.tree.leaves(encode(toy.batch_of(rows))) for rows in (ROWS, moved))
    assert all(map(np.array_equal, *memories)) == (alignment == "none")


def test_the_dynamic_graph_keeps_k_neighbours_and_passes_gradient_through_their_scores():
    random = np.random.default_rng(0)
    words, weights = random.normal(size=(3, 9, 5)), random.normal(size=(2, 3, 9, 9))
    u, lengths = random.normal(0, 0.5, (5, 7)), (9, 6, 2)
    real = np.arange(9) < np.array(lengths)[:, None]

    def ours(u):
        graph = knn_aggregators(lambda x: x @ u, words, real, 4)
        return (jax.numpy.stack(graph) * weights * real[:, :, None]).sum(), graph

    def plain(u):
        return sum(
            (paper.dynamic_graph(u, words[i, :n], 4) * weights[:, i, :n, :n]).sum()
            for i, n in enumerate(lengths)
        )

    gradient, graph = jax.jit(jax.grad(ours, has_aux=True))(u)
    assert_array_equal((graph.incoming > 0).sum(axis=2)[real], 15 * [4] + 2 * [2])
    nudge = 1e-6 * random.normal(size=u.shape)
    slope = (plain(u + nudge) - plain(u - nudge)) / 2
    assert abs(slope) > 1e-8
    assert_allclose((gradient * nudge).sum(), slope, rtol=1e-3)


def test_the_full_models_own_files_are_their_rows():
    assert len(tables.ABLATIONS) == 20
    for name in ("sta", "sta_rl", "dyn_rl", "sta_bert_rl", "dyn_bert_rl"):
        assert config.resolve(name, {}) == config.resolve(f"configs/ablations.py:{name}", {})
    for name, row in tables.ABLATIONS.items():
        assert tables.published_row(config.resolve(f"ablations:{name}", {})) is row
    for name in WITHIN_RL:
        stage_one = config.resolve(f"ablations:{name}_rl", {"scst.max_steps": "0"})
        assert config.resolve(f"ablations:{name}", {}) == stage_one
    best = config.resolve("sta_bert_rl", {"data.split": "du"})
    assert (best.model.bert_name, best.rows_per_batch) == ("bert-large-uncased", 60)


@pytest.mark.parametrize("spec", SPECS)
def test_every_config_builds_and_takes_a_step(spec, tiny_bert):
    """Fine-tuning moves every weight of BERT, at its own rate, and freezing moves none."""
    small = {"model.hidden_size": "8", "model.hops": "1", "model.bert_name": str(tiny_bert)}
    small["model.neighbours"] = "4"  # A full graph would be the same in both directions.
    small |= {"xent.forcing": "1", "xent.forcing_decay": "1", "decode.max_words": "6"}
    small["xent.weight_decay"] = "0"  # It would lengthen the step.
    settings = config.resolve(spec, small)
    vocabulary = dataclasses.replace(toy.VOCABULARY, outputs=min(settings.model.output_words, 14))
    architecture = Architecture(settings.model, vocabulary, toy.EMBED)
    params = toy.by_name(architecture)
    params |= {name: x for name, x in architecture.pretrained.items() if name in params}
    stage = "scst" if spec.endswith("_rl") else "xent"
    own, frozen = getattr(settings, stage), architecture.frozen(toy.vectors().table)
    batch = toy.batch_of(ROWS, Shape(34 if "bert" in spec else 10, 3, 7), architecture=architecture)
    schedule = [Schedule(0, 100 * own.learning_rate, 1)]
    state, (metrics,) = toy.trained(stage, settings, architecture, params, batch, schedule)
    assert np.isfinite(metrics["loss"])
    assert bool(architecture.pretrained) == ("bert" in spec)
    for name, array in architecture.pretrained.items():
        assert (name in params) == ("fixed" not in spec)
        assert name in params or (np.asarray(frozen[name]) == array).all()
    for name, before in params.items():  # Adam's first step is as long as the rate.
        rate = own.bert_learning_rate if name in architecture.pretrained else own.learning_rate
        moved = np.abs(np.asarray(state.params[name]) - before).max()
        assert moved == pytest.approx(100 * rate, rel=0.02), name
