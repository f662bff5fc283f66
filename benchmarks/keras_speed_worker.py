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
from pathlib import Path

import numpy as np

NAME = sys.argv[1]
BURST_SECONDS = 0.05
FIT_STEPS, VOCABULARY = 6, 20_000

if NAME == "tensorflow-addons":
    from tensorflow_addons import text
else:
    from chaincrf.keras import text

Job = Callable[[], list]


def crf_loss(inputs, transitions, tags, lengths):
    return -text.crf_log_likelihood(inputs, tags, lengths, transitions)[0]


def softmax_loss(inputs, transitions, tags, lengths):
    """The framework's own fused form, which is faster than Keras's."""
    if NAME == "jax":
        import jax

        return -jax.numpy.take_along_axis(jax.nn.log_softmax(inputs), tags[..., None], 2)
    if NAME == "torch":
        from torch.nn.functional import cross_entropy

        return cross_entropy(inputs.flatten(0, 1), tags.flatten().long(), reduction="none")
    import tensorflow as tf

    return tf.nn.sparse_softmax_cross_entropy_with_logits(tags, inputs)


LOSSES = {"train": crf_loss, "softmax": softmax_loss}


def on_tensorflow(job: str, *arrays: np.ndarray) -> Job:
    import tensorflow as tf

    def train(inputs, transitions, tags, lengths):
        with tf.GradientTape() as tape:
            tape.watch([inputs, transitions])
            loss = tf.reduce_mean(LOSSES[job](inputs, transitions, tags, lengths))
        gradients = tape.gradient(loss, [inputs, transitions], unconnected_gradients="zero")
        return loss, *map(tf.convert_to_tensor, gradients)

    def decode(inputs, transitions, tags, lengths):
        return text.crf_decode(inputs, transitions, lengths)[::-1]

    shapes = [(None, None, len(arrays[1])), arrays[1].shape, (None, None), (None,)]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
    function = tf.function(train if job in LOSSES else decode).get_concrete_function(*specs)
    tensors = list(map(tf.constant, arrays))
    return lambda: function(*tensors)


def on_jax(job: str, *arrays: np.ndarray) -> Job:
    import jax

    def loss(inputs, transitions, tags, lengths):
        return LOSSES[job](inputs, transitions, tags, lengths).mean()

    def decode(inputs, transitions, tags, lengths):
        return text.crf_decode(inputs, transitions, lengths)[::-1]

    function = jax.jit(jax.value_and_grad(loss, (0, 1)) if job in LOSSES else decode)
    tensors = jax.device_put(arrays)
    return lambda: jax.block_until_ready(function(*tensors))


def on_torch(job: str, *arrays: np.ndarray) -> Job:
    import torch

    inputs, transitions, tags, lengths = map(torch.from_numpy, arrays)
    if job == "decode":
        return lambda: text.crf_decode(inputs, transitions, lengths)[::-1]
    leaves = inputs.requires_grad_(), transitions.requires_grad_()

    def train():
        loss = LOSSES[job](inputs, transitions, tags, lengths).mean()
        return loss.detach(), torch.autograd.grad(loss, leaves, allow_unused=True)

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


@functools.cache
def example(job: str, batch: int, length: int, num_tags: int) -> tuple:
    """The BiLSTM of examples/keras_tagger.py under BIOES, and a few batches for it."""
    sys.path.append(str(Path(__file__).parents[1]))
    import keras

    from chaincrf import TagSet
    from examples import keras_tagger

    tag_set = TagSet.for_types([f"T{i}" for i in range(num_tags // 4)], "BIOES")
    if job == "fit":
        model = keras_tagger.build_model(VOCABULARY, tag_set, "bilstm")
        model.compile("adam")
    else:
        model = keras.Model(*keras_tagger.build_encoder(VOCABULARY, num_tags, "bilstm")[:2])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"])
    random = np.random.default_rng(0)
    x = random.integers(1, VOCABULARY, (FIT_STEPS * batch, length, 3), "int32")
    x[np.arange(length) >= random.integers(length - 15, length + 1, (len(x), 1))] = 0
    whole = [i for i, label in enumerate(tag_set.labels) if label[0] in "OS"]
    return model, x, random.choice(whole, x.shape[:2]).astype("int32")


def steps_of_fit(job: str, batch: int, length: int, num_tags: int) -> list[float]:
    """From each step's end to the next one's. A callback makes Keras wait for a step's results."""
    import keras

    model, x, y = example(job, batch, length, num_tags)
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: ends.append(time.perf_counter())
    )
    model.fit(x, y, batch, callbacks=[clock], verbose=0)
    return np.diff(ends).tolist()


def timed(run: Job) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


for line in sys.stdin:
    job, shape = json.loads(line)
    if job.startswith("fit"):
        print(json.dumps({"seconds": steps_of_fit(job, *shape)}), flush=True)
        continue
    run, answer = prepare(job, *shape)
    seconds = [timed(run)]
    while sum(seconds) < BURST_SECONDS:
        seconds.append(timed(run))
    # The first call after another contestant finds cold caches, which matters if it is short.
    print(json.dumps({"seconds": seconds[1:] or seconds, "answer": answer}), flush=True)
