"""The kernels in JAX's own operators, for any device. They compute in the dtype of the scores."""

from chaincrf.jax.traced.moments import (
    covariance,
    entropy,
    gradient,
    kl,
    likelihood,
    likelihood_ahead,
    log_marginals,
    log_marginals_gradient,
    marginals,
)
from chaincrf.jax.traced.paths import sample, span_gradient, span_log_probs, top_k

__all__ = [
    "covariance", "entropy", "gradient", "kl", "likelihood", "likelihood_ahead", "log_marginals",
    "log_marginals_gradient", "marginals", "sample", "span_gradient", "span_log_probs", "top_k",
]  # fmt: skip
