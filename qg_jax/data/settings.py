"""The `data` keys, and the choices that a model makes about its vocabulary."""

from dataclasses import dataclass
from typing import NamedTuple

from qg_jax.keys import at_least, one_of, rule

PARTS = ("train", "dev", "test")


@dataclass(frozen=True)
class DataSettings:
    split: str = one_of("zhou", "du", "demo", "templates")
    train: str = ""
    dev: str = ""
    test: str = ""
    columns: str = ""
    max_train_examples: int = at_least(0, 0)
    max_eval_examples: int = at_least(0, 0)
    context: int = at_least(0, 0)
    max_source_words: int = at_least(128, 1)
    max_question_words: int = at_least(40, 1)
    vocab_size: int = at_least(70_000, 1)
    general_words: int = at_least(0, 0)
    parser: str = rule("en_core_web_sm", bool, "the name or path of a spaCy pipeline")
    vectors: str = rule("en_core_web_lg", bool, "a spaCy pipeline or a GloVe file")

    def cap(self, part: str) -> int | None:
        return (self.max_train_examples if part == "train" else self.max_eval_examples) or None


class LexiconSettings(NamedTuple):
    """The `model` keys of the same names. The defaults tie the output layer to the word table."""

    output_words: int = 0
    placeholders: bool = False
    plain_words: int = 0
    subwords: int = 0
    output_choice: str = "asked"
    is_pretrained: bool = False  # The model brings its own, so none is chosen from the data.
