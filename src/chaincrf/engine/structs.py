"""The structs of csrc/api.h. Loading a library checks each field against the library's own."""

from ctypes import Structure, c_double, c_int64


def _struct(name: str, fields: str, **types: type) -> type[Structure]:
    """A field is a 64-bit integer or an address, unless `types` says otherwise."""
    members = [(field, types.get(field, c_int64)) for field in fields.split()]
    STRUCTS[name] = type(name, (Structure,), {"_fields_": members, "__slots__": ()})
    return STRUCTS[name]


STRUCTS: dict[str, type[Structure]] = {}

Grid = _struct("Grid", "data row_stride position_stride")
Scores = _struct("Scores", "emissions transitions start end", emissions=Grid)
Threads = _struct("Threads", "parallel_for count")
Chain = _struct(
    "Chain",
    "is_double batch length tags scores mask constraints threads",
    scores=Scores, mask=Grid, threads=Threads,
)  # fmt: skip
LikelihoodArgs = _struct(
    "LikelihoodArgs",
    "tags ignores ignore_index weights scale per_token rows total gradient",
    tags=Grid, scale=c_double, gradient=Scores,
)  # fmt: skip
MarginalsArgs = _struct("MarginalsArgs", "marginals", marginals=Grid)
ExpectationArgs = _struct("ExpectationArgs", "direction values", direction=Scores)
CovarianceArgs = _struct(
    "CovarianceArgs", "direction weights expected product", direction=Scores, product=Scores
)
TopKArgs = _struct("TopKArgs", "k tags scores")
DecodeArgs = _struct("DecodeArgs", "tags lengths")
SampleArgs = _struct("SampleArgs", "count uniforms tags")
SpansArgs = _struct("SpansArgs", "tags count bounds before after log_probs", tags=Grid)
LstmArgs = _struct(
    "LstmArgs",
    "batch length distinct rest_size size own_gates which rest weights lengths states threads",
    threads=Threads,
)
