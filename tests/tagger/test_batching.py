import random

from chaincrf.tagger.batching import tagging_batches, training_batches

LENGTHS = random.Random(0).choices(range(1, 120), k=1001)


def padding(batches):
    return sum(len(b) * max(LENGTHS[i] for i in b) for b in batches) / sum(LENGTHS) - 1


def test_an_epoch_has_every_sentence_once_with_little_padding():
    batches = training_batches(LENGTHS, 16, seed=0, epoch=0)
    assert sorted(i for batch in batches for i in batch) == list(range(len(LENGTHS)))
    assert sorted(map(len, batches)) == [9] + [16] * 62
    assert padding(batches) < 0.15


def test_batches_change_with_the_seed_and_the_epoch_alone():
    first = training_batches(LENGTHS, 16, 0, 0)
    assert first == training_batches(LENGTHS, 16, 0, 0)
    for other in (training_batches(LENGTHS, 16, 0, 1), training_batches(LENGTHS, 16, 1, 0)):
        assert set(map(frozenset, other)) != set(map(frozenset, first))


def test_tagging_batches_keep_to_the_budget():
    batches = list(tagging_batches(LENGTHS, 1000))
    assert sorted(i for batch in batches for i in batch) == list(range(len(LENGTHS)))
    assert all(len(b) * max(LENGTHS[i] for i in b) <= 1000 for b in batches)
    assert padding(batches) < 0.05


def test_long_sentences_do_not_pad_the_short_ones():
    assert list(tagging_batches([3, 5000, 3, 400, 3], 1000)) == [[1], [3], [0, 2, 4]]
