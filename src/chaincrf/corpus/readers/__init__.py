"""From a file's text, a `Source`, to its sentences. `chaincrf.corpus.reading` picks the reader.

Readers that find tokens with tags end in `layers`: `table`, `conllu`, `inline` and `paired`. Those
that find text with spans end in `standoff`: `brat`, `markup`, `offset_lines` and `webanno`.
`records` finds either. The other modules serve these.
"""
