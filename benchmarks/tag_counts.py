"""Loss and backward against the tag count, as a table and as the README's plot.

Usage: python benchmarks/tag_counts.py [--plot FILE.svg] [--rounds N] [--threads N]
"""

import argparse
from pathlib import Path

import torch
from speed import Problem
from timing import duration, medians, print_header, print_machine, print_row

BATCH, LENGTH = 32, 128
TAG_COUNTS = [4, 9, 13, 17, 21, 25, 32, 48, 64, 128]
LINES = {"pytorch-crf": "#d55e00", "chaincrf": "#0072b2", "softmax (cross_entropy)": "#777777"}


def measure(rounds: int) -> list[dict[str, float]]:
    """All the tag counts take turns too, or a slow spell of the machine would bend the lines."""
    jobs = {}
    for num_tags in TAG_COUNTS:
        p = Problem(BATCH, LENGTH, num_tags)
        for name, job in zip(LINES, [p.pytorch_crf(), p.ours(), p.softmax()], strict=True):
            jobs[f"{name} {num_tags}"] = job
    seconds = medians(jobs, rounds)
    return [{name: seconds[f"{name} {num_tags}"] for name in LINES} for num_tags in TAG_COUNTS]


def plot(times: list[dict[str, float]], path: Path) -> None:
    from matplotlib import pyplot, rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chaincrf"}):
        figure, axes = pyplot.subplots(figsize=(6.4, 3), layout="constrained")
        for name, colour in LINES.items():
            axes.loglog(TAG_COUNTS, [t[name] * 1e3 for t in times], ".-", color=colour, label=name)
        ticks = [4, 9, 17, 32, 64, 128]
        axes.set_xticks(ticks, map(str, ticks))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.set(xlabel="tags", ylabel="ms")
        threads = torch.get_num_threads()
        axes.set_title(f"Loss and backward, {BATCH} rows of {LENGTH}, {threads} CPU threads")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, help="needs matplotlib")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print_machine()
    print_header(f"Loss and backward at {BATCH} x {LENGTH}", "tags", *LINES, "softmaxes")
    times = measure(options.rounds)
    for num_tags, seconds in zip(TAG_COUNTS, times, strict=True):
        _, ours, softmax = values = seconds.values()
        print_row([num_tags, *map(duration, values), f"{ours / softmax:.2f}"])
    if options.plot:
        plot(times, options.plot)


if __name__ == "__main__":
    main()
