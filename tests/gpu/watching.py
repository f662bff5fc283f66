"""Watches every memory access in the interpreter, for the faults that only a GPU would show.

The interpreter runs a program as one thread and the programs in turn, so it has no races. Here
any two accesses count as made by different threads, unless a barrier stands between them.
"""

import numpy as np
import torch


class BadAccess(AssertionError):
    pass


def require(condition, fault):
    if not np.all(condition):
        raise BadAccess(fault)


class Memory:
    """One argument's storage during one launch, and when each element was last touched."""

    def __init__(self, tensor, is_workspace):
        storage = tensor.untyped_storage()
        # The workspace holds numbers of both sizes, so it is watched by the half.
        dtype = torch.int32 if is_workspace else tensor.dtype
        self.values = torch.empty(0, dtype=dtype).set_(storage).numpy()
        self.first, self.stop = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        self.defined = np.full(len(self.values), not is_workspace)
        self.load, self.store, self.add, self.owner = np.full((4, len(self.values)), -1)
        self.addend = np.zeros(len(self.values))


class Watcher:
    """`phase` counts barriers and programs; `program` is the phase that this one began in."""

    def __init__(self, monkeypatch):
        from triton.runtime import interpreter

        self.phase = self.program = self.accesses = 0
        self.memories = []
        builder = interpreter.InterpreterBuilder
        for owner, name, hook in [
            (interpreter.GridExecutor, "__call__", self.launch),
            (builder, "set_grid_idx", self.begin_program),
            (builder, "create_barrier", self.barrier),
            (builder, "create_masked_load", self.load),
            (builder, "create_masked_store", self.store),
            (builder, "create_atomic_rmw", self.add),
        ]:
            monkeypatch.setattr(owner, name, self.preceded(getattr(owner, name), hook))

    @staticmethod
    def preceded(method, hook):
        def both(*arguments, **options):
            hook(*arguments, **options)
            return method(*arguments, **options)

        return both

    def launch(self, executor, *arguments, **_):
        named = dict(zip(executor.arg_names, arguments, strict=False))
        earlier = {memory.first: memory.defined for memory in self.memories}
        goes_on = named.get("first_row") or "programs" in named
        self.memories = []
        for name, tensor in named.items():
            if isinstance(tensor, torch.Tensor) and tensor.numel():
                self.memories.append(memory := Memory(tensor, name == "workspace"))
                if name == "workspace" and goes_on:
                    memory.defined = earlier[memory.first]

    def begin_program(self, *_):
        self.program = self.phase = self.phase + 1

    def barrier(self, _):
        self.phase += 1

    def find(self, pointers, mask, *operands):
        """The memory and the indices that are touched, and the operands that go with them."""
        addresses, *operands = (
            np.broadcast_to(part.data, pointers.data.shape)[mask.data]
            for part in (pointers, *operands)
        )
        if not addresses.size:
            return None
        self.accesses += 1
        for memory in self.memories:
            if memory.first <= addresses.min() and addresses.max() < memory.stop:
                at = (addresses - np.uint64(memory.first)) // np.uint64(memory.values.itemsize)
                parts = pointers.get_element_ty().primitive_bitwidth // 8 // memory.values.itemsize
                at = (at.astype(np.int64)[:, None] + np.arange(max(parts, 1))).ravel()
                return memory, at, *(part.view(memory.values.dtype) for part in operands)
        raise BadAccess("an access outside every argument")

    def foreign(self, memory, at):
        return (memory.owner[at] >= 0) & (memory.owner[at] != self.program)

    def load(self, _, pointers, mask, *__, **___):
        if found := self.find(pointers, mask):
            memory, at = found
            require(memory.defined[at], "a load of what was never written")
            require(~self.foreign(memory, at), "a load of what only another program wrote")
            written = np.maximum(memory.store[at], memory.add[at])
            require(written != self.phase, "no barrier between a write and a load")
            memory.load[at] = self.phase

    def store(self, _, pointers, values, mask, *__):
        if found := self.find(pointers, mask, values):
            memory, at, values = found
            touched = np.maximum.reduce([memory.load[at], memory.store[at], memory.add[at]])
            require(touched != self.phase, "no barrier before a store")
            require(len(np.unique(at)) == len(at), "one store to a place from two threads")
            shared = self.foreign(memory, at)
            same = memory.values[at][shared].tobytes() == values[shared].tobytes()
            require(same, "two programs store different bits to a place")
            memory.store[at], memory.owner[at], memory.defined[at] = self.phase, self.program, True

    def add(self, _, operation, pointers, values, mask, *__):
        if found := self.find(pointers, mask, values):
            memory, at, values = found
            require(memory.defined[at], "an addition to what was never written")
            require(~self.foreign(memory, at), "two programs add to a place")
            touched = np.maximum(memory.load[at], memory.store[at])
            require(touched != self.phase, "no barrier before an addition")
            first = memory.add[at] != self.phase
            memory.addend[at[first]] = values[first]
            same = np.array_equal(memory.addend[at], values, equal_nan=True)
            require(same, "a sum whose order is left to chance")
            memory.add[at], memory.owner[at] = self.phase, self.program
