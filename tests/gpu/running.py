"""Where the Triton kernels run in tests: on the GPU if there is one, or else in the interpreter."""

import os
import warnings

import torch
from torch.utils._pytree import tree_map_only

from chaincrf.torch import dispatch, triton

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
if not ON_GPU:
    # Triton reads this when it is first imported, which torch may do at any time.
    os.environ["TRITON_INTERPRET"] = "1"


def interpreting():
    return not ON_GPU and os.environ.get("CHAINCRF_BACKEND") == "triton"


def sized(full, interpreted):
    """The interpreter takes a tenth of a second a row, and milliseconds a position."""
    return interpreted if interpreting() else full


def to_device(tensor):
    """With the same strides and offset."""
    tensor = tensor.detach().resolve_neg()
    values = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(DEVICE)
    return values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Triton(triton.Triton):
    """Ships each kernel call to the GPU and back, so the shared suite needs no device handling."""

    _shipping = False

    def __getattribute__(self, name):
        member = super().__getattribute__(name)
        # A kernel that calls another is on the GPU already.
        if name.startswith("_") or not callable(member) or self._shipping:
            return member

        def shipped(*arguments):
            self._shipping = True
            try:
                results = member(*tree_map_only(torch.Tensor, to_device, arguments))
            finally:
                self._shipping = False
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)

        return shipped


def use_triton(monkeypatch, shipping=True):
    """Force the kernels on a test. Any failure of theirs is then an error, not a fallback."""
    monkeypatch.setenv("CHAINCRF_BACKEND", "triton")
    chosen = (Triton if shipping else triton.Triton)(forced=True)
    monkeypatch.setattr(dispatch, "_FORCED_TRITON", chosen)
    if shipping:
        monkeypatch.setattr(dispatch, "_forced_triton", lambda emissions: chosen)
    if not ON_GPU:
        hasten_interpreter(monkeypatch)
        # The checks on first use have tests of their own.
        unchecked = dict.fromkeys(triton.backend._CHECKS, lambda *_: None)
        monkeypatch.setattr(triton.backend, "_CHECKS", unchecked)


def hasten_interpreter(monkeypatch):
    """Leave out the interpreter's repeated work on types and set-up, which is most of its time."""
    import triton.language as tl
    from triton.runtime import interpreter

    known, patched = {}, []
    make_type, make_tensor = tl.block_type.__init__, tl.tensor.__init__
    numpy_dtype = interpreter._get_np_dtype

    def block_type(self, element_ty, shape):
        key = element_ty.name, *shape
        if key not in known:
            make_type(self, element_ty, shape)
            known[key] = vars(self).copy()
        vars(self).update(known[key])

    def tensor(self, handle, type):
        if type.name not in known:
            make_tensor(self, handle, type)
            known[type.name] = vars(self).copy()
        vars(self).update(known[type.name], handle=handle)

    def get_numpy_dtype(type):
        if (key := (None, type.name)) not in known:
            known[key] = numpy_dtype(type)
        return known[key]

    def call(function, *arguments, **options):
        # Triton's own functions reach its core by a name that a launch does not patch.
        if not patched and function.fn.__module__.startswith("triton"):
            patched.append(interpreter._patch_lang(function.fn))
        return function.rewrite()(*arguments, **options)

    monkeypatch.setattr(tl.block_type, "__init__", block_type)
    monkeypatch.setattr(tl.tensor, "__init__", tensor)
    monkeypatch.setattr(interpreter, "_get_np_dtype", get_numpy_dtype)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)
    options = interpreter.InterpreterOptions(sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)
    # NumPy remarks on log(0) and on inf - inf, which a GPU takes in silence.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
