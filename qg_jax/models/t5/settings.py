"""T5's own keys."""

from dataclasses import dataclass, replace

from qg_jax.data.settings import LexiconSettings
from qg_jax.errors import UserError
from qg_jax.keys import at_least, dropout, key_fields, one_of, rule
from qg_jax.models.settings import ModelSettings


@dataclass(frozen=True)
class T5Settings(ModelSettings):
    family = "t5"

    t5_name: str = rule("google/flan-t5-base", bool, "the name or folder of a T5 model")
    lora_rank: int = at_least(8, 0)
    prompt: str = one_of("starred", "highlighted")
    block_dropout: float = dropout(0.1)

    def __post_init__(self) -> None:
        for name, spec in key_fields(ModelSettings).items():
            if getattr(self, name) != spec.default:
                raise UserError(f"model.{name} is not for t5, which model.t5_name describes whole.")

    @property
    def reads_answer(self) -> bool:
        return True

    @property
    def lexicon(self) -> LexiconSettings:
        return LexiconSettings(is_pretrained=True)

    @property
    def has_network(self) -> bool:
        return True

    @property
    def is_adapter(self) -> bool:
        return self.lora_rank > 0

    def without_adapter(self) -> "T5Settings":
        return replace(self, lora_rank=0)
