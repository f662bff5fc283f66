"""The one place that touches JAX's private names, and those that have moved."""

from typing import Any

import jax
import jax.experimental

# It left `experimental` in JAX 0.8.
enable_x64 = (vars(jax.experimental) | vars(jax))["enable_x64"]


def is_for_export(lowering_context: Any) -> bool:
    """Whether the program may run in another process, as under `jax.export` and `jax2tf`."""
    return bool(lowering_context.module_context.lowering_parameters.for_export)
