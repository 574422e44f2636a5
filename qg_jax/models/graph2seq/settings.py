"""Graph2Seq's own keys. The defaults are the paper's (appendix B)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qg_jax import parts
from qg_jax.errors import UserError
from qg_jax.keys import at_least, dropout, one_of
from qg_jax.models.settings import ModelSettings


@dataclass(frozen=True)
class Graph2SeqSettings(ModelSettings):
    family = "graph2seq"

    alignment: str = one_of("both", "word", "hidden", "none")
    graph: str = one_of("static", "dynamic", "combined")
    neighbours: int = at_least(10, 1)
    graph_net: str = "biggnn"
    hops: int = at_least(3, 1)
    rnn_dropout: float = dropout(0.3)
    answer_distance: int = at_least(0, 0)
    residual: bool = False
    decoder: str = one_of("additive", "dot")
    decoder_size: int = at_least(0, 0)

    @classmethod
    def registered_part(cls, values: Mapping[str, Any]) -> parts.Part | None:
        name = values.get("graph_net", cls.graph_net)
        names = *parts.SHIPPED_GRAPH_NETS, *parts.GRAPH_NETS
        if name not in names:
            raise UserError(
                f"model.graph_net must be one of {', '.join(names)}, not {name!r}. {parts.HINT}"
            )
        return parts.GRAPH_NETS.get(name)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.graph_net == "none" and self.graph != "static":
            raise UserError(
                f"model.graph={self.graph} needs a graph network, but model.graph_net is none."
            )
        if self.decoder == "dot" and not self.output_words:
            raise UserError("model.decoder=dot needs model.output_words, to train its outputs.")
        if self.decoder_size and self.decoder != "dot":
            raise UserError("model.decoder_size is for model.decoder=dot.")

    @property
    def reads_answer(self) -> bool:
        return self.alignment != "none"

    @property
    def embeds_answer(self) -> bool:
        return self.aligns_states  # Word-level alignment uses only the answer's word vectors.

    @property
    def copies(self) -> bool:
        return True

    @property
    def keeps_rows_apart(self) -> bool:
        return True

    @property
    def aligns_words(self) -> bool:
        return self.alignment in ("both", "word")

    @property
    def aligns_states(self) -> bool:
        return self.alignment in ("both", "hidden")

    @property
    def reads_parse(self) -> bool:
        return self.graph != "dynamic" and self.graph_net != "none"
