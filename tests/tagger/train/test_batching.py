import random

import pytest

from chaincrf.tagger.train.batches import TrainingBatches

LENGTHS = random.Random(0).choices(range(1, 120), k=1001)


def positions(batch, lengths=LENGTHS):
    return len(batch) * max(lengths[index] for index in batch)


def padding(batches, lengths=LENGTHS):
    return sum(positions(batch, lengths) for batch in batches) / sum(lengths) - 1


def skewed(seed):
    draw = random.Random(seed).lognormvariate
    return [1 + int(draw(3, 1.3)) for _ in range(800)]


@pytest.mark.parametrize("lengths", [LENGTHS, *map(skewed, range(3))])
def test_an_epoch_has_every_sentence_once_within_both_budgets(lengths):
    batches = TrainingBatches(lengths, 16, 1000, seed=0)
    for epoch in map(batches.of_epoch, range(4)):
        assert len(epoch) == len(batches)
        assert sorted(i for batch in epoch for i in batch) == list(range(len(lengths)))
        assert max(map(len, epoch)) == 16
        assert all(len(batch) == 1 or positions(batch, lengths) <= 1000 for batch in epoch)
        assert padding(epoch, lengths) < 0.15


def test_one_long_text_adds_its_own_cost_and_no_more():
    lengths = [*LENGTHS, 5000]
    before, after = (TrainingBatches(x, 16, 2560, 0).of_epoch(0) for x in (LENGTHS, lengths))
    assert [1001] in after
    assert sorted(map(len, after)) == sorted([1, *map(len, before)])


def test_batches_change_with_the_seed_and_the_epoch_alone():
    def batches(seed, epoch):
        return TrainingBatches(LENGTHS, 16, 4000, seed).of_epoch(epoch)

    assert batches(0, 0) == batches(0, 0)
    for other in (batches(0, 1), batches(1, 0)):
        assert set(map(frozenset, other)) != set(map(frozenset, batches(0, 0)))
