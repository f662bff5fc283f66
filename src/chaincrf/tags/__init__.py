"""Labels, their schemes, and the constraints that follow from those. Imports no framework."""
