"""A tiny BERT, ELMo and T5 with random weights, in files like the published ones."""

import functools
import json
import string
import tempfile
from pathlib import Path

import h5py
import numpy as np
from safetensors.numpy import save_file

WIDTH, INNER, LAYERS, POSITIONS = 8, 12, 3, 40
_held = []


def write_bert(folder):
    letters = [*string.ascii_lowercase, *string.digits]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    pieces += [f"##{letter}" for letter in letters] + ["rare", "name", "the", "w1"]
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    config = {
        "model_type": "bert",
        "vocab_size": len(pieces),
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "max_position_embeddings": POSITIONS,
    }
    (folder / "config.json").write_text(json.dumps(config))
    counts = {"word": len(pieces), "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in counts.items()}
    products = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    products["attention.output.dense"] = WIDTH, WIDTH
    products |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
    norms = ["embeddings"]
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in products.items():
            shapes |= {f"{layer}.{name}.weight": shape, f"{layer}.{name}.bias": shape[:1]}
    shapes |= {f"{norm}.LayerNorm.{x}": (WIDTH,) for norm in norms for x in ("gamma", "beta")}
    random = np.random.default_rng(0)
    tensors = {
        f"bert.{name}": random.normal(name.endswith("gamma"), 0.4, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_elmo(folder, width=4, units=6, filters=((1, 3), (3, 5)), embed=2):
    """Returns the config keys that name its two files."""
    lstm = {"projection_dim": width, "dim": units, "n_layers": 2, "use_skip_connections": True}
    cnn = {"embedding": {"dim": embed}, "filters": filters, "n_highway": 2, "activation": "relu"}
    options = {
        "lstm": lstm | {"cell_clip": 3, "proj_clip": 3},
        "char_cnn": cnn | {"n_characters": 262, "max_characters_per_token": 50},
    }
    (folder / "options.json").write_text(json.dumps(options))
    total = sum(count for _, count in filters)
    shapes = {
        "char_embed": (261, embed),
        "CNN_proj/W_proj": (total, width),
        "CNN_proj/b_proj": (width,),
    }
    for i, (size, count) in enumerate(filters):
        shapes |= {f"CNN/W_cnn_{i}": (1, size, embed, count), f"CNN/b_cnn_{i}": (count,)}
    for k in range(2):
        for part in ("carry", "transform"):
            shapes |= {f"CNN_high_{k}/W_{part}": (total, total), f"CNN_high_{k}/b_{part}": (total,)}
        for layer in range(2):
            cell = f"RNN_{k}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
            shapes |= {f"{cell}/W_0": (2 * width, 4 * units), f"{cell}/B": (4 * units,)}
            shapes[f"{cell}/W_P_0"] = units, width
    random = np.random.default_rng(0)
    with h5py.File(folder / "weights.hdf5", "w") as file:
        for name, shape in shapes.items():
            file[name] = random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
    return {
        "model.elmo_options": str(folder / "options.json"),
        "model.elmo_weights": str(folder / "weights.hdf5"),
    }


def write_t5(folder, is_flan=True):
    """Its tokenizer has letters, a few words, and the <hl> of a question generator."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = [*string.ascii_letters, *string.digits, *"▁.,?:*'-"]
    pieces += [f"▁{word}" for word in ("the", "rare", "name", "Answer", "Generate", "question")]
    scored = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *pieces)]
    tokenizer = Tokenizer(models.Unigram(scored, unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>", "<hl>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    size, inner = len(scored) + 1, 2 * 5
    config = {"model_type": "t5", "vocab_size": size, "d_model": WIDTH, "d_ff": INNER, "d_kv": 5}
    config |= {
        "num_heads": 2,
        "num_layers": 1,
        "num_decoder_layers": 2,
        "decoder_start_token_id": 0,
    }
    config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if is_flan else {}
    (folder / "config.json").write_text(json.dumps(config))
    shapes = dict.fromkeys(["shared", "lm_head"][: 1 + is_flan], (size, WIDTH))
    attention = dict.fromkeys("qkv", (inner, WIDTH)) | {"o": (WIDTH, inner)}
    feed = dict.fromkeys(("wi_0", "wi_1") if is_flan else ("wi",), (INNER, WIDTH))
    parts = {"SelfAttention": attention, "EncDecAttention": attention}
    parts["DenseReluDense"] = feed | {"wo": (WIDTH, INNER)}
    for side, layers in (("encoder", 1), ("decoder", 2)):
        shapes[f"{side}.final_layer_norm"] = (WIDTH,)
        shapes[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"] = 32, 2
        own = [name for name in parts if side == "decoder" or name != "EncDecAttention"]
        for n in range(layers):
            for i, name in enumerate(own):
                shapes[f"{side}.block.{n}.layer.{i}.layer_norm"] = (WIDTH,)
                shapes |= {
                    f"{side}.block.{n}.layer.{i}.{name}.{x}": y for x, y in parts[name].items()
                }
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": random.normal(name.endswith("norm"), 0.4, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    tensors["lm_head.weight" if is_flan else "shared.weight"][1] *= 2  # So that questions end.
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@functools.cache
def t5_folder(is_flan=True):
    """One for the whole process, for settings that are made before any fixture is."""
    _held.append(folder := tempfile.TemporaryDirectory())
    return write_t5(Path(folder.name), is_flan)
