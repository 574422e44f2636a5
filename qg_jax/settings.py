"""Every config key with its default and its valid range. The defaults are the paper's."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from qg_jax.errors import UserError

PARTS = ("train", "dev", "test")
STAGES = ("xent", "scst")
STEP_LIMITS = ("xent.max_steps", "scst.max_steps")
NO_STEP_LIMIT = 1_000_000_000
_ELMO = (
    "https://allennlp.s3.amazonaws.com/models/elmo/2x4096_512_2048cnn_2xhighway/"
    "elmo_2x4096_512_2048cnn_2xhighway"
)
_KEYS_OF_FAMILY = {
    "graph2seq": (
        *("alignment", "graph", "neighbours", "graph_net", "hops", "rnn_dropout"),
        *("answer_distance", "residual", "decoder", "decoder_size"),
    ),
    "transformer": ("blocks", "heads", "feed_forward_size", "block_dropout", "copy", "subwords"),
}
_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
Group = TypeVar("Group")


def _rule(default: Any, holds: Callable[[Any], bool], wording: str) -> Any:
    return field(default=default, metadata={"holds": holds, "wording": wording})


def _at_least(default: float, low: float) -> Any:
    return _rule(default, lambda value: value >= low, f"{low} or more")


def _positive(default: float) -> Any:
    return _rule(default, lambda value: value > 0, "more than 0")


def _share(default: float) -> Any:
    return _rule(default, lambda value: 0 <= value <= 1, "from 0 to 1")


def _dropout(default: float) -> Any:
    return _rule(default, lambda value: 0 <= value < 1, "at least 0 and under 1")


def _one_of(*choices: str) -> Any:
    return _rule(choices[0], lambda value: value in choices, "one of " + ", ".join(choices))


@dataclass(frozen=True)
class DataSettings:
    split: str = _one_of("zhou", "du", "demo")
    train: str = ""
    dev: str = ""
    test: str = ""
    max_train_examples: int = _at_least(0, 0)
    max_eval_examples: int = _at_least(0, 0)
    max_source_words: int = _at_least(128, 1)
    max_question_words: int = _at_least(40, 1)
    vocab_size: int = _at_least(70_000, 1)
    general_words: int = _at_least(0, 0)
    parser: str = _rule("en_core_web_sm", bool, "the name or path of a spaCy pipeline")
    vectors: str = _rule("en_core_web_lg", bool, "a spaCy pipeline or a GloVe file")

    def cap(self, part: str) -> int | None:
        return (self.max_train_examples if part == "train" else self.max_eval_examples) or None


@dataclass(frozen=True)
class ModelSettings:
    hidden_size: int = _rule(300, lambda size: size > 0 and size % 2 == 0, "even and positive")
    case_size: int = _at_least(3, 1)
    pos_size: int = _at_least(12, 1)
    ner_size: int = _at_least(8, 1)
    hops: int = _at_least(3, 1)
    word_dropout: float = _dropout(0.4)
    rnn_dropout: float = _dropout(0.3)
    features: bool = True
    alignment: str = _one_of("both", "word", "hidden", "none")
    graph: str = _one_of("static", "dynamic", "combined")
    neighbours: int = _at_least(10, 1)
    graph_net: str = _one_of("biggnn", "forward", "backward", "gcn", "none")
    bert: str = _one_of("none", "tuned", "frozen", "cached")
    bert_name: str = _rule("bert-large-uncased", bool, "the name or folder of a BERT model")
    bert_window: int = _at_least(512, 4)
    elmo: bool = False
    elmo_options: str = _rule(f"{_ELMO}_options.json", bool, "a path or an address")
    elmo_weights: str = _rule(f"{_ELMO}_weights.hdf5", bool, "a path or an address")
    contextual_dropout: float = _dropout(0.4)
    family: str = _one_of("graph2seq", "transformer")
    blocks: int = _at_least(2, 1)
    heads: int = _at_least(2, 1)
    feed_forward_size: int = _at_least(512, 1)
    block_dropout: float = _dropout(0.1)
    copy: bool = True
    output_words: int = _at_least(0, 0)
    placeholders: bool = False
    plain_words: int = _at_least(0, 0)
    subwords: int = _at_least(0, 0)
    output_choice: str = _one_of("asked", "uncopied")
    answer_distance: int = _at_least(0, 0)
    residual: bool = False
    decoder: str = _one_of("additive", "dot")
    decoder_size: int = _at_least(0, 0)

    def __post_init__(self) -> None:
        is_transformer = self.family == "transformer"
        other = "graph2seq" if is_transformer else "transformer"
        for name in _KEYS_OF_FAMILY[other]:
            if getattr(self, name) != getattr(ModelSettings, name):
                raise UserError(f"model.{name} is for the {other} family, not for {self.family}.")
        conflicts = {
            f"model.graph={self.graph} needs a graph network, but model.graph_net is none.": (
                self.graph_net == "none" and self.graph != "static"
            ),
            "model.bert and model.elmo fill the same slot. Choose one.": (
                self.elmo and self.bert != "none"
            ),
            f"model.heads ({self.heads}) must divide model.hidden_size ({self.hidden_size}).": (
                is_transformer and self.hidden_size % self.heads
            ),
            "The Transformer and placeholders need model.output_words, to train their outputs.": (
                (is_transformer or self.placeholders) and not self.output_words
            ),
            "model.decoder=dot needs model.output_words, to train its outputs.": (
                self.decoder == "dot" and not self.output_words
            ),
            "model.decoder_size is for model.decoder=dot.": (
                self.decoder_size and self.decoder != "dot"
            ),
            "model.output_choice=uncopied needs model.output_words and model.copy.": (
                self.output_choice == "uncopied" and not (self.output_words and self.copy)
            ),
            "model.subwords does not go with placeholders, BERT or ELMo, which work on words.": (
                self.subwords and (self.placeholders or self.has_network)
            ),
        }
        for message in filter(conflicts.get, conflicts):
            raise UserError(message)

    @property
    def aligns_words(self) -> bool:
        return self.reads_answer and self.alignment != "hidden"

    @property
    def aligns_states(self) -> bool:
        return self.reads_answer and self.alignment != "word"

    @property
    def reads_answer(self) -> bool:
        return self.family == "graph2seq" and self.alignment != "none"

    @property
    def has_network(self) -> bool:
        return self.elmo or self.bert != "none"

    @property
    def reads_parse(self) -> bool:
        return self.family == "graph2seq" and self.graph != "dynamic" and self.graph_net != "none"


@dataclass(frozen=True)
class StageSettings:
    max_steps: int = _at_least(NO_STEP_LIMIT, 1)
    learning_rate: float = _positive(1e-3)
    bert_learning_rate: float = _positive(2e-5)
    clip_norm: float = _positive(10.0)
    eval_every: int = _at_least(0, 0)
    halve_after: int = _at_least(3, 1)
    stop_after: int = _at_least(10, 1)
    warmup_steps: int = _at_least(0, 0)
    decay_share: float = _share(0.0)
    weight_decay: float = _at_least(0.0, 0)

    def warmth(self, step: int) -> float:
        """The share of the learning rate that a step takes."""
        left = (self.max_steps - step) / max(self.decay_share * self.max_steps, 1)
        return min(1.0, (step + 1) / max(self.warmup_steps, 1)) * min(1.0, left)


@dataclass(frozen=True)
class XentSettings(StageSettings):
    coverage_weight: float = _at_least(0.4, 0)
    forcing: float = _share(0.75)
    forcing_decay: float = _share(0.9999)


@dataclass(frozen=True)
class ScstSettings(StageSettings):
    max_steps: int = _at_least(0, 0)
    learning_rate: float = _positive(1e-5)
    bert_learning_rate: float = _positive(1e-6)
    samples: int = _at_least(1, 1)
    wmd_weight: float = _at_least(0.1, 0)
    rl_weight: float = _share(0.99)
    reward: str = _one_of("host", "device")
    baseline: str = _one_of("greedy", "samples")

    def __post_init__(self) -> None:
        if self.baseline == "samples" and self.samples < 2:
            raise UserError("scst.baseline=samples needs scst.samples of 2 or more.")


@dataclass(frozen=True)
class DecodeSettings:
    beam_size: int = _at_least(5, 1)
    min_words: int = _at_least(4, 0)
    max_words: int = _at_least(40, 1)
    length_power: float = _rule(1.0, lambda power: 0 <= power <= 4, "from 0 to 4")
    avoid_loops: bool = False


@dataclass(frozen=True)
class Settings:
    seed: int = _rule(0, lambda seed: 0 <= seed < 2**31, "from 0 to 2147483647")
    batch_size: int = _at_least(0, 0)
    accumulation_steps: int = _at_least(1, 1)
    dtype: str = _one_of("float32", "bfloat16")
    buckets: int = _at_least(8, 1)
    checkpoint_minutes: float = _positive(5.0)
    protocol: str = _one_of("per_example", "grouped")
    init_from: str = ""
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    xent: XentSettings = field(default_factory=XentSettings)
    scst: ScstSettings = field(default_factory=ScstSettings)
    decode: DecodeSettings = field(default_factory=DecodeSettings)

    def __post_init__(self) -> None:
        if self.decode.min_words > self.decode.max_words:
            raise UserError(
                f"decode.min_words ({self.decode.min_words}) is more than "
                f"decode.max_words ({self.decode.max_words})."
            )
        if self.data.general_words and self.model.subwords:
            raise UserError("data.general_words does not go with model.subwords, which spells all.")
        for name in STAGES:
            if getattr(self, name).decay_share and getattr(self, name).max_steps >= NO_STEP_LIMIT:
                raise UserError(f"{name}.decay_share is a share of {name}.max_steps, so set that.")
        if self.accumulation_steps > self.rows_per_batch:
            raise UserError(
                f"accumulation_steps ({self.accumulation_steps}) is more than the batch's "
                f"{self.rows_per_batch} examples. It splits the batch; raise batch_size."
            )

    def buckets_of(self, stage: str) -> int:
        """SCST compiles twice as long for a shape, and loses less to padding."""
        return self.buckets if stage == "xent" else max(1, 3 * self.buckets // 4)

    @property
    def rows_per_search(self) -> int:
        """Search takes as many examples at once as training does."""
        return -(-self.rows_per_batch // self.accumulation_steps)

    @property
    def rows_per_batch(self) -> int:
        """The global batch size. `batch_size=0` stands for the paper's on the chosen split."""
        return self.batch_size or (60 if self.data.split == "du" else 50)


def from_dict(group: type[Group], values: Any, prefix: str = "") -> Group:
    """Builds validated settings from nested plain values. Absent keys take their defaults."""
    if not isinstance(values, Mapping):
        raise UserError(f"{prefix.rstrip('.')} must be a group of keys, not {values!r}.")
    specs = {spec.name: spec for spec in dataclasses.fields(group)}  # type: ignore[arg-type]
    checked = {}
    for name, value in values.items():
        if name not in specs:
            raise unknown_key(prefix + name, flatten(Settings()))
        checked[name] = _checked(specs[name], value, prefix + name)
    return group(**checked)


def _checked(spec: dataclasses.Field, value: Any, key: str) -> Any:
    kind: Any = spec.type
    if dataclasses.is_dataclass(kind):
        return from_dict(kind, value, key + ".")  # type: ignore[arg-type]
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise UserError(f"{key} must be {_KINDS[kind]}, not {value!r}.")
    if spec.metadata and not spec.metadata["holds"](value):
        raise UserError(f"{key} must be {spec.metadata['wording']}, not {value!r}.")
    return value


def flatten(group: Any, prefix: str = "") -> dict[str, Any]:
    """The values of a settings object, by dotted key."""
    flat = {}
    for name, value in vars(group).items():
        if dataclasses.is_dataclass(value):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat


def differences(new: Any, old: Any) -> dict[str, tuple[Any, Any]]:
    """The (new, old) values of each key on which two settings objects disagree."""
    before = flatten(old)
    return {key: (now, before[key]) for key, now in flatten(new).items() if now != before[key]}


def unknown_key(key: str, known: Iterable[str]) -> UserError:
    known = list(known)
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    close = same_name or difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"The keys: {', '.join(known)}."
    return UserError(f"There is no config key {key}. {hint}")
