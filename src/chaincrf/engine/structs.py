"""The structs of csrc/api.h. Loading a library checks each field against the library's own."""

import struct
from collections.abc import Callable


class Struct:
    """The layout of one C struct.

    A field is a 64-bit integer or an address, unless `types` gives it "d" (a double) or a struct.
    `pack` takes every field by name, an inner struct as its flat values, and returns the bytes.
    """

    def __init__(self, name: str, fields: str, **types: "Struct | str") -> None:
        self.format, self.offsets, values = "", {}, []
        for field in fields.split():
            kind = types.get(field, "q")
            self.offsets[field] = struct.calcsize(self.format)
            self.format += kind if isinstance(kind, str) else kind.format
            values.append(field if isinstance(kind, str) else f"*{field}")
        self.size = struct.calcsize(self.format)
        # Generated code, because filling a ctypes Structure takes six times as long.
        source = f"lambda *, {', '.join(self.offsets)}: pack({', '.join(values)})"
        self.pack: Callable[..., bytes] = eval(source, {"pack": struct.Struct(self.format).pack})
        STRUCTS[name] = self


def flat(packed: bytes) -> tuple[int, ...]:
    """The values of a packed struct of integers, for use inside another."""
    return tuple(memoryview(packed).cast("q"))


STRUCTS: dict[str, Struct] = {}

Grid = Struct("Grid", "data row_stride position_stride")
Scores = Struct("Scores", "emissions transitions start end", emissions=Grid, transitions=Grid)
Threads = Struct("Threads", "parallel_for count")
Chain = Struct(
    "Chain",
    "is_double batch length tags scores mask constraints threads varies",
    scores=Scores, mask=Grid, threads=Threads,
)  # fmt: skip
LikelihoodArgs = Struct(
    "LikelihoodArgs",
    "tags ignores ignore_index weights scale per_token rows total gradient",
    tags=Grid, scale="d", gradient=Scores,
)  # fmt: skip
MarginalsArgs = Struct("MarginalsArgs", "marginals", marginals=Grid)
LogMarginalsArgs = Struct("LogMarginalsArgs", "values gradient", values=Grid, gradient=Scores)
ExpectationArgs = Struct("ExpectationArgs", "direction values", direction=Scores)
CovarianceArgs = Struct(
    "CovarianceArgs", "direction weights expected product", direction=Scores, product=Scores
)
TopKArgs = Struct("TopKArgs", "k tags scores")
DecodeArgs = Struct("DecodeArgs", "tags lengths")
SampleArgs = Struct("SampleArgs", "count uniforms tags")
SpansArgs = Struct(
    "SpansArgs", "tags count bounds before after values gradient", tags=Grid, gradient=Scores
)

# Those of csrc/tagger/api.h.
Gram = Struct("Gram", "column second third bits slots keys")
Trie = Struct("Trie", "edges kinds", edges=Gram)
Dictionary = Struct(
    "Dictionary", "trie numbers per_word per_unit", trie=Trie, per_word="d", per_unit="d"
)
Lookup = Struct("Lookup", "gram offset size rows scale stride width column")
Dense = Struct("Dense", "weights depth panels width")
Embedding = Struct("Embedding", "lookups inner count dense", dense=Dense)
Convolution = Struct("Convolution", "gap gain shift bias dense", dense=Dense)
Head = Struct(
    "Head", "window network outputs tags scores", window=Embedding, network=Dense, scores=Scores
)
Tagger = Struct(
    "Tagger",
    "by_character columns grams gram_count margin lexicon entry width recurrent paired layers "
    "layer_count cws pos ner",
    entry=Embedding,
)
TagArgs = Struct(
    "TagArgs",
    "table units limits bounds rows dictionary top_k entropy found room emissions threads",
    threads=Threads,
)

# Those of csrc/sparse/api.h.
Python = Struct(
    "Python",
    "PyDict_Type PyList_Type PyUnicode_Type PyBytes_Type PyFloat_Type PyLong_Type PyBool_Type "
    "PyObject_Type Py_DecRef PyDict_Next PyList_Size PyList_GetItem PyUnicode_GetLength "
    "PyUnicode_AsUCS4 PyUnicode_AsUTF8AndSize PyBytes_AsStringAndSize PyBytes_FromStringAndSize "
    "PyFloat_AsDouble PyLong_AsDouble PyCapsule_New PyCapsule_GetPointer PyErr_Occurred "
    "PyErr_Clear PyErr_NoMemory",
)
Sequences = Struct("Sequences", "records bounds labels weights is_cancelled")
Features = Struct("Features", "labels size starts label_of pitch is_used constraints")
PairsArgs = Struct("PairsArgs", "sequences rows count attributes pairs sums", sequences=Sequences)
LossArgs = Struct(
    "LossArgs",
    "sequences rows count weights c2 matrices gradients loss threads",
    sequences=Sequences,
    c2="d",
    threads=Threads,
)
EpochArgs = Struct(
    "EpochArgs",
    "sequences rows count algorithm step weights extra rate shrink max_step slack "
    "is_sensitive loss",
    sequences=Sequences,
    **dict.fromkeys(["rate", "shrink", "max_step", "slack"], "d"),
)
Search = Struct(
    "Search",
    "size memories c1 point gradient origin origin_gradient steepest direction history sums "
    "threads",
    c1="d",
    threads=Threads,
)
