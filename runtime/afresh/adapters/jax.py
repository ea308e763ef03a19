"""JAX. Its first operation starts threads, so none of its arrays can be in the host."""

import contextlib
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax._src import config, core, dtypes
from jax._src import mesh as meshes
from jax._src.lax import lax
from jax.sharding import Mesh, NamedSharding

from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Droppable, Homecoming, Pickled, as_numpy, by_attributes
from afresh.plugins.waiting import Recipe, Waiting

_homecoming = Homecoming("JAX", "Those that did not are NumPy arrays.")


def _placement(array: Any) -> tuple[Any, ...]:
    """The platform, the devices' ids, and how a mesh of them splits the array, if one does."""
    sharding = array.sharding
    first = min(sharding.device_set, key=lambda device: device.id)
    if isinstance(sharding, NamedSharding):
        mesh: Any = sharding.mesh
        axes = mesh.devices.shape, mesh.axis_names, mesh.axis_types
        return first.platform, [device.id for device in mesh.devices.flat], (*axes, sharding.spec)
    return first.platform, [first.id], None


def _upload(values: Any, placement: tuple[Any, ...], committed: bool, weak: bool) -> Any:
    platform, ids, split = placement
    devices = {device.id: device for device in jax.devices(platform)}
    target = devices[ids[0]]
    if split:
        shape, names, types, spec = split
        grid = np.array([devices[number] for number in ids]).reshape(shape)
        target = NamedSharding(Mesh(grid, names, axis_types=types), spec)
    is_placed = committed or split
    # The array's own width counts, not the setting of the moment.
    is_wide = values.dtype.name in ("float64", "int64", "uint64", "complex128")
    with config.enable_x64(is_wide), jax.default_device(None if is_placed else target):
        array = jax.device_put(values, target if is_placed else None)
        if weak:
            array = lax._convert_element_type(array, array.dtype, weak_type=True)
        return array.block_until_ready()


def _array(values: Any, placement: tuple[Any, ...], *options: bool) -> Any:
    device = f"{placement[0]}:{placement[1][0]}"
    return _homecoming.attempt(device, lambda: _upload(values, placement, *options), lambda: values)


def _waiting_array(values: Any, placement: tuple[Any, ...], *options: bool) -> Any:
    """It goes to the default device if its own is no longer to be seen."""
    platform, ids, _ = placement
    with jax.ensure_compile_time_eval():
        present = []
        with contextlib.suppress(RuntimeError):
            present = jax.devices(platform)
        if not {device.id for device in present}.issuperset(ids):
            placement = jax.default_backend(), [jax.devices()[0].id], None
        return _upload(values, placement, *options)


def _key(data: Any, implementation: Any) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.random.wrap_key_data(data, impl=implementation)


def _key_on_the_cpu(data: Any, implementation: Any) -> Any:
    with contextlib.ExitStack() as stack:
        # On a GPU, the first array would reserve most of the memory that trials are to have.
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            stack.enter_context(jax.default_device(jax.devices("cpu")[0]))
        return _key(data, implementation)


def _reduce_array(obj: Any, carry: Carry) -> Reduced:
    is_key = jax.dtypes.issubdtype(obj.dtype, jax.dtypes.prng_key)
    array = obj._base_array if is_key else obj
    if array.is_deleted():
        carry.release("a JAX array that was deleted or donated")
    is_kept, placement = carry.keeps(obj), _placement(array)
    on_device = placement[0] != "cpu"
    if not is_kept:
        carry.move(array.nbytes, on_device=on_device, to=waiting.MOVED_TO)
    reduced = as_numpy(obj, array, carry)
    arguments = Pickled(reduced), placement, array.committed, array.weak_type
    if is_kept:
        reduced = _array, arguments
    elif carry.may_wait:
        recipe = Recipe(type(array), _waiting_array, arguments, True, on_device)
        if is_key:
            parts = Pickled(waiting.later(recipe)), jax.random.key_impl(obj)
            recipe = Recipe(type(obj), _key, parts, True, on_device)
        return waiting.later(recipe)
    if not is_key:
        return reduced
    carry.load_last()
    return _key_on_the_cpu, (Pickled(reduced), jax.random.key_impl(obj))


def _fill_jitted(jitted: Any, state: tuple[Any, list[tuple[str, Any]]]) -> None:
    jitted.__setstate__(state[0])
    vars(jitted).update(state[1])


def _reduce_jitted(jitted: Any) -> Reduced:
    """Its own pickling drops its name, and what lower() and clear_cache() use."""
    make, arguments, state, *_ = jitted.__reduce_ex__(2)
    return make, arguments, (state, Droppable([*vars(jitted).items()])), None, None, _fill_jitted


def _options() -> dict[str, Any]:
    options = dict(jax.config.values)
    device = options.get("jax_default_device")
    if isinstance(device, jax.Device) and device.id == 0:  # a name starts no runtime
        options["jax_default_device"] = device.platform
    return options


def _hold_devices(options: dict[str, Any]) -> list[str]:
    """The settings that cannot be made again without starting JAX."""
    mesh = getattr(meshes, "get_concrete_mesh", lambda: None)()
    has_device = isinstance(options.get("jax_default_device"), jax.Device)
    return ["jax.set_mesh"] * bool(mesh and not mesh.empty) + ["jax_default_device"] * has_device


class Jax(Adapter):
    module = "jax"

    def __init__(self) -> None:
        self._lost: list[str] = []

    def handles(self, cls: type) -> bool:
        is_native = cls.__name__ in ("ArrayImpl", "PRNGKeyArray", "PjitFunction")
        return is_native or issubclass(cls, (jax.core.Tracer, jax.custom_vjp))

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, jax.custom_vjp):  # it pickles, but its __new__ refuses to load
            return by_attributes(obj, vars(obj))
        if type(obj).__name__ == "PjitFunction":
            return _reduce_jitted(obj)
        if isinstance(obj, jax.core.Tracer):
            carry.release("a JAX tracer")
        return _reduce_array(obj, carry)

    def stamp(self, obj: Any) -> tuple[int, Hashable] | None:
        return (obj.nbytes, obj.is_deleted()) if isinstance(obj, jax.Array) else None

    def save_settings(self) -> Any:
        simple = (bool, int, float, str, type(None))
        return _hold_devices(options := _options()), {
            name: value
            for name, value in options.items()
            if isinstance(value, simple) or hasattr(type(value), "__members__")
        }

    def restore_settings(self, settings: Any) -> None:
        self._lost, options = settings
        present = jax.config.values
        for name, value in options.items():
            if name in present and present[name] != value:
                jax.config.update(name, value)

    def finish(self) -> list[str]:
        lost, self._lost = self._lost, []
        problems = [f"The choice of devices by {way} was lost: make it again." for way in lost]
        return problems + _homecoming.problems()


def _admit_stand_ins() -> None:
    """A script has no hook between statements, so one may reach a jitted function as it is."""
    core.pytype_aval_mappings[Waiting] = lambda obj: core.shaped_abstractify(waiting.woken(obj))
    dtypes.canonicalize_value_handlers[Waiting] = lambda obj: dtypes.canonicalize_value(
        waiting.woken(obj)
    )


with contextlib.suppress(AttributeError):  # an older JAX, which asks for __jax_array__ instead
    _admit_stand_ins()
ADAPTER = Jax()
