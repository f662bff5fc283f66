"""Scores, and the report on them."""
