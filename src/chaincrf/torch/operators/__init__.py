"""One file for each torch operator, with its checks, its shapes and its derivative.

The gradient of the log-partition is the marginals, and the gradient of those is a covariance
(Wainwright and Jordan 2008, section 3.4). A higher derivative raises an error, and so does forward
mode. Whatever branches on a tensor's values happens inside an operator, so that a compiled graph
sees one opaque node.
"""
