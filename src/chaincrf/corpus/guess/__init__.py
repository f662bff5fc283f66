"""Filling in what a spec leaves open. The guesser proposes a spec, and builds no sentence.

`layout` looks at a sample of the file for its format and columns. Once a reader has cut the file
by that, `labels` looks at the labels for their roles, their scheme and the unit of their offsets.
"""
