"""Training. `run` settles a `plan` and its `examples`, and `loop` takes `learner`'s steps."""
