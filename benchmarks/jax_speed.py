"""The speed of chaincrf.jax, compiled, beside a softmax and the textbook `lax.scan`.

Usage: python benchmarks/jax_speed.py [--rounds N]
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import duration, medians, print_header, print_machine, print_row

from chaincrf.jax import LinearChain

SHAPES = [(32, 128, 17), (32, 512, 17), (32, 128, 64), (16, 128, 265), (1, 40, 17)]


def softmax(emissions: jax.Array, transitions: jax.Array, tags: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(emissions), tags[:, :, None], 2).mean()


def ours(emissions: jax.Array, transitions: jax.Array, tags: jax.Array) -> jax.Array:
    return -LinearChain(emissions, transitions).log_prob(tags).mean()


def scan(emissions: jax.Array, transitions: jax.Array, tags: jax.Array) -> jax.Array:
    def step(alpha: jax.Array, here: jax.Array) -> tuple[jax.Array, None]:
        return jax.nn.logsumexp(alpha[:, :, None] + transitions, 1) + here, None

    alpha, _ = jax.lax.scan(step, emissions[:, 0], emissions[:, 1:].swapaxes(0, 1))
    gold = jnp.take_along_axis(emissions, tags[:, :, None], 2).sum((1, 2))
    gold += transitions[tags[:, :-1], tags[:, 1:]].sum(1)
    return (jax.nn.logsumexp(alpha, 1) - gold).mean()


def compiled(loss: Callable, backend: str, arrays: tuple) -> tuple[Callable, float]:
    """The job, and the seconds that its first call took."""
    os.environ["CHAINCRF_BACKEND"] = backend
    function = jax.jit(jax.value_and_grad(loss, (0, 1)))

    def job(given: tuple = arrays) -> object:
        return jax.block_until_ready(function(*given))

    start = time.perf_counter()
    job()
    return job, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    rounds, random = parser.parse_args().rounds, np.random.default_rng(0)
    contestants = {"native": (ours, "native"), "traced": (ours, "portable"), "lax.scan": (scan, "")}
    if jax.default_backend() == "cpu":
        print_machine()
    else:
        print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
        del contestants["native"]
    title = "Loss and gradient, in softmaxes; in brackets the first call"
    shares = "traced over lax.scan", "the same, when a row fails the guard"
    print_header(title, "batch x length x tags", "softmax", *contestants, *shares)
    for shape in SHAPES:
        scores = random.normal(size=shape), random.uniform(-0.1, 0.1, shape[2:] * 2)
        arrays = jax.device_put((*scores, random.integers(shape[2], size=shape[:2])))
        made = {name: compiled(*how, arrays) for name, how in contestants.items()}
        jobs = {name: job for name, (job, _) in made.items()}
        np.testing.assert_allclose([job()[0] for job in jobs.values()], scan(*arrays), 1e-4)
        no_path = arrays[0].at[0, 0].set(-jnp.inf), *arrays[1:]
        others = {"softmax": compiled(softmax, "", arrays)[0]}
        t = medians(jobs | others | {"redone": partial(jobs["traced"], no_path)}, rounds)
        cells = [f"{t[name] / t['softmax']:.2f} ({made[name][1]:.2f} s)" for name in jobs]
        cells += [f"{t[name] / t['lax.scan']:.2f}" for name in ("traced", "redone")]
        print_row([" x ".join(map(str, shape)), duration(t["softmax"]), *cells])


if __name__ == "__main__":
    main()
