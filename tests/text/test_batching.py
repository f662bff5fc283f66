import random

from chaincrf.text.batching import sorted_batches

LENGTHS = random.Random(0).choices(range(1, 120), k=1001)


def test_batches_keep_to_the_budget_with_little_padding():
    batches = list(sorted_batches(LENGTHS, 1000))
    positions = [len(batch) * max(LENGTHS[index] for index in batch) for batch in batches]
    assert sorted(i for batch in batches for i in batch) == list(range(len(LENGTHS)))
    assert max(positions) <= 1000
    assert sum(positions) < 1.05 * sum(LENGTHS)


def test_long_sentences_do_not_pad_the_short_ones():
    assert list(sorted_batches([3, 5000, 3, 400, 3], 1000)) == [[1], [3], [0, 2, 4]]


def test_a_least_share_keeps_shorter_sentences_out_of_a_batch_with_room():
    lengths = [4, 8, 3, 8]
    assert list(sorted_batches(lengths, 1000)) == [[1, 3, 0, 2]]
    assert list(sorted_batches(lengths, 1000, least_share=0.5)) == [[1, 3, 0], [2]]
    assert list(sorted_batches(lengths, 1000, least_share=1)) == [[1, 3], [0], [2]]
