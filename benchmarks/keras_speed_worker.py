"""One contestant of keras_speed.py: it reads a job a line, and answers with its times.

It also runs in the environment of tensorflow-addons, which has no chaincrf. The calls are the same
on both sides. On TensorFlow they are inside a plain `tf.function` whose batch size and length are
unknown, as in `fit` on batches of mixed lengths; on JAX, inside `jax.jit`.
"""

import functools
import json
import sys
import time
from collections.abc import Callable

import numpy as np

NAME = sys.argv[1]
BURST_SECONDS = 0.05

if NAME == "tensorflow-addons":
    from tensorflow_addons import text
else:
    from chaincrf.keras import text

Job = Callable[[], list]


def on_tensorflow(job: str, *arrays: np.ndarray) -> Job:
    import tensorflow as tf

    def train(inputs, transitions, tags, lengths):
        with tf.GradientTape() as tape:
            tape.watch([inputs, transitions])
            loss = -tf.reduce_mean(text.crf_log_likelihood(inputs, tags, lengths, transitions)[0])
        return loss, *map(tf.convert_to_tensor, tape.gradient(loss, [inputs, transitions]))

    def decode(inputs, transitions, tags, lengths):
        return text.crf_decode(inputs, transitions, lengths)[::-1]

    shapes = [(None, None, len(arrays[1])), arrays[1].shape, (None, None), (None,)]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
    function = tf.function(train if job == "train" else decode).get_concrete_function(*specs)
    tensors = list(map(tf.constant, arrays))
    return lambda: function(*tensors)


def on_jax(job: str, *arrays: np.ndarray) -> Job:
    import jax

    def loss(inputs, transitions, tags, lengths):
        return -text.crf_log_likelihood(inputs, tags, lengths, transitions)[0].mean()

    def decode(inputs, transitions, tags, lengths):
        return text.crf_decode(inputs, transitions, lengths)[::-1]

    function = jax.jit(jax.value_and_grad(loss, (0, 1)) if job == "train" else decode)
    tensors = jax.device_put(arrays)
    return lambda: jax.block_until_ready(function(*tensors))


def on_torch(job: str, *arrays: np.ndarray) -> Job:
    import torch

    inputs, transitions, tags, lengths = map(torch.from_numpy, arrays)
    if job == "decode":
        return lambda: text.crf_decode(inputs, transitions, lengths)[::-1]
    leaves = inputs.requires_grad_(), transitions.requires_grad_()

    def train():
        loss = -text.crf_log_likelihood(inputs, tags, lengths, transitions)[0].mean()
        return loss.detach(), torch.autograd.grad(loss, leaves)

    return train


@functools.cache
def prepare(job: str, batch: int, length: int, num_tags: int) -> tuple[Job, float]:
    """The job, compiled, and a number from its result for the contestants to agree on."""
    random = np.random.default_rng(0)
    run = {"jax": on_jax, "torch": on_torch}.get(NAME, on_tensorflow)(
        job,
        random.normal(size=(batch, length, num_tags)).astype("float32"),
        random.uniform(-0.1, 0.1, (num_tags, num_tags)).astype("float32"),
        random.integers(num_tags, size=(batch, length), dtype="int32"),
        np.full(batch, length, "int32"),
    )
    return run, float(np.asarray(run()[0]).sum())


def timed(run: Job) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


for line in sys.stdin:
    job, shape = json.loads(line)
    run, answer = prepare(job, *shape)
    seconds = [timed(run)]
    while sum(seconds) < BURST_SECONDS:
        seconds.append(timed(run))
    # The first call after another contestant finds cold caches, which matters if it is short.
    print(json.dumps({"seconds": seconds[1:] or seconds, "answer": answer}), flush=True)
