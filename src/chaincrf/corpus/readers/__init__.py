"""From a file's text, a `Source`, to its sentences. `chaincrf.corpus.reading` picks the reader.

Readers: `table` (CoNLL, CSV, TSV), `conllu`, `inline` (segmented, word/TAG), `records` (JSON) and
`brat`. Those that find tokens with tags end in `layers`, and those that find text with spans in
`standoff`. The other modules serve these.
"""
