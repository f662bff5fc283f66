from hypothesis import given
from hypothesis import strategies as st

from chaincrf.corpus import Sentence
from chaincrf.corpus.spacing import spaced_text, spacing_cells
from chaincrf.text.tokens import tokenize


@given(st.text("a.北\\s|= \t\r\n\xa0\u3000").filter(str.strip), st.booleans())
def test_the_cells_give_the_text_again(text, skips_tokens):
    offsets = tokenize(text)[:: 1 + skips_tokens]
    tokens = tuple(text[start:stop] for start, stop in offsets)
    cells = spacing_cells(Sentence(text, tokens, offsets))
    assert spaced_text(tokens, cells) == (text, offsets)
    assert all(cell.split() == [cell] for cell in cells)
