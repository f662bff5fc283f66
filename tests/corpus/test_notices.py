import pickle

from chaincrf.corpus.notices import Notice, NoticeLog


def test_a_log_counts_every_event_and_keeps_only_the_first_lines():
    log, later = NoticeLog(), NoticeLog()
    for line in range(1000, 0, -1):
        (later if line % 2 else log).add("clash", "a key clashed", line)
    log.absorb(later)
    assert log.notices() == (Notice("clash", "a key clashed", 1000, (1, 2, 3, 4, 5)),)
    assert len(pickle.dumps(log)) < 200
