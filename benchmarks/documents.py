"""Score and time a model on a corpus's texts one by one, and joined into a single line.

    python benchmarks/documents.py MODEL FILE

The model needs a `ner` head. Times are the least CPU time of five runs.
"""

import argparse
import time
from itertools import accumulate

from chaincrf import Tagger
from chaincrf.corpus import read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("file")
    arguments = parser.parse_args()
    tagger, corpus = Tagger.load(arguments.model), read(arguments.file)
    gap = " " if tagger.unit == "word" else ""
    texts = [sentence.text for sentence in corpus]
    starts = list(accumulate((len(text + gap) for text in texts), initial=0))
    gold = {
        (at + entity.start, at + entity.stop, entity.type)
        for sentence, at in zip(corpus, starts, strict=False)
        for entity in sentence.entities or ()
    }
    for name, given in (("one by one", texts), ("joined", [gap.join(texts)])):
        seconds = []
        for _ in range(5):
            began = time.process_time()
            results = tagger.tag(given)
            seconds.append(time.process_time() - began)
        found = {
            (at + entity["start"], at + entity["end"], entity["label"])
            for result, at in zip(results, starts, strict=False)
            for entity in result["entities"]
        }
        f1 = 200 * len(gold & found) / (len(gold) + len(found))
        print(f"{name:10}  F1 {f1:.2f}  {1000 * min(seconds):.0f} ms")


if __name__ == "__main__":
    main()
