"""Opening a file as lines, as rows of cells or as records. Nothing here knows about labels."""
