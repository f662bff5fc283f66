"""The layer and the distribution for torch."""
