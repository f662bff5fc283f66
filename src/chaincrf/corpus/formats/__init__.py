"""The table of formats, and a reader for each shape. A reader follows a spec and guesses nothing.

It gives `Rows` of tokens with tags, which `from_tags` builds into sentences, or `Annotated` texts
with spans, which `from_spans` builds.
"""
