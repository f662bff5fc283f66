"""The readers, which turn a file's text into sentences. `chaincrf.corpus.reading` picks one.

`table`, `conllu`, `inline` and `paired` find tokens with tags, and pass them to `layers`. `brat`,
`markup`, `offset_lines` and `webanno` find text with spans, and pass it to `standoff`. `records`
does either. The other modules are their helpers.
"""
