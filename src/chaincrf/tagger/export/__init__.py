"""Exporting a model, so that it tags with neither torch nor transformers."""
