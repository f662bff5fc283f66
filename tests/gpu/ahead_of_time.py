"""Compile the Triton kernels with no GPU, and print what the compiler says of each.

Usage: python -m tests.gpu.ahead_of_time [--arch N...] [--tags N...] [--float64] [--json]

The kernels are reached through their real launchers, so these are the variants that users get.
For the seconds of a first compile, set TRITON_CACHE_DIR to an empty folder.
"""

import argparse
import inspect
import itertools
import json
import os
import re
import subprocess
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from chaincrf.engine.interface import Chain, Objective, Spans
from chaincrf.torch.triton import launch, sweep

KERNELS = launch.likelihood_rows, launch.likelihood_sums, launch.best_paths, launch.span_rows


def cpu_seconds():
    """Those of this process and of its children, such as ptxas."""
    return sum(os.times()[:4])


def compile_only(arch):
    """Stand in for the driver, and return a dict that gains each kernel with its CPU seconds."""
    driver = SimpleNamespace(
        get_current_device=lambda: arch,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    triton.runtime.driver.set_active(driver)
    compiled = {}
    for kernel in KERNELS:

        def run(*args, kernel=kernel, **options):
            before = cpu_seconds()
            variant = type(kernel).run(kernel, *args, **{**options, "warmup": True})
            compiled.setdefault(variant, cpu_seconds() - before)

        kernel.run = run
    return compiled


def launch_every_way(num_tags, dtype):
    """Sizes of 1 and of 16, odd addresses, huge strides, and each option there and not."""
    tiles = launch.tiles_for(num_tags)
    for batch, length, skipped in [(16, 32, 0), (1, 1, 0), (3, 7, 1)]:

        def some(*shape, dtype=dtype, skipped=skipped):
            return torch.zeros(torch.Size(shape).numel() + 1, dtype=dtype)[skipped:].as_strided(
                shape, torch.empty(shape).stride()
            )

        emissions = some(batch, length, num_tags)
        if batch == 1:
            emissions = emissions.as_strided(emissions.shape, (2**33, 2**31, 1))
        plain = Chain(emissions, some(num_tags, num_tags), *some(2, num_tags), None, None)
        mask, allowed = some(length, batch, dtype=bool).T, some(num_tags + 2, num_tags, dtype=bool)
        tags = some(batch, length, dtype=torch.int64)
        for chain in (plain, plain._replace(mask=mask, constraints=allowed)):
            launch.likelihood(chain, tiles, Objective(), False)
            launch.likelihood(chain, tiles, Objective(tags, -100, some(batch), 0.5, True), True)
            launch.marginals(chain, tiles)
            launch.viterbi(chain, tiles)
            spans = Spans(tags, some(batch, 3, dtype=torch.int64), chain.constraints, None)
            launch.span_log_probs(chain, tiles, spans)
    # Nothing has run, so the lists are made of whatever the memory held.
    launch.decode(plain, tiles)


def lopsided_sums(code):
    """How often a product is fused into the addition of another thread's: see `language.inner`."""
    received, count = set(), 0
    for operation, target, rest in re.findall(r"^\s*([\w.]+)\s+(%\w+),(.*);", code, re.M):
        sources = re.findall(r"%\w+", rest)
        # A float64 is passed in two halves, which are then joined.
        joins = operation in ("cvt.u64.u32", "shl.b64", "or.b64", "mov.b64")
        if operation.startswith("shfl.sync.bfly") or (joins and received.intersection(sources)):
            received.add(target)
        count += operation.startswith("fma") and rest.split()[-1] in received
    return count


def is_unfenced(function):
    """Whether shared memory is used with no barrier after the entry, or before the return."""
    events = re.findall(r"\b(?:bar|barrier|shared|ret)\b", function)
    return events[:1] == ["shared"] or ("shared", "ret") in itertools.pairwise(events)


def inspect_binary(kernel, tool, *options):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [getattr(triton.knobs.nvidia, tool).path, *options, cubin.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def step_of_the_sweep(kernel):
    """The machine instructions in the first tier's loop over a row's steps."""
    source, first = inspect.getsourcelines(sweep.sweep.fn)
    stores = first + next(n for n, line in enumerate(source) if "tl.store(" in line)
    code, labels, marks, loops = [], {}, [], []
    for line in inspect_binary(kernel, "nvdisasm", "--print-line-info").splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif f'sweep.py", line {stores}' in line:
            marks.append(len(code))
        elif instruction := re.search(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*)(.*);", line):
            code.append(instruction[1])
            target = re.search(r"\.L\w+", instruction[2])
            if code[-1].startswith("BRA") and target and target[0] in labels:
                loops.append(range(labels[target[0]], len(code)))
    # What lies outside the loop, such as a hoisted address, may be given the same line.
    loops = [loop for loop in loops if any(at in loop for at in marks)]
    innermost = [a for a in loops if not any(b != a and b[0] in a and b[-1] in a for b in loops)]
    return [code[at] for loop in innermost[:1] for at in loop]


def in_float64(instructions):
    return sum(bool(re.match(r"D(ADD|MUL|FMA|SETP|MNMX)|.*F64", name)) for name in instructions)


def describe(kernel, seconds):
    usage = inspect_binary(kernel, "cuobjdump", "--dump-resource-usage")
    step = step_of_the_sweep(kernel)
    ptx = kernel.asm["ptx"]
    code = "\n".join(line for line in ptx.splitlines() if not re.match(r"\s*(//|\.)", line))
    # Each function numbers its registers afresh.
    functions = re.split(r"^\}", code, flags=re.M)
    return {
        "kernel": kernel.name,
        "CPU seconds": round(seconds, 1),
        "warps": kernel.metadata.num_warps,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared bytes": kernel.metadata.shared,
        "instructions a step": len(step),
        "in float64": in_float64(step),
        "spills": sum(name.startswith(("LDL", "STL")) for name in step),
        "barriers": sum(name.startswith("BAR") for name in step),
        "lopsided sums": sum(map(lopsided_sums, functions)),
        # See `language.separate`. The kernel itself comes first, and has no caller.
        "unfenced": sum(map(is_unfenced, functions[1:])),
        # Tensor cores, asserts, and loads that would not see the kernel's own writes.
        "unwanted": sorted(set(re.findall(r"tf32|mma|__assertfail|\btrap\b|global\.nc", code))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arch", type=int, nargs="+", default=[75, 90])
    parser.add_argument("--tags", type=int, nargs="+", default=[9, 17, 64, 73, 265])
    parser.add_argument("--float64", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    reports = []
    for arch in options.arch:
        compiled = compile_only(arch)
        for num_tags in options.tags:
            compiled.clear()
            launch_every_way(num_tags, torch.float64 if options.float64 else torch.float32)
            where = {"target": f"sm_{arch}", "tags": num_tags}
            reports += [where | describe(*pair) for pair in compiled.items()]
    if options.json:
        print(json.dumps(reports))
        return
    for cells in (reports[0], ["---"] * len(reports[0]), *(row.values() for row in reports)):
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
