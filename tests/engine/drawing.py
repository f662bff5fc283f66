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
    return lambda pick, varies: pick(options)


def given(*makers, also_varying=True):
    """Each maker builds one argument, from a function that picks an item of a sequence, and from
    whether the transitions are to vary. They do in a third of the cases."""

    def decorate(test):
        def run(backend):
            count = int(os.environ.get("EXAMPLES", COMPILED.get(backend, sized(60, 7))))
            varying = count // 3 if also_varying else 0
            search(backend, count - varying, False)
            if varying:
                search(backend, varying, True)

        def search(backend, count, varies):
            name = test.__name__ + " varying" * varies
            if backend == "triton" or backend in COMPILED:
                for seed in range(count):
                    pick = random.Random(f"{name} {seed}").choice
                    print(f"case {name} {seed}")
                    test(*(make(pick, varies) for make in makers))
                return

            import hypothesis
            from hypothesis import strategies as st

            @st.composite
            def arguments(draw):
                return [make(lambda x: draw(st.sampled_from(x)), varies) for make in makers]

            each = hypothesis.given(arguments())(lambda drawn: test(*drawn))
            hypothesis.settings(max_examples=count)(hypothesis.seed(name)(each))()

        run.pytestmark = getattr(test, "pytestmark", [])
        return run

    return decorate
