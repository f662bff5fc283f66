"""The table of formats, and a reader for each shape. A reader follows a spec and guesses nothing.

It gives `Rows`, of tokens with tags or of texts with spans, for `builders` to build on.
"""
