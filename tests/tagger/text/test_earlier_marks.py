"""Long texts with a folder that does not record which end marks its spans cross."""

import pickle
import re
from pathlib import Path

from chaincrf import Tagger
from tests.tagger.predict.test_documents import quotations


def test_spans_that_cross_sentence_ends_survive_with_a_folder_of_version_2():
    """It was trained on `quotations(150, 0, 0.3)`, most of which are one sentence."""
    tagger = Tagger.load(Path(__file__).parent / "saved" / "v2-quotations")
    text = "".join(x.text for x in quotations(200, 1, 0.3))
    for one in (tagger, pickle.loads(pickle.dumps(tagger))):
        assert [x["text"] for x in one.tag([text])[0]["entities"]] == re.findall("“.*?”", text)
