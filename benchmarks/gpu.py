"""Run the test suite and then the benchmark on this machine's GPU.

Usage: python benchmarks/gpu.py [tests] [speed] [--rounds N] [--dry-run]

It needs torch, Triton, pytest and pytorch-crf, and no install of chaincrf. A dry run uses Triton's
interpreter, which also needs NumPy.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "src"))

import torch  # noqa: E402
import torchcrf  # noqa: E402
from timing import duration, medians, print_header, print_row  # noqa: E402
from torch.nn.functional import cross_entropy  # noqa: E402

from chaincrf import CRF  # noqa: E402

SHAPES = [(32, 128, 17), (32, 128, 73), (32, 512, 64), (16, 128, 256), (1024, 128, 17), (1, 40, 17)]
COLUMNS = {
    "softmax": "softmax",
    "loss": "loss",
    "unchecked": "with `validate=False`",
    "graph": "in a CUDA graph",
    "peer loss": "pytorch-crf",
    "decode": "`decode`",
    "peer decode": "pytorch-crf",
}

Job = Callable[[], object]


def run_tests(dry_run: bool) -> int:
    paths = ["tests/gpu", "tests/engine", "tests/torch"]
    command = [sys.executable, "-m", "pytest", "--quiet", *paths]
    if dry_run:
        command += ["-k", "test_log_partition or test_decod"]
    search = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "ONLY_TRITON": "1", "PYTHONPATH": search}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


def jobs(shape: tuple[int, int, int], device: str) -> dict[str, Job]:
    """Each waits for the GPU, so its time is that of the launches and the kernels together."""
    torch.manual_seed(0)
    emissions = torch.randn(shape, device=device, requires_grad=True)
    tags = torch.randint(shape[2], shape[:2], device=device)
    mask = torch.ones_like(tags, dtype=torch.bool)
    ours, unchecked = (CRF(shape[2], True, validate=flag, device=device) for flag in (True, False))
    peer = torchcrf.CRF(shape[2], True).to(device)
    for layer in (unchecked, peer):
        layer.load_state_dict(ours.state_dict())

    def step(layer: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Job:
        leaves = [emissions, *layer.parameters()]

        def job() -> None:
            for leaf in leaves:
                leaf.grad = None
            loss().backward()

        return job

    unchecked_step = step(unchecked, lambda: unchecked.loss(emissions, tags, mask))
    # Captured first: a backward pass on the default stream would tie the gradients to that one.
    replay = captured(unchecked_step) if device == "cuda" else unchecked_step
    made = {
        "softmax": step(ours, lambda: cross_entropy(emissions.flatten(0, 1), tags.flatten())),
        "loss": step(ours, lambda: ours.loss(emissions, tags, mask)),
        "unchecked": unchecked_step,
        "graph": replay,
        "peer loss": step(peer, lambda: -peer(emissions, tags, mask, "mean")),
        "decode": torch.no_grad()(lambda: ours.decode(emissions, mask)),
        "peer decode": torch.no_grad()(lambda: peer.decode(emissions, mask)),
    }
    wait = getattr(torch, device).synchronize
    return {name: lambda job=job: (job(), wait()) for name, job in made.items()}


def captured(job: Job) -> Job:
    """The job as a CUDA graph, whose replay costs the kernels' time alone."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        job()
    with torch.cuda.graph(graph, stream=stream):
        job()
    return graph.replay


def run_benchmark(rounds: int, dry_run: bool) -> None:
    import triton

    name = "The interpreter, whose times mean nothing" if dry_run else torch.cuda.get_device_name()
    title = f"{name}, torch {torch.__version__}, Triton {triton.__version__}, float32"
    shapes, device = ([(1, 2, 4)], "cpu") if dry_run else (SHAPES, "cuda")
    print_header(title, "batch x length x tags", *COLUMNS.values())
    for shape in shapes:
        times = medians(jobs(shape, device), rounds)
        print_row([" x ".join(map(str, shape)), *(duration(times[job]) for job in COLUMNS)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="tests, speed or both, the default")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--dry-run", action="store_true", help="try this script with no GPU")
    options = parser.parse_args()
    parts = set(options.parts or ["tests", "speed"])
    if unknown := parts - {"tests", "speed"}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.dry_run:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    elif not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} sees no GPU; --dry-run tries the script without")
    elif os.environ.get("TRITON_INTERPRET") == "1":
        parser.error("unset TRITON_INTERPRET: it keeps the kernels off the GPU")

    if "tests" in parts and (status := run_tests(options.dry_run)):
        return status
    if "speed" in parts:
        # Forced, so that a failure is an error and never a timing of the portable path.
        os.environ["CHAINCRF_BACKEND"] = "triton"
        run_benchmark(1 if options.dry_run else options.rounds, options.dry_run)
    return 0


if __name__ == "__main__":
    sys.exit(main())
