"""A device with the limits of Apple's MPS, whose tensors are the CPU's in disguise.

It has no float64 and no `foreach` kernels, and its tensors mix neither with the CPU's nor with
NumPy. torch cannot forget a device, so import this in a process of its own.
"""

from functools import partial
from types import SimpleNamespace

import torch
from torch._decomp.decompositions import lstm_data_impl
from torch.utils import _foreach_utils, backend_registration

from chaincrf.torch import chains, compat

aten = torch.ops.aten
_module = backend_registration._DummyBackendModule()
_module.get_amp_supported_dtype = lambda: [torch.bfloat16]
_module.get_rng_state = lambda device: None
_module.manual_seed = lambda seed: None
_module.set_rng_state = lambda state, device: None
backend_registration._setup_privateuseone_for_python_backend("standin", _module)
DEVICE = torch.device("standin", 0)

_MAY_MIX = {aten.copy_, aten._to_copy, aten._copy_from, aten._pack_padded_sequence}
_MAY_MIX |= {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("the device has no float64")
        layout = values.shape, values.stride(), values.storage_offset()
        with torch.inference_mode(False):
            tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.held = values
        return tensor

    def tolist(self):
        return self.held.tolist()

    def untyped_storage(self):
        return self.held.untyped_storage()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        # In inference mode, operators that are made of others arrive whole.
        made_of = lstm_data_impl if operator is aten.lstm.data else operator.decompose
        result = made_of(*args, **kwargs or {})
        return _run(operator, *args, **kwargs or {}) if result is NotImplemented else result


def _each(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_each(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _run(operator, *args, **kwargs):
    kind, given = operator.overloadpacket, {}

    def unwrap(tensor):
        if type(tensor) is not OnDevice and tensor.dim() and kind not in _MAY_MIX:
            raise RuntimeError(f"{operator} got tensors of two devices")
        held = getattr(tensor, "held", tensor)
        given[id(held)] = tensor
        return held

    stays = (kwargs.get("device") or DEVICE).type != "cpu"
    args, kwargs = _each(unwrap, args), {key: _each(unwrap, x) for key, x in kwargs.items()}
    if kind is aten._copy_from:
        return given[id(args[1].copy_(args[0]))]
    result = operator(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    if kind is aten._pack_padded_sequence:
        return OnDevice(result[0]), result[1]
    if operator._schema.is_mutable:
        return _each(lambda tensor: given[id(tensor)], result)
    return _each(OnDevice, result) if stays else result


_library = torch.library.Library("aten", "IMPL")
for _factory in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten._copy_from.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
):
    _library.impl(_factory, partial(_run, _factory), "PrivateUse1")
for _key in ("PrivateUse1", "AutogradPrivateUse1"):
    _library.impl("lstm.data", lstm_data_impl, _key)
_foreach_utils._get_foreach_kernels_supported_devices = lambda: ["cuda"]
compat._PLAIN += (OnDevice,)
_precise_dtype = chains.precise_dtype
chains.precise_dtype = lambda device: _precise_dtype(
    SimpleNamespace(type="mps") if device == DEVICE else device
)
