"""What the value `auto` of a config key becomes on the devices that are here."""

from qg_jax.keys import AUTO
from qg_jax.runtime import tuning
from qg_jax.settings import Settings, flatten, with_values


def resolved(settings: Settings) -> Settings:
    on_device = tuning.current().rewards_on_device and not settings.scst.host_terms
    fastest = {
        "dtype": "bfloat16" if tuning.has_bfloat16() else "float32",
        "scst.reward": "device" if on_device else "host",
    }
    values = flatten(settings)
    return with_values(settings, {key: x for key, x in fastest.items() if values[key] == AUTO})
