"""Building sentences from what a reader found: from tags on tokens, or from spans on texts."""
