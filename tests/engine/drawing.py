"""Random cases: from Hypothesis, or from plain seeds on JAX and the Triton kernels.

Triton must also be tested on a GPU machine that has no Hypothesis, and in the interpreter, which
has time for only a few cases.
"""

import os
import random

from tests.gpu.running import sized

# How many cases there is time for where each new shape costs a compilation.
COMPILED = {"jax-native": 6, "jax-portable": 3}


def one_of(*options):
    return lambda pick: pick(options)


def given(*makers):
    """Each maker builds one argument, from a function that picks an item of a sequence."""

    def decorate(test):
        def run(backend):
            count = int(os.environ.get("EXAMPLES", COMPILED.get(backend, sized(60, 7))))
            if backend == "triton" or backend in COMPILED:
                for seed in range(count):
                    pick = random.Random(f"{test.__name__} {seed}").choice
                    print(f"case {seed}")
                    test(*(make(pick) for make in makers))
                return

            import hypothesis
            from hypothesis import strategies as st

            @st.composite
            def arguments(draw):
                return [make(lambda options: draw(st.sampled_from(options))) for make in makers]

            search = hypothesis.given(arguments())(lambda drawn: test(*drawn))
            hypothesis.settings(max_examples=count)(hypothesis.seed(test.__name__)(search))()

        run.pytestmark = getattr(test, "pytestmark", [])
        return run

    return decorate
