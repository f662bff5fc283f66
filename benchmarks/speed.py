"""The layer's speed and memory through its public API, beside its peers.

Usage: python benchmarks/speed.py [SECTION...] [--rounds N] [--threads N] [--other PYTHON]

PYTHON is an interpreter that has another version of chaincrf, which the headline times in turn.
"""

import argparse
import os
import subprocess
import sys
import warnings
from functools import partial

import torch
from problem import Job, Problem, Varying
from timing import burst, duration, medians, print_header, print_machine, print_row, warm_up

SHAPES = [
    (32, 128, 17), (32, 256, 17), (32, 128, 73), (16, 512, 73), (16, 128, 265), (8, 128, 1001),
    (1, 40, 17),
]  # fmt: skip
# pytorch-crf keeps B x L x T x T values for its backward pass: 8 GB at 1001 tags.
MOST_PEER_TAGS = 265
TASKS = {"Loss and backward": "loss", "Viterbi": "decode"}


def our_jobs(p: Problem) -> dict[str, Job]:
    return {"loss": p.ours(), "decode": p.decode(p.crf)}


def serve() -> None:
    """The other version's side: time a burst of each job that is asked for."""
    jobs = [our_jobs(Problem.trained(*shape)) for shape in SHAPES]
    for line in sys.stdin:
        row, task = line.split()
        print(*burst(jobs[int(row)][task]), flush=True)


def headline(options: argparse.Namespace) -> None:
    other = options.other and subprocess.Popen(
        [options.other, __file__, "--serve", "--threads", str(options.threads)],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
    )  # fmt: skip

    def ask(row: int, task: str) -> list[float]:
        print(row, task, file=other.stdin, flush=True)
        return [float(seconds) for seconds in other.stdout.readline().split()]

    rows = []
    for row, shape in enumerate(SHAPES):
        p = Problem.trained(*shape)
        elsewhere = {f"other {task}": partial(ask, row, task) for task in TASKS.values() if other}
        rows.append(medians({"softmax": p.softmax(), **our_jobs(p)}, options.rounds, elsewhere))
        if options.peer and shape[2] <= MOST_PEER_TAGS:
            slow = {"peer loss": p.pytorch_crf(), "peer decode": p.decode(p.peer)}
            rows[-1] |= medians(slow, max(options.rounds // 5, 1))
    for title, task in TASKS.items():
        print_header(
            title, "batch x length x tags", "softmax", "chaincrf", "in softmaxes",
            "other version, in softmaxes", "pytorch-crf, in softmaxes",
        )  # fmt: skip
        for shape, t in zip(SHAPES, rows, strict=True):
            names = [task, f"other {task}", f"peer {task}"]
            ratios = [f"{t[name] / t['softmax']:.2f}" if name in t else "" for name in names]
            name = " x ".join(map(str, shape))
            print_row([name, duration(t["softmax"]), duration(t[task]), *ratios])


def arithmetic(options: argparse.Namespace) -> None:
    print_header(
        "GFLOP/s of loss and backward, at 6 a token for each legal transition, and of `torch.mm`",
        "batch x length x tags", "constraints", "chaincrf", "`torch.mm`", "share",
    )  # fmt: skip
    square, product = torch.randn(1024, 1024), torch.empty(1024, 1024)
    for shape in SHAPES[4:6]:
        for name, p in {"none": Problem(*shape), "BIOES": Problem.trained(*shape)}.items():
            jobs = {"ours": p.ours(), "mm": lambda: torch.mm(square, square, out=product)}
            t = medians(jobs, options.rounds)
            ours, theirs = 6 * p.mask.numel() * p.legal / t["ours"], 2 * 1024**3 / t["mm"]
            rates = [f"{rate / 1e9:.0f}" for rate in (ours, theirs)]
            print_row([p.name, name, *rates, f"{ours / theirs:.0%}"])


def derivatives(options: argparse.Namespace) -> None:
    print_header(
        "A query and its backward pass, in losses with theirs",
        "batch x length x tags", "`entropy`", "`kl`",
    )  # fmt: skip
    for shape in SHAPES[::2] + SHAPES[5:6]:
        p = Problem.trained(*shape)
        chain = partial(p.crf.distribution, p.emissions, p.mask)
        with torch.no_grad():
            teacher = p.crf.distribution(p.emissions + torch.randn_like(p.emissions), p.mask)
        jobs = {
            "loss": p.ours(),
            "entropy": p.step(lambda chain=chain: chain().entropy().mean(), p.crf),
            "kl": p.step(lambda chain=chain, q=teacher: chain().kl(q).mean(), p.crf),
        }
        t = medians(jobs, options.rounds)
        print_row([p.name, *(f"{t[name] / t['loss']:.1f}" for name in ("entropy", "kl"))])


def operators(job: Job) -> int:
    """How many of torch's operators a call runs. On an accelerator, nearly each is a launch."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        job()
    calls = [event for event in profile.events() if event.name.startswith("aten::")]
    return sum(not (x.cpu_parent and x.cpu_parent.name.startswith("aten::")) for x in calls)


def portable(options: argparse.Namespace) -> None:
    print_header(
        "The portable back end's time over pytorch-crf's, and its count of operators",
        "batch x length x tags", "loss and backward", "operators", "`decode`", "operators",
    )  # fmt: skip
    os.environ["CHAINCRF_BACKEND"] = "portable"
    for shape in SHAPES[::2]:
        p, cells = Problem(*shape), []
        for ours, peer in [(p.ours(), p.pytorch_crf()), (p.decode(p.crf), p.decode(p.peer))]:
            t = medians({"ours": ours, "peer": peer}, options.rounds)
            cells += [f"{t['ours'] / t['peer']:.2f}", operators(ours)]
        print_row([p.name, *cells])
    del os.environ["CHAINCRF_BACKEND"]


def scaling(options: argparse.Namespace) -> None:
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
        cases["BIOES constraints"].constrain()
        steps = medians({name: p.ours() for name, p in cases.items()}, options.rounds)
        decodes = medians({name: p.decode(p.crf) for name, p in cases.items()}, options.rounds)
        for name, p in list(cases.items())[1:]:
            ratios = [
                p.mask.sum() / (batch * length),
                *(t[name] / t["plain"] for t in (steps, decodes)),
            ]
            print_row([cases["plain"].name, name, *(f"{ratio:.2f}" for ratio in ratios)])


def pruning(options: argparse.Namespace) -> None:
    print_header(
        "`decode` in softmaxes, by how many tags it can skip",
        "batch x length x tags", "trained scores", "random scores, where it can skip few",
    )  # fmt: skip
    for shape in SHAPES[2], *SHAPES[4:6]:
        trained, even = Problem.trained(*shape), Problem(*shape)
        even.constrain(spread=3.0)
        jobs = {"trained": trained.decode(trained.crf), "even": even.decode(even.crf)}
        t = medians({"softmax": trained.softmax(), **jobs}, options.rounds)
        print_row([trained.name, *(f"{t[name] / t['softmax']:.2f}" for name in jobs)])


def queries(options: argparse.Namespace) -> None:
    p = Problem(32, 128, 17)
    tagset = p.constrain()
    tags = p.crf.distribution(p.emissions, p.mask).viterbi().tags
    found = [(b, s.start, s.stop) for b, row in enumerate(tags) for s in tagset.spans(row)]
    borders = [tagset.borders(int(tags[b, i]), int(tags[b, j - 1])) for b, i, j in found]
    spans, (before, after) = torch.tensor(found), torch.tensor(borders).transpose(0, 1).contiguous()
    asked = {
        "`marginals`": (lambda d: d.marginals(), lambda d: d.marginals),
        "`log_marginals`": (lambda d: d.log_marginals(), None),
        "`pair_marginals`": (lambda d: d.pair_marginals(), None),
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
    t = medians(jobs, max(options.rounds // 3, 1))
    print_header(
        f"Queries at {p.name}, under BIOES constraints",
        "query", "chaincrf", "in losses with backward", "in `viterbi`s", "torch-struct",
    )  # fmt: skip
    for name in asked:
        peer = t.get(f"struct {name}")
        ratios = [f"{t[name] / t[unit]:.2f}" for unit in ("loss", "`viterbi`")]
        print_row([name, duration(t[name]), *ratios, duration(peer) if peer else ""])


def varying(options: argparse.Namespace) -> None:
    v = Varying(32, 128, 17)
    torch.testing.assert_close(v.chain().log_partition(), v.struct().partition)
    asked = {
        "`log_prob` and backward": (v.ours(), v.torch_struct()),
        "`log_partition`": (lambda: v.chain().log_partition(), lambda: v.struct().partition),
        "`pair_marginals`": (lambda: v.chain().pair_marginals(), lambda: v.struct().marginals),
        "`entropy`": (lambda: v.chain().entropy(), lambda: v.struct().entropy),
        "`viterbi`": (lambda: v.chain().viterbi(), lambda: v.struct().argmax),
    }
    print_header(
        f"Transitions for each step, at {v.plain.name}",
        "query", "chaincrf", "torch-struct", "times faster",
    )  # fmt: skip
    for name, (ours, theirs) in asked.items():
        t = medians({"ours": ours, "theirs": theirs}, options.rounds)
        print_row([name, *map(duration, t.values()), f"{t['theirs'] / t['ours']:.0f}"])


# Each step's problem, job, size, and the scores that its memory is counted in.
PEAKS = {
    "chaincrf": (Problem, "ours", (32, 512, 128), "emissions"),
    "pytorch-crf": (Problem, "pytorch_crf", (32, 512, 128), "emissions"),
    "chaincrf, transitions that vary": (Varying, "ours", (32, 128, 17), "transitions"),
    "torch-struct, transitions that vary": (Varying, "torch_struct", (32, 128, 17), "transitions"),
}


def memory(_options: argparse.Namespace) -> None:
    print_header("Peak extra memory of loss and backward", "layer", "size", "peak")
    # Large blocks go straight back to the system, so that none is at hand from before the step.
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "131072"}
    for name, (_, _, shape, unit) in PEAKS.items():
        command = [sys.executable, __file__, "--peak-of", name]
        peak = subprocess.check_output(command, text=True, env=environment).strip()
        print_row([name, " x ".join(map(str, shape)), f"{peak} times the {unit}"])


def print_peak(name: str) -> None:
    """In a process of its own, on Linux: how far one step lifts the resident set."""

    def kilobytes(field: str) -> int:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(field))

    kind, job, shape, unit = PEAKS[name]
    getattr(kind(2, 4, shape[2]), job)()()
    p = kind(*shape)
    step = getattr(p, job)()
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")  # forget the peak so far
    before = kilobytes("VmRSS")
    _held = step()
    print(f"{(kilobytes('VmHWM') - before) * 1024 / getattr(p, unit).nbytes:.1f}")


SECTIONS = {
    f.__name__: f
    for f in (
        headline, arithmetic, derivatives, scaling, pruning, queries, varying, memory, portable,
    )
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--other", metavar="PYTHON")
    parser.add_argument("--no-peer", dest="peer", action="store_false", help="skip pytorch-crf")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--peak-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    torch.set_num_threads(options.threads)
    warnings.filterwarnings("ignore", message=".*arg_constraints.*")
    if options.peak_of:
        return print_peak(options.peak_of)
    if options.serve:
        return serve()
    print_machine()
    warm_up()
    for name in options.sections or SECTIONS:
        SECTIONS[name](options)
    return None


if __name__ == "__main__":
    main()
