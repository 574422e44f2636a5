"""A tiny BERT and ELMo with random weights, in files like the published ones."""

import json
import string

import h5py
import numpy as np
from safetensors.numpy import save_file

WIDTH, INNER, LAYERS, POSITIONS = 8, 12, 3, 40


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
