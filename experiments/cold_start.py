"""Makes a timed call include its compilation, whatever this process or an earlier one has compiled."""

import contextlib
from collections.abc import Iterator

import jax
from jax.experimental.compilation_cache import compilation_cache


@contextlib.contextmanager
def bypass_compilation_caches() -> Iterator[None]:
    """Clears JAX's in-memory caches, and disables the persistent compilation cache inside the context."""
    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.clear_caches()
    _set_persistent_cache_enabled(False)
    try:
        yield
    finally:
        _set_persistent_cache_enabled(was_enabled)


def _set_persistent_cache_enabled(enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", enabled)
    compilation_cache.reset_cache()  # JAX reads the setting only at the first compilation after a reset.
