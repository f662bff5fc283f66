"""Train a BiLSTM or a CNN with a CRF in Keras, for entities, word segmentation or POS tags.

    python examples/keras_tagger.py ner train.conll dev.conll test.conll --encoder cnn

The files may be in any format that chaincrf reads, and KERAS_BACKEND may name any back end.
"""

import argparse
import itertools
from collections import Counter
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from chaincrf import TagSet
from chaincrf.corpus import read
from chaincrf.keras import CRF, ModelWithCRFLoss

PADDING, UNKNOWN = 0, 1
BATCH_SIZE = 32


class Example(NamedTuple):
    units: list[str]  # characters or words
    spans: list[tuple[int, int, str]]  # the entities, words or POS tags, counted in units


def load(path, task, by_character):
    corpus = read(path)
    for notice in corpus.notices:
        print(f"note: {path}: {notice}")
    if task not in corpus.tasks:
        raise SystemExit(f"{path} has no labels for {task}, only for: {', '.join(corpus.tasks)}")
    if by_character is None:
        by_character = "cws" in corpus.tasks and task != "pos"  # a script with no spaces
    examples = []
    for sentence in corpus:
        offsets = sentence.offsets
        if by_character:
            offsets = [(i, i + 1) for start, stop in offsets for i in range(start, stop)]
        if task == "ner" and sentence.entities is not None:
            spans = sentence.spans(offsets)
        elif task == "cws" and sentence.has_words:
            edges = np.cumsum([0, *map(len, sentence.tokens)]).tolist()
            spans = [(start, stop, "") for start, stop in itertools.pairwise(edges)]
        elif task == "pos" and sentence.pos is not None:
            spans = [(i, i + 1, tag) for i, tag in enumerate(sentence.pos)]
        else:
            continue
        examples.append(Example([sentence.text[start:stop] for start, stop in offsets], spans))
    return examples, by_character


def features(units, by_character):
    """A few strings for each unit. Those beside the unit itself carry over to unseen words."""
    if by_character:
        pairs = ["2" + a + b for a, b in zip(["^", *units], [*units, "$"], strict=True)]
        return [("1" + unit, pairs[i], pairs[i + 1]) for i, unit in enumerate(units)]
    return [
        (
            "w" + word.lower(),
            "s" + word[-3:].lower(),
            f"c{word[0].isupper()}{word.isalpha()}{word[-1].lower()}",
        )
        for word in units
    ]


class Batches(keras.utils.PyDataset):
    """Sentences of like length, padded to a few widths so that a compiler meets few shapes."""

    def __init__(self, rows, tags=None):
        super().__init__()
        self.rows, self.tags = rows, tags
        self.counts = np.bincount(np.concatenate(rows).ravel())
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        groups = [order[i : i + BATCH_SIZE] for i in range(0, len(order), BATCH_SIZE)]
        # Keras on TensorFlow takes the width for fixed unless the first two batches differ in it.
        self.groups = groups[-1:] + groups[:-1]

    def __len__(self):
        return len(self.groups)

    def __getitem__(self, index):
        chosen = self.groups[index]
        width = -(-len(self.rows[chosen[-1]]) // 16) * 16
        x = keras.utils.pad_sequences([self.rows[i] for i in chosen], width, padding="post")
        if self.tags is None:
            return (x,)
        # New text is full of unknown features, so training hides some, and rare ones most.
        x[(x != PADDING) & (np.random.random(x.shape) < 4 / (4 + self.counts[x]))] = UNKNOWN
        return x, keras.utils.pad_sequences([self.tags[i] for i in chosen], width, padding="post")


def build_encoder(vocabulary_size, num_tags, encoder):
    """The input, a score for each tag at each position, and the mask."""
    ids = keras.Input(shape=(None, 3), dtype="int32")
    mask = keras.ops.not_equal(ids[:, :, 0], PADDING)
    x = layers.Embedding(vocabulary_size, 32)(ids)
    x = layers.Dropout(0.25)(x)
    x = layers.Reshape((-1, 3 * 32))(x)
    if encoder == "bilstm":
        x = layers.Bidirectional(layers.LSTM(64, return_sequences=True))(x, mask=mask)
    else:
        # A convolution knows no mask: zeroing the padding keeps it from changing the result.
        on = keras.ops.cast(mask[:, :, None], x.dtype)
        for dilation in (1, 2):
            convolution = layers.Conv1D(96, 3, padding="same", dilation_rate=dilation)
            x = x + layers.ReLU()(convolution(x * on))
    return ids, layers.Dense(num_tags)(layers.Dropout(0.25)(x)), mask


def build_model(vocabulary_size, tag_set, encoder):
    ids, scores, mask = build_encoder(vocabulary_size, len(tag_set), encoder)
    crf = CRF(lr_multiplier=3, use_boundary=True, constraints=tag_set)
    return ModelWithCRFLoss(keras.Model(ids, crf(scores, mask=mask)))


def f1(model, examples, batches, tag_set):
    """Over exact spans. For POS tags, that is the accuracy."""
    correct = total = 0
    order = itertools.chain(*batches.groups)
    for i, tags in zip(order, model.predict(batches, verbose=0), strict=True):
        gold, predicted = set(examples[i].spans), set(tag_set.spans(tags))
        correct, total = correct + len(gold & predicted), total + len(gold) + len(predicted)
    return 200 * correct / max(total, 1)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["ner", "cws", "pos"])
    for split in ("train", "dev", "test"):
        parser.add_argument(split)
    parser.add_argument("--encoder", choices=["bilstm", "cnn"], default="bilstm")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    keras.utils.set_random_seed(args.seed)

    train, by_character = load(args.train, args.task, None)
    dev, test = (load(path, args.task, by_character)[0] for path in (args.dev, args.test))
    types = sorted({span[2] for example in train for span in example.spans})
    scheme = {"ner": "BIOES", "cws": "BMES", "pos": "none"}[args.task]
    tag_set = TagSet.for_types(types, scheme, outside=args.task == "ner")
    index = {label: i for i, label in enumerate(tag_set.labels)}
    tags = [[index[x] for x in tag_set.tags(spans, len(units))] for units, spans in train]

    seen = Counter(f for e in train for unit in features(e.units, by_character) for f in unit)
    vocabulary = {f: i for i, f in enumerate((f for f, n in seen.items() if n > 1), UNKNOWN + 1)}

    def batches(examples, tags=None):
        rows = (features(example.units, by_character) for example in examples)
        ids = [
            np.array([[vocabulary.get(f, UNKNOWN) for f in unit] for unit in row]) for row in rows
        ]
        return Batches(ids, tags)

    train_batches, dev_batches = batches(train, tags), batches(dev)
    model = build_model(len(vocabulary) + 2, tag_set, args.encoder)
    rate = keras.optimizers.schedules.CosineDecay(0.01, args.epochs * len(train_batches))
    model.compile(optimizer=keras.optimizers.Adam(rate))

    def score_dev(epoch, logs):
        logs["dev_f1"] = f1(model, dev, dev_batches, tag_set)

    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=score_dev),
        keras.callbacks.EarlyStopping(
            "dev_f1", patience=args.epochs, mode="max", restore_best_weights=True
        ),
    ]
    history = model.fit(train_batches, epochs=args.epochs, callbacks=callbacks, verbose=2).history
    result = f1(model, test, batches(test), tag_set)
    print(f"{args.task}, {args.encoder}: dev F1 {max(history['dev_f1']):.2f}, test F1 {result:.2f}")
    return result


if __name__ == "__main__":
    main()
