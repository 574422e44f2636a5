"""T5 (Raffel et al. 2020): a pretrained encoder and decoder, tuned in full or by LoRA."""

from qg_jax.models.family import Family
from qg_jax.models.t5.settings import T5Settings

FAMILY = Family(
    settings=T5Settings,
    model=f"{__name__}.model:T5",
    codec=f"{__name__}.codec:T5Codec",
    config="t5",
    checkpoint=f"{__name__}.loading",
)
