"""The layer's speed and memory through its public API, beside its peers.

Usage: python benchmarks/speed.py [SECTION...] [--rounds N] [--threads N]
"""

import argparse
import os
import subprocess
import sys
import warnings
from collections.abc import Callable

import torch
import torch_struct
import torchcrf
from timing import duration, medians, print_header, print_machine, print_row
from torch import Tensor
from torch.nn.functional import cross_entropy

from chaincrf import CRF, TagSet

Job = Callable[[], object]
SHAPES = [(32, 128, 4), (32, 128, 9), (32, 128, 17), (32, 128, 64), (16, 128, 256), (1, 40, 17)]
# torch-struct's scan holds B x L x T^3 values.
MOST_STRUCT_TAGS = 17


class Problem:
    """Normal emissions, random tags, a mask, and the same fresh weights in both layers."""

    def __init__(self, batch: int, length: int, num_tags: int, ragged: bool = False) -> None:
        torch.manual_seed(0)
        self.name = f"{batch} x {length} x {num_tags}"
        self.emissions = torch.randn(batch, length, num_tags, requires_grad=True)
        self.tags = torch.randint(num_tags, (batch, length))
        lengths = torch.full((batch, 1), length)
        if ragged:
            lengths[1:] = torch.randint(1, length // 2, (batch - 1, 1))
        self.mask = torch.arange(length) < lengths
        self.crf = CRF(num_tags, batch_first=True)
        self.peer = torchcrf.CRF(num_tags, batch_first=True)
        self.peer.load_state_dict(self.crf.state_dict())

    def step(self, loss: Callable[[], Tensor], layer: torch.nn.Module | None = None) -> Job:
        leaves = [self.emissions, *(layer.parameters() if layer else ())]

        def job() -> None:
            for leaf in leaves:
                leaf.grad = None
            loss().backward()

        return job

    def ours(self) -> Job:
        return self.step(lambda: self.crf.loss(self.emissions, self.tags, self.mask), self.crf)

    def pytorch_crf(self) -> Job:
        return self.step(
            lambda: -self.peer(self.emissions, self.tags, self.mask, "mean"), self.peer
        )

    def softmax(self) -> Job:
        return self.step(lambda: cross_entropy(self.emissions.flatten(0, 1), self.tags.flatten()))

    def struct(self) -> torch_struct.LinearChainCRF:
        edges = self.emissions[:, 1:, :, None] + self.crf.transitions.T
        first = edges[:, :1] + (self.emissions[:, 0] + self.crf.start_transitions)[:, None, None]
        last = edges[:, -1:] + self.crf.end_transitions[:, None]
        return torch_struct.LinearChainCRF(torch.cat([first, edges[:, 1:-1], last], 1))

    def decode(self, layer: CRF | torchcrf.CRF) -> Job:
        return torch.no_grad()(lambda: layer.decode(self.emissions, self.mask))


def training(rounds: int) -> None:
    print_header(
        "Loss and backward", "batch x length x tags", "chaincrf", "pytorch-crf", "times faster",
        "`cross_entropy`", "softmaxes", "torch-struct",
    )  # fmt: skip
    for shape in SHAPES:
        p = Problem(*shape)
        jobs = {"ours": p.ours(), "peer": p.pytorch_crf(), "softmax": p.softmax()}
        if shape[2] <= MOST_STRUCT_TAGS:
            jobs["struct"] = p.step(lambda p=p: p.struct().partition.mean(), p.crf)
        t = medians(jobs, rounds)
        print_row([
            p.name, duration(t["ours"]), duration(t["peer"]), f"{t['peer'] / t['ours']:.0f}",
            duration(t["softmax"]), f"{t['ours'] / t['softmax']:.2f}",
            duration(t["struct"]) if "struct" in t else "",
        ])  # fmt: skip


def decoding(rounds: int) -> None:
    print_header("Decoding", "batch x length x tags", "chaincrf", "pytorch-crf", "times faster")
    for shape in SHAPES:
        p = Problem(*shape)
        t = medians({"ours": p.decode(p.crf), "peer": p.decode(p.peer)}, rounds)
        print_row(
            [p.name, duration(t["ours"]), duration(t["peer"]), f"{t['peer'] / t['ours']:.0f}"]
        )


def arithmetic(rounds: int) -> None:
    print_header(
        "GFLOP/s of loss and backward, counting 6 B L T^2, and of `torch.mm` on 1024 x 1024",
        "batch x length x tags", "chaincrf", "`torch.mm`", "share",
    )  # fmt: skip
    p, square, product = Problem(16, 128, 256), torch.randn(1024, 1024), torch.empty(1024, 1024)
    t = medians({"ours": p.ours(), "mm": lambda: torch.mm(square, square, out=product)}, rounds)
    ours, theirs = 6 * p.emissions.numel() * 256 / t["ours"], 2 * 1024**3 / t["mm"]
    print_row([p.name, f"{ours / 1e9:.0f}", f"{theirs / 1e9:.0f}", f"{ours / theirs:.0%}"])


def portable(rounds: int) -> None:
    print_header(
        "The portable back end, times faster than pytorch-crf",
        "batch x length x tags", "loss and backward", "`decode`",
    )  # fmt: skip
    os.environ["CHAINCRF_BACKEND"] = "portable"
    for shape in SHAPES:
        p = Problem(*shape)
        jobs = [p.ours(), p.pytorch_crf(), p.decode(p.crf), p.decode(p.peer)]
        t = list(medians(dict(zip("abcd", jobs, strict=True)), rounds).values())
        print_row([p.name, f"{t[1] / t[0]:.1f}", f"{t[3] / t[2]:.1f}"])
    del os.environ["CHAINCRF_BACKEND"]


def bioes(p: Problem) -> TagSet:
    """Constrain the problem's layer, and make its tags a path that is allowed."""
    tagset = TagSet.for_types([f"T{i}" for i in range(p.crf.num_tags // 4)], "BIOES")
    p.crf = CRF(len(tagset), batch_first=True, constraints=tagset)
    p.tags = p.crf.distribution(torch.randn_like(p.emissions), p.mask).sample(1)[:, 0]
    return tagset


def scaling(rounds: int) -> None:
    print_header(
        "Time against that of a full, plain batch",
        "batch x length x tags", "change", "real tokens", "loss and backward", "`decode`",
    )  # fmt: skip
    for shape in [(32, 128, 17), (32, 128, 73)]:
        batch, length, num_tags = shape
        cases = {
            "plain": Problem(*shape),
            "ragged": Problem(*shape, ragged=True),
            "ten times the length": Problem(batch, 10 * length, num_tags),
            "BIOES constraints": Problem(*shape),
        }
        bioes(cases["BIOES constraints"])
        steps = medians({name: p.ours() for name, p in cases.items()}, rounds)
        decodes = medians({name: p.decode(p.crf) for name, p in cases.items()}, rounds)
        for name, p in list(cases.items())[1:]:
            ratios = [
                p.mask.sum() / (batch * length),
                *(t[name] / t["plain"] for t in (steps, decodes)),
            ]
            print_row([cases["plain"].name, name, *(f"{ratio:.2f}" for ratio in ratios)])


def queries(rounds: int) -> None:
    p = Problem(32, 128, 17)
    tagset = bioes(p)
    tags = p.crf.distribution(p.emissions, p.mask).viterbi().tags
    found = [(b, s.start, s.stop) for b, row in enumerate(tags) for s in tagset.spans(row)]
    borders = [tagset.borders(int(tags[b, i]), int(tags[b, j - 1])) for b, i, j in found]
    spans, (before, after) = torch.tensor(found), torch.tensor(borders).transpose(0, 1).contiguous()
    asked = {
        "`marginals`": (lambda d: d.marginals(), lambda d: d.marginals),
        "`entropy`": (lambda d: d.entropy(), lambda d: d.entropy),
        "`sample(1)`": (lambda d: d.sample(1), lambda d: d.sample((1,))),
        f"`span_log_probs`, all {len(spans)} decoded spans": (
            lambda d: d.span_log_probs(tags, spans, before=before, after=after),
            None,
        ),
        "`viterbi`": (lambda d: d.viterbi(), lambda d: d.argmax),
        "`top_k(5)`": (lambda d: d.top_k(5), lambda d: d.topk(5)),
    }
    jobs = {"loss": p.ours()}
    for name, (ours, theirs) in asked.items():
        jobs[name] = torch.no_grad()(lambda f=ours: f(p.crf.distribution(p.emissions, p.mask)))
        if theirs:
            # torch-struct answers through autograd, so it cannot run under no_grad.
            jobs[f"struct {name}"] = lambda f=theirs: f(p.struct())
    t = medians(jobs, max(rounds // 3, 1))
    print_header(
        f"Queries at {p.name}, under BIOES constraints",
        "query", "chaincrf", "in losses with backward", "in `viterbi`s", "torch-struct",
    )  # fmt: skip
    for name in asked:
        peer = t.get(f"struct {name}")
        ratios = [f"{t[name] / t[unit]:.2f}" for unit in ("loss", "`viterbi`")]
        print_row([name, duration(t[name]), *ratios, duration(peer) if peer else ""])


def memory(_rounds: int) -> None:
    print_header(
        "Peak extra memory of loss and backward at 32 x 512 x 128", "layer", "in emissions"
    )
    for name in ("ours", "pytorch_crf"):
        command = [sys.executable, __file__, "--peak-of", name]
        peak = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
        print_row([name.replace("ours", "chaincrf").replace("_", "-"), peak])


def print_peak(name: str) -> None:
    """In a process of its own, on Linux: how far one step lifts the resident set."""

    def kilobytes(field: str) -> int:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(field))

    getattr(Problem(2, 4, 128), name)()()
    p = Problem(32, 512, 128)
    before = kilobytes("VmRSS")
    getattr(p, name)()()
    print(f"{(kilobytes('VmHWM') - before) * 1024 / p.emissions.nbytes:.1f}")


SECTIONS = {
    f.__name__: f for f in (training, decoding, arithmetic, scaling, queries, memory, portable)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peak-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    torch.set_num_threads(options.threads)
    warnings.filterwarnings("ignore", message=".*arg_constraints.*")
    if options.peak_of:
        return print_peak(options.peak_of)
    print_machine()
    for name in options.sections or SECTIONS:
        SECTIONS[name](options.rounds)
    return None


if __name__ == "__main__":
    main()
