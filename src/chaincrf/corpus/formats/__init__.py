"""One reader for each family of formats. Each takes a `Source` and gives its sentences."""
