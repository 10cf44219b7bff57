"""Data parallelism over all devices of all processes. A single device uses the same code.

After `jax.distributed.initialize`, all processes must make the same calls with the same arguments.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# The name of the mesh's only axis, for collectives such as `jax.lax.psum`.
AXIS = "rows"

_REPLICATED = PartitionSpec()
_SHARDED_ROWS = PartitionSpec(AXIS)


def without_caller_mesh[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function that uses this module's mesh, to suspend a caller's `jax.set_mesh` while it runs."""

    @functools.wraps(function)
    def call_without_mesh(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.set_mesh(None):
            return function(*args, **kwargs)

    return call_without_mesh


def apply_row_wise[Result](function: Callable[[Any, Any], Result], shared: Any, rows: Any) -> Result:
    """Calls `function(shared, rows)`, also on a caller's mesh with explicit axes, and shards the outputs like `rows`.

    Explicit axes would require a sharding annotation on every reshape and gather, so they are switched to automatic.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty and isinstance(rows, jax.core.Tracer):
        mesh = jax.typeof(rows).sharding.mesh
    if not mesh.explicit_axes:
        return function(shared, rows)
    row_spec = PartitionSpec(*jax.typeof(rows).sharding.spec[:1])
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=row_spec)(shared, rows)


def replicate(tree: Any) -> Any:
    """Copies each array to every device."""
    return _put_on_devices(tree, _make_sharding(_REPLICATED))


def shard_rows(tree: Any) -> Any:
    """Shards each array over the devices along its first axis."""
    return _put_on_devices(tree, _make_sharding(_SHARDED_ROWS))


def constrain_sharded(array: jax.Array) -> jax.Array:
    """Like `shard_rows`, inside a traced computation."""
    return jax.lax.with_sharding_constraint(array, _make_sharding(_SHARDED_ROWS))


def constrain_replicated(tree: Any) -> Any:
    """Inside a traced computation, gathers the shards of each array so that every process can read it."""
    return jax.lax.with_sharding_constraint(tree, _make_sharding(_REPLICATED))


def map_shards(function: Callable[[Any, Any], Any], *, same_result: bool) -> Callable[[Any, Any], Any]:
    """Returns a function of `(shared, rows)` that runs `function(shared, local_shard)` on each device.

    Args:
      function: may use collectives over `AXIS`.
      same_result: whether all devices return the same value. Otherwise their results are concatenated.
    """
    return jax.shard_map(
        function,
        mesh=_make_mesh(),
        in_specs=(_REPLICATED, _SHARDED_ROWS),
        out_specs=_REPLICATED if same_result else _SHARDED_ROWS,
        check_vma=False,
    )


def to_local_device(tree: Any) -> Any:
    """Converts replicated arrays to single-device arrays on this process's default device."""
    return jax.tree.map(lambda array: jax.numpy.asarray(jax.device_get(array)), tree)


def round_up_to_device_count(count: int) -> int:
    """Returns the smallest multiple of the number of devices that is at least `count`."""
    return count + (-count) % jax.device_count()


def _make_mesh() -> Mesh:
    return Mesh(jax.devices(), (AXIS,))


def _make_sharding(spec: PartitionSpec) -> NamedSharding:
    return NamedSharding(_make_mesh(), spec)


def _put_on_devices(tree: Any, sharding: NamedSharding) -> Any:
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    # `device_put` would send every array between the processes, to check that they are equal.
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), jax.device_get(tree)
    )
