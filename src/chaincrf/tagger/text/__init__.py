"""A text as the model sees it: its units, its passages, and the tags that each unit may take."""
