"""The `model` keys that every family has. The defaults are the Graph2Seq paper's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from qg_jax.data.settings import LexiconSettings
from qg_jax.errors import UserError
from qg_jax.keys import Values, at_least, dropout, no_key, one_of, rule
from qg_jax.parts import Part

_ELMO = (
    "https://allennlp.s3.amazonaws.com/models/elmo/2x4096_512_2048cnn_2xhighway/"
    "elmo_2x4096_512_2048cnn_2xhighway"
)


@dataclass(frozen=True)
class ModelSettings:
    """A family extends it with keys of its own, and overrides the properties that differ."""

    family: ClassVar[str]

    hidden_size: int = rule(300, lambda size: size > 0 and size % 2 == 0, "even and positive")
    word_dropout: float = dropout(0.4)
    unknown_words: str = one_of("zero", "token")
    features: bool = True
    case_size: int = at_least(3, 1)
    pos_size: int = at_least(12, 1)
    ner_size: int = at_least(8, 1)
    bert: str = one_of("none", "tuned", "frozen", "cached")
    bert_name: str = rule("bert-large-uncased", bool, "the name or folder of a BERT model")
    bert_window: int = at_least(512, 4)
    elmo: bool = False
    elmo_options: str = rule(f"{_ELMO}_options.json", bool, "a path or an address")
    elmo_weights: str = rule(f"{_ELMO}_weights.hdf5", bool, "a path or an address")
    contextual_dropout: float = dropout(0.4)
    output_words: int = at_least(0, 0)
    output_choice: str = one_of("asked", "uncopied")
    placeholders: bool = False
    plain_words: int = at_least(0, 0)
    part_keys: Values = no_key(())  # Those of the registered part that the model uses.

    @classmethod
    def registered_part(cls, values: Mapping[str, Any]) -> Part | None:
        """The part of a config file's own that these keys choose, if any."""
        return None

    def __post_init__(self) -> None:
        if self.elmo and self.bert != "none":
            raise UserError("model.bert and model.elmo fill the same slot. Choose one.")
        if self.placeholders and not self.output_words:
            raise UserError("Placeholders need model.output_words, to train their outputs.")
        if self.output_choice == "uncopied" and not (self.output_words and self.copies):
            raise UserError("model.output_choice=uncopied needs model.output_words and model.copy.")

    @property
    def reads_answer(self) -> bool:
        return False

    @property
    def embeds_answer(self) -> bool:
        """Whether BERT or ELMo reads the answer too."""
        return False

    @property
    def copies(self) -> bool:
        """Whether the model can give a word of the source that its output layer lacks."""
        return False

    @property
    def keeps_rows_apart(self) -> bool:
        """Whether all of the memory and the state, but a `Shared`, starts with the batch axis."""
        return False

    @property
    def lexicon(self) -> LexiconSettings:
        return LexiconSettings(
            self.output_words, self.placeholders, self.plain_words, output_choice=self.output_choice
        )

    @property
    def tag_sizes(self) -> tuple[int, int, int] | None:
        """The widths of the case, POS and NER embeddings, if the model has them."""
        return (self.case_size, self.pos_size, self.ner_size) if self.features else None

    @property
    def contextual(self) -> str:
        """What fills the slot for a contextual embedding: `elmo`, a mode of BERT, or `none`."""
        return "elmo" if self.elmo else self.bert

    @property
    def has_network(self) -> bool:
        return self.contextual != "none"

    @property
    def is_adapter(self) -> bool:
        """Whether all but a small part of the model is its pretrained network, unchanged."""
        return False

    def without_adapter(self) -> "ModelSettings":
        """Of the model whose pretrained weights have had the adapter added into them."""
        return self
