"""Loads a Hugging Face T5, with its ids moved to where ours are.

T5's id 0 both pads and starts a question, and ours are two. So its id i is our i + 1, which makes
its end and unknown tokens ours.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qg_jax.data.vectors import WordVectors
from qg_jax.errors import UserError
from qg_jax.models import hub
from qg_jax.models.contextual.network import Network
from qg_jax.models.t5.settings import T5Settings
from qg_jax.numerics import padded
from qg_jax.runtime.files import read_json
from qg_jax.text.prompts import HIGHLIGHT
from qg_jax.text.vocab import FIRST_WORD, PRETRAINED_PIECES, UNKNOWN, Vocabulary

KEY = "t5_name"
_ACTIVATIONS = {"relu": "relu", "gated-gelu": "gelu"}
_CONTROLS = ["<pad>", "</s>", "<unk>"]


def load(settings: T5Settings) -> Network:
    folder = hub.fetch(settings.t5_name, f"model.{KEY}")
    config = hub.config(folder, "T5Config")
    if config.feed_forward_proj not in _ACTIVATIONS:
        raise UserError(f"{settings.t5_name} is not a T5 with a ReLU or a gated GELU.")
    if not (folder / "tokenizer.json").is_file():
        raise UserError(
            f"{folder} has no tokenizer.json. transformers' save_pretrained writes one."
        )
    tokenizer = json.dumps(read_json(folder / "tokenizer.json"))
    pieces = _pieces(tokenizer)
    if pieces[:3] != _CONTROLS:
        raise UserError(f"{folder}: its tokenizer does not begin with {', '.join(_CONTROLS)}.")
    if settings.prompt == "highlighted" and HIGHLIGHT not in pieces:
        raise UserError(
            f"{settings.t5_name} has no {HIGHLIGHT} token, so it was not trained to ask about a "
            "marked answer. To train it, give --config=t5 --config.model.t5_name=NAME."
        )
    description = {
        "heads": config.num_heads,
        "layers": [config.num_layers, config.num_decoder_layers],
        "activation": _ACTIVATIONS[config.feed_forward_proj],
        "epsilon": config.layer_norm_epsilon,
        "max_distance": config.relative_attention_max_distance,
        "scales_output": config.scale_decoder_outputs,
        "tokenizer": tokenizer,
    }
    try:
        return Network(description, _weights(hub.tensors(folder), description, len(pieces)))
    except KeyError as error:
        raise UserError(f"{folder} lacks {error.args[0]}.") from error
    except IndexError as error:
        raise UserError(f"{folder}: its tokenizer does not belong to its weights.") from error


def locate(settings: T5Settings) -> Path | None:
    return hub.locate(settings.t5_name, f"model.{KEY}")


def lexicon(network: Network) -> tuple[Vocabulary, WordVectors]:
    """Its pieces, and their embeddings for the reward's word mover's distance."""
    words = tuple(_pieces(network.description["tokenizer"])[len(_CONTROLS) :])
    vocabulary = Vocabulary(words, (), (), outputs=len(words), subwords=PRETRAINED_PIECES)
    table = network.weights["pieces"][: vocabulary.size]
    return vocabulary, WordVectors(table, np.arange(len(table)) >= FIRST_WORD)


def _pieces(tokenizer: str) -> list[str]:
    ids = hub.tokenizer(tokenizer).get_vocab()
    return sorted(ids, key=ids.__getitem__)


def _weights(
    tensors: dict[str, np.ndarray], description: Mapping[str, Any], pieces: int
) -> dict[str, np.ndarray]:
    """Kernels are (outputs, inputs), and those that read the same input are joined."""
    # Spare rows repeat a real one, so that none can stand far above all the logits.
    rows = np.array([0, *range(pieces), *(padded(pieces + 1) - pieces - 1) * [UNKNOWN - 1]])
    shared = tensors.pop("shared.weight", None)
    shared = tensors["encoder.embed_tokens.weight"] if shared is None else shared
    weights = {"pieces": shared[rows]}
    if not np.array_equal(output := tensors.pop("lm_head.weight", shared), shared):
        weights["output_kernel"] = output[rows]

    def joined(prefix: str, *parts: str) -> np.ndarray:
        return np.concatenate([tensors.pop(f"{prefix}.{x}.weight") for x in parts])

    widen = ("wi_0", "wi_1") if description["activation"] == "gelu" else ("wi",)
    for side, layers in zip(("encoder", "decoder"), description["layers"], strict=True):
        bias = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        weights[f"{side}_position_bias"] = tensors[bias]
        weights[f"{side}_scale"] = tensors[f"{side}.final_layer_norm.weight"]
        steps = ("self", "feed") if side == "encoder" else ("self", "cross", "feed")
        for n in range(layers):
            at = {step: f"{side}.block.{n}.layer.{i}" for i, step in enumerate(steps)}
            block = {f"{x}_scale": tensors[f"{at[x]}.layer_norm.weight"] for x in steps}
            block["self_kernel"] = joined(f"{at['self']}.SelfAttention", *"qkv")
            block["self_merge_kernel"] = joined(f"{at['self']}.SelfAttention", "o")
            if side == "decoder":
                block["query_kernel"] = joined(f"{at['cross']}.EncDecAttention", "q")
                block["cross_kernel"] = joined(f"{at['cross']}.EncDecAttention", *"kv")
                block["cross_merge_kernel"] = joined(f"{at['cross']}.EncDecAttention", "o")
            block["widen_kernel"] = joined(f"{at['feed']}.DenseReluDense", *widen)
            block["narrow_kernel"] = joined(f"{at['feed']}.DenseReluDense", "wo")
            weights |= {f"{side}{n}_{x}": w for x, w in block.items()}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}
