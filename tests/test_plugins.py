"""The examples of docs/extending.md, run as they stand."""

import json
import math
import re

import numpy as np
import pytest

from qg_jax import config, parts, plugins
from qg_jax.errors import TrainingError, UserError
from qg_jax.models import registry
from qg_jax.objectives.rewards.host import Reward
from qg_jax.objectives.rewards.pool import RewardPool
from qg_jax.objectives.rewards.terms import Terms
from qg_jax.settings import flatten
from qg_jax.stored.model_folder import load_model
from qg_jax.stored.workdir import Workdir
from qg_jax.text.vocab import END, without_end
from qg_jax.training.curves import read_curves
from tests import toy
from tests.runs import ROOT, metrics_of

PAGE = (ROOT / "docs" / "extending.md").read_text()
GRAPH_NET, REWARD, FAMILY = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def forget():
    """As in a new process."""
    for registered in (parts.GRAPH_NETS, parts.REWARD_TERMS, config.PLUGINS):
        registered.clear()
    registry.FAMILIES.pop("bigram", None)


@pytest.fixture
def saved(tmp_path):
    def save(*texts):
        (path := tmp_path / "mine.py").write_text("\n".join(texts))
        return str(path)

    yield save
    forget()


def test_a_graph_network_trains_and_its_model_needs_the_file(
    cli, tiny, saved, tmp_path, monkeypatch
):
    mine, run = saved(GRAPH_NET), tmp_path / "run"
    keys = "model.restart=0.2", "scst.max_steps=0", "xent.max_steps=20", "buckets=1"
    flags = *tiny[1:], f"--config={mine}", *(f"--config.{key}" for key in keys)
    assert cli(*flags, "--workdir", run)[0] == 0
    model = load_model(run)
    assert model.architecture.bind(model.params, model.architecture.shapes).graph_net.restart == 0.2
    assert "restart is 0.2 there" in cli(*flags, "--workdir", run, "--config.model.restart=1")[2]

    forget()
    status, _, error = cli("evaluate", "--model", run)
    assert status == 2 and "QG_JAX_PLUGINS" in error and "damaged" not in error
    monkeypatch.setenv("QG_JAX_PLUGINS", mine)
    assert json.loads(cli("evaluate", "--model", run)[1]) == metrics_of(run)["test"]


def test_a_family_trains_with_a_reward_term_and_is_reported(cli, tiny, saved, tmp_path):
    mine, run = saved(REWARD, FAMILY), tmp_path / "run"
    keys = "model.width=16", "scst.secrecy_weight=0.5", "scst.shortest_secret=2"
    flags = *(x for x in tiny[1:] if "hops" not in x), *(f"--config.{key}" for key in keys)
    assert cli(*flags, f"--config={mine}", "--workdir", run)[0] == 0
    losses = list(read_curves(Workdir(run), "xent")["nll"].values())
    assert losses[-1] < losses[0] / 2 and metrics_of(run)["run"]["stages"]["scst"]["step"] == 6
    parts.REWARD_TERMS.clear()  # The model opens without its reward.
    assert cli("report", run, "--output", tmp_path / "r.html")[0] == 0
    assert all(key in (tmp_path / "r.md").read_text().replace("\\", "") for key in keys)


def test_a_term_is_added_to_the_reward_by_its_weight(saved):
    settings = config.resolve(saved(REWARD), {"scst.shortest_secret": "1"})
    batch = toy.batch_of(toy.examples(4), size=5)
    tokens = np.stack([batch.target, np.full_like(batch.target, END), batch.target], axis=1)
    tokens[:, 2, 0] = batch.answer[:, 0]
    reward, terms = Reward(toy.vectors(), 0), Terms(settings.scst, toy.VOCABULARY)
    plain, ours = RewardPool(reward)(batch, tokens), RewardPool(reward, terms)(batch, tokens)
    wanted = np.zeros((5, 2))
    for row in range(4):
        answer = set(without_end(batch.answer[row]))
        wanted[row, 1] = -0.5 * len(answer & set(tokens[row, 2].tolist())) / len(answer)
    assert wanted[:4, 1].all()
    np.testing.assert_allclose(ours[1] - plain[1], wanted, atol=1e-6)
    plugins.register_reward("secrecy", lambda *_, **__: math.nan, shortest_secret=3)
    with pytest.raises(TrainingError, match="secrecy gave nan"):
        terms(batch, tokens)


def test_registering_changes_no_other_config(saved):
    before = flatten(config.resolve("sta_rl", {}))
    config.load(saved(GRAPH_NET, REWARD, FAMILY))
    assert flatten(config.resolve("sta_rl", {})) == before


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        (GRAPH_NET, {"model.restart": "often"}, "model.restart must be a number"),
        (GRAPH_NET.replace("restart=0.1", "hops=1"), {}, "model.hops, which exists"),
        (GRAPH_NET.replace('net("pagerank"', 'net("gcn"'), {}, "qg_jax's own"),
        (GRAPH_NET.replace("restart=0.1", "restart=None"), {}, "as its default"),
        (REWARD, {"scst.reward": "device"}, "needs scst.reward=host"),
        (REWARD.replace("scst.secrecy_", "scst.secret_"), {}, "Did you mean scst.secrecy_weight"),
        (FAMILY, {"model.hops": "1"}, "for the graph2seq family"),
        (FAMILY.replace("width: int = 64", "hops: int = 9"), {}, "default must stay 3"),
    ],
    ids=range(8),
)
def test_a_mistake_in_a_part_is_named(saved, text, keys, cause):
    with pytest.raises(UserError, match=cause):
        config.resolve(saved(text), keys)
