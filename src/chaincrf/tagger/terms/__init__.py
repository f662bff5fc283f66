"""A user's lists of terms: dictionaries, entity lists and lexicons."""
