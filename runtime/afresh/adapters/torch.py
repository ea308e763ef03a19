"""PyTorch. A tensor is a view of a storage, and a CPU storage is host memory like any other.

Kept tensors are rebuilt on the CPU, and go back to their devices together or not at all.
"""

import contextlib
import functools
import sys
from collections.abc import Hashable
from typing import Any

import torch

from afresh import _native
from afresh.adapters import (
    switches,
    torch_compiler,
    torch_cuda,
    torch_graphs,
    torch_settings,
    torch_workers,
)
from afresh.adapters.buffers import lent_bytes
from afresh.adapters.torch_cuda import set_state, state_bytes
from afresh.pickling.walker import Released
from afresh.plugins import waiting
from afresh.plugins.api import Adapter, Carry, Contents, Reduced
from afresh.plugins.transfer import Homecoming, by_attributes, same
from afresh.process.link import pack_spans

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_SCALER = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
_BATCHES = torch.utils.data.dataloader._BaseDataLoaderIter
_HANDLED = (
    *(torch.Tensor, torch.UntypedStorage, torch.TypedStorage, torch.Generator),
    *(torch.nn.Module, torch.optim.Optimizer, torch.utils.data.DataLoader, _BATCHES, _SCALER),
    torch.autograd.profiler.profile,
)

_homecoming = Homecoming("PyTorch", "They are whole, on the CPU.")
_away: list[tuple[torch.Tensor, str]] = []  # kept tensors, and the devices that they belong on


def _on_device(obj: Any) -> bool:
    return obj is not None and obj.device.type not in ("cpu", "meta")


def _allocate(size: int) -> tuple[Any, int]:
    storage = torch.UntypedStorage(size, device="cpu")
    return storage, storage.data_ptr()


def _borrow(buffer: Any) -> Any:
    return torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()


def _share(storage: Any, _: object) -> None:
    storage.share_memory_()


def _typed(storage: Any, dtype: torch.dtype) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _reduce_storage(storage: Any, carry: Carry) -> Reduced:
    if _on_device(storage):
        if not carry.keeps(storage):
            carry.release("a PyTorch storage on a device")
        return same, (storage.cpu(),)
    address, size = storage.data_ptr(), storage.nbytes()
    if storage.is_shared():
        carry.load_last()  # the host would see every later write
        if path := getattr(storage, "filename", None):
            return torch.UntypedStorage.from_file, (path, True, size)
        return *carry.memory(storage, address, size, _allocate, size), True, None, None, _share
    borrowed = not storage.resizable()
    if borrowed and size and (lender := lent_bytes(address, size, carry)):
        return _borrow, (lender,)
    return carry.memory(storage, address, size, _allocate, size, borrowed=borrowed)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return str(tensor.dtype).removeprefix("torch."), place, tensor.is_conj(), tensor.is_neg()


def _view(storage: Any, layout: tuple[Any, ...]) -> torch.Tensor:
    dtype, place, is_conjugate, is_negative = layout
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device)
    tensor.set_(storage, *place)
    torch._C._set_conj(tensor, is_conjugate)
    torch._C._set_neg(tensor, is_negative)
    return tensor


def _mode(is_inference: bool) -> Any:
    """In which new tensors are of that kind."""
    is_so = torch.is_inference_mode_enabled() == is_inference
    return contextlib.nullcontext() if is_so else torch.inference_mode(is_inference)


def _tensor(
    cls: type,
    data: Any,
    layout: Any,
    requires_grad: bool,
    device: str | None,
    is_inference: bool = False,
) -> Any:
    """`data` is a storage if there is a `layout`, and otherwise a tensor."""
    with _mode(is_inference):
        plain = _view(data, layout) if layout else data
        if plain.is_inference() != is_inference:
            plain = plain.clone()
        tensor = torch.Tensor._make_subclass(cls, plain, requires_grad)
    if device:
        _away.append((tensor, device))
    return tensor


def _with_lost_graph(values: torch.Tensor) -> Any:
    with _mode(False):
        return torch_graphs.with_lost_graph(values)


def _part_of(base: torch.Tensor, place: tuple[Any, ...]) -> torch.Tensor:
    offset, shape, strides = place
    with _mode(False), torch.enable_grad():
        return base.as_strided(shape, strides, offset)


def _computed_tensor(*arguments: Any) -> Any:
    return _with_lost_graph(_tensor(*arguments))


def _set_gradient(tensor: torch.Tensor, gradient: torch.Tensor) -> None:
    """Replacing `data` leaves a gradient of the old shape and type, which PyTorch would refuse."""
    wanted = getattr(tensor, "grad_dtype", tensor.dtype) or gradient.dtype
    if (gradient.shape, gradient.dtype) == (tensor.shape, wanted):
        tensor.grad = gradient
        return
    data = tensor.data
    tensor.data = data.new_empty((), dtype=gradient.dtype).expand(gradient.shape)
    tensor.grad, tensor.data = gradient, data


def _fill_tensor(tensor: torch.Tensor, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    vars(tensor).update(state[0])
    for name, value in state[1].items():
        if name == "grad":
            _set_gradient(tensor, value)
        elif name == "retains_grad":
            tensor.retain_grad()
        else:
            setattr(tensor, name, value)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)


def _is_plain_view(tensor: torch.Tensor) -> bool:
    """Of a tensor with no gradient as yet. Writing to either may give both a graph."""
    base = tensor._base
    if base is None or base.requires_grad or tensor.requires_grad or not _is_dense(base):
        return False
    kinds = [(t.dtype, t.is_conj(), t.is_neg(), t.untyped_storage()._cdata) for t in (tensor, base)]
    is_plain = type(tensor) is torch.Tensor and type(base) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and kinds[0] == kinds[1] and not _on_device(base)


def _autograd_fields(tensor: torch.Tensor) -> dict[str, Any]:
    names = ("grad", *_HOOKS) if tensor.is_leaf else ("grad",) * tensor.retains_grad
    fields = {name: value for name in names if (value := getattr(tensor, name, None)) is not None}
    if tensor.is_leaf and getattr(tensor, "grad_dtype", tensor.dtype) != tensor.dtype:
        fields = {"grad_dtype": tensor.grad_dtype} | fields
    return {"retains_grad": True} | fields if tensor.retains_grad else fields


def _reduce_tensor(tensor: torch.Tensor, carry: Carry) -> Reduced | None:
    cls, device = type(tensor), None
    is_wrapper = cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper and _on_device(tensor):
        carry.release(f"a {cls.__name__} on a device")
    if is_wrapper or tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return None if tensor.is_leaf else (_with_lost_graph, (tensor.detach(),))
    data: Any = None
    if not _on_device(tensor):
        if not tensor.is_leaf:
            with contextlib.suppress(Released):  # after a crash too, its values can be read
                carry.move(0, on_device=False, to="tensors without their autograd graph")
        if not _is_dense(tensor):
            if cls is torch.Tensor and not (tensor.requires_grad or tensor.is_inference()):
                return None
            with _mode(False):
                data = tensor.detach().clone() if tensor.is_inference() else tensor.detach()
    elif carry.keeps(tensor):
        device = str(tensor.device)
        data = None if _is_dense(tensor) else tensor.detach().cpu()
    else:
        carry.move(tensor.numel() * tensor.element_size(), on_device=True, to="CPU tensors")
        data = tensor.detach().cpu()
    source: Any = (tensor.untyped_storage(), _layout(tensor)) if data is None else (data, None)
    if data is None:
        carry.vouch(source[0], tensor)
    fields = _autograd_fields(tensor)
    state = (dict(vars(tensor)), fields) if fields or vars(tensor) else None
    if data is None and _is_plain_view(tensor):
        carry.vouch(tensor._base, tensor)
        _dtype, place, *_ = source[1]
        return _part_of, (tensor._base, place), state, None, None, _fill_tensor
    arguments = cls, *source, tensor.is_leaf and tensor.requires_grad, device, tensor.is_inference()
    make = _tensor if tensor.is_leaf else _computed_tensor
    return make, arguments, state, None, None, _fill_tensor


def _upload(away: list[tuple[torch.Tensor, str]]) -> None:
    storages: dict[int, Any] = {}
    uploaded = []
    for tensor, device in away:
        if not _is_dense(tensor):
            with _mode(tensor.is_inference()):
                uploaded.append(tensor.detach().to(device))
            continue
        storage = tensor.untyped_storage()
        if storage._cdata not in storages:
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            storages[storage._cdata] = whole.to(device).untyped_storage()
        with _mode(tensor.is_inference()):
            uploaded.append(_view(storages[storage._cdata], _layout(tensor)))
    for (tensor, _), data in zip(away, uploaded, strict=True):
        tensor.data = data  # as Module.to() does, so that every reference to it still holds


def _fill_optimizer(optimizer: Any, attributes: dict[str, Any]) -> None:
    vars(optimizer).update(attributes)
    optimizer._patch_step_function()


def _require_kept(holder: object, tensors: Any, what: str, carry: Carry) -> None:
    if any(map(_on_device, tensors)) and not carry.keeps(holder):
        carry.release(f"a PyTorch {what} on a device")


def _storage_contents(storage: Any) -> Contents:
    if storage.device.type != "cpu" or getattr(storage, "filename", None):
        return Contents()
    span = storage.data_ptr(), storage.nbytes()
    if storage.is_shared():  # a trial has a copy, but Linux cannot say who wrote to such pages
        return Contents(state=[_native.hash_spans(pack_spans([span]))])
    return Contents(memory=span)


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _module_contents(module: torch.nn.Module) -> Contents:
    """Neither eval() nor a move to a device counts. Versions show the training that follows one."""
    weights = [p for p in module._parameters.values() if p is not None]
    children = list(module._modules.values())
    public = [value for name, value in vars(module).items() if not name.startswith("_")]
    return Contents(
        parts=[*weights, *module._buffers.values(), *children, *public],
        state=[*(_version(weight) for weight in weights), *children],
    )


def _generator(device: torch.device, state: bytes) -> torch.Generator:
    generator = torch.Generator(device)
    set_state(generator, state)
    return generator


def _kept_generator(device: torch.device, state: bytes, seed: int) -> Any:
    make = functools.partial(_generator, device, state)
    return _homecoming.attempt(device, make, lambda: torch.Generator().manual_seed(seed))


def _waiting_generator(device: torch.device, state: bytes, seed: int) -> torch.Generator:
    """There may be fewer cards than before, or none, as in %%cpu."""
    if not (count := torch.cuda.device_count()):
        return torch.Generator().manual_seed(seed)
    return _generator(device if (device.index or 0) < count else torch.device("cuda"), state)


def _reduce_generator(generator: torch.Generator, carry: Carry) -> Reduced:
    if not _on_device(generator):
        return _generator, (generator.device, state_bytes(generator))
    if not (is_kept := carry.keeps(generator)):
        if generator.device.type != "cuda":
            carry.release("a PyTorch generator on a device")
        carry.move(0, on_device=True, to=waiting.MOVED_TO)
    arguments = generator.device, state_bytes(generator), generator.initial_seed()
    if is_kept:
        return _kept_generator, arguments
    return waiting.later(waiting.Recipe(torch.Generator, _waiting_generator, arguments))


def _reduce_scaler(scaler: Any, carry: Carry) -> Reduced | None:
    """Its own pickling reads the scale as a number, and refuses in the middle of a step."""
    scale = getattr(scaler, "_scale", None)
    if not _on_device(scale) or carry.keeps(scale):
        return by_attributes(scaler, vars(scaler))
    carry.move(0, on_device=True, to="host memory")
    return None


def _is_recording(profiler: Any) -> bool:
    """Its events are in native memory until it stops, so it would go on with none."""
    return bool(getattr(profiler, "entered", False)) and profiler.kineto_results is None


def _default_device() -> Any:
    # torch.get_default_device() makes a tensor there.
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def _flushes_denormals() -> bool:
    """PyTorch cannot say, but it is the processor's setting, so Python's numbers show it too."""
    return sys.float_info.min / 2 == 0


def _autocast() -> dict[str, tuple[bool, torch.dtype]]:
    devices = ("cpu", "cuda") if hasattr(torch, "get_autocast_dtype") else ()  # from 2.4
    return {on: (torch.is_autocast_enabled(on), torch.get_autocast_dtype(on)) for on in devices}


class PyTorch(Adapter):
    module = "torch"

    def __init__(self) -> None:
        self._late: dict[str, Any] | None = None
        self._modes: list[Any] = []  # each lasts only while it is held

    def handles(self, cls: type) -> bool:
        return issubclass(cls, _HANDLED) and not hasattr(cls, "_obj_type")  # that is Keras's

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if isinstance(obj, torch.Tensor):
            with torch._C.DisableTorchFunctionSubclass():  # which may wrap every answer
                return _reduce_tensor(obj, carry)
        if isinstance(obj, torch.UntypedStorage):
            return _reduce_storage(obj, carry)
        if isinstance(obj, torch.TypedStorage):
            carry.vouch(obj._untyped_storage, obj)
            return _typed, (obj._untyped_storage, obj.dtype)
        if isinstance(obj, torch.nn.Module):
            _require_kept(obj, (*obj._parameters.values(), *obj._buffers.values()), "model", carry)
            if torch.nn.utils.parametrize.is_parametrized(obj):  # it refuses to be pickled
                return by_attributes(obj, vars(obj))
        elif isinstance(obj, torch.optim.Optimizer) and "param_groups" in vars(obj):
            parameters = (p for group in obj.param_groups for p in group["params"])
            _require_kept(obj, parameters, "optimizer", carry)
            # Its own pickling leaves out hooks, a scheduler's marks and a subclass's attributes.
            return by_attributes(obj, dict(vars(obj)), _fill_optimizer)
        elif isinstance(obj, torch.utils.data.DataLoader):
            return by_attributes(obj, torch_workers.attributes_of(obj, carry))
        elif isinstance(obj, _BATCHES) and vars(obj).get("_num_workers") == 0:
            return by_attributes(obj, vars(obj))  # its __getstate__ refuses
        elif isinstance(obj, torch.Generator):
            return _reduce_generator(obj, carry)
        elif isinstance(obj, _SCALER):
            return _reduce_scaler(obj, carry)
        elif isinstance(obj, torch.autograd.profiler.profile) and _is_recording(obj):
            carry.release("a PyTorch profiler that was running")
        return None

    def stamp(self, obj: Any) -> tuple[int, Hashable] | None:
        if not isinstance(obj, torch.Tensor) or not _on_device(obj) or obj.requires_grad:
            return None
        if obj.is_inference():  # it does not count writes
            return None
        return obj.untyped_storage().nbytes(), (obj._version, obj.data_ptr())

    def contents(self, obj: Any) -> Contents | None:
        if issubclass(type(obj), torch.Tensor):
            return Contents(parts=[obj.untyped_storage()] if _is_dense(obj) else [])
        if issubclass(type(obj), torch.UntypedStorage):
            return _storage_contents(obj)
        return _module_contents(obj) if issubclass(type(obj), torch.nn.Module) else None

    def save_settings(self) -> Any:
        return switches.read(torch, torch_settings.EARLY | torch_settings.LATE) | {
            "random": state_bytes(torch.default_generator),
            "cuda": torch_cuda.save(),
            "compiler": torch_compiler.save(),
            "device": _default_device(),
            "anomalies": (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
            "autocast": _autocast(),
            "flushes denormals": _flushes_denormals(),
            "inference": torch.is_inference_mode_enabled(),
            "next hook": torch.utils.hooks.RemovableHandle.next_id,
            "printing": dict(vars(torch._tensor_str.PRINT_OPTS)),
        }

    def read_device_settings(self) -> None:
        torch_cuda.read()

    def restore_settings(self, settings: Any) -> None:
        set_state(torch.default_generator, settings["random"])
        torch_cuda.restore(settings["cuda"])
        vars(torch._tensor_str.PRINT_OPTS).update(settings["printing"])
        # A number that was given out twice would let a new hook replace a carried one.
        handles = torch.utils.hooks.RemovableHandle
        handles.next_id = max(handles.next_id, settings["next hook"])
        torch.set_anomaly_enabled(*settings["anomalies"])
        for device, (is_enabled, dtype) in settings["autocast"].items():
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        switches.apply(torch, torch_settings.EARLY, settings)
        self._late = settings

    def finish(self) -> list[str]:
        away, _away[:] = list(_away), []
        if away:
            devices = ", ".join(sorted({device for _, device in away}))
            _homecoming.attempt(devices, lambda: _upload(away), lambda: None)
        problems = _homecoming.problems()
        if problems:
            torch.cuda.empty_cache()
        late, self._late = self._late, None
        if late:
            torch_compiler.restore(late["compiler"])
            if late["flushes denormals"] != _flushes_denormals():
                torch.set_flush_denormal(late["flushes denormals"])
            if late["inference"] != torch.is_inference_mode_enabled():
                self._modes.append(torch.inference_mode(late["inference"]))
                self._modes[-1].__enter__()
                torch.set_grad_enabled(late["is_grad_enabled"])
            if late["device"] != _default_device():
                torch.set_default_device(late["device"])
            try:
                switches.apply(torch, torch_settings.LATE, late)
            except RuntimeError as error:
                problems.append(f"PyTorch's number of threads could not be restored: {error}")
        return problems

    def reseed(self) -> None:
        torch.seed()
        torch_workers.start_anew()


ADAPTER = PyTorch()
