"""A tiny BERT with random weights, in the files and under the names of the published ones."""

import json
import string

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
