// Reports the library's struct layouts and counters, and the processor's instruction sets.
#include <cstddef>
#include <string>

#include "crf/batch.h"
#include "sparse/api.h"
#include "tagger/api.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

int64_t chaincrf_rows_in_double() { return chaincrf::rows_in_double; }

int64_t chaincrf_cpu_level() {
#if defined(__x86_64__)
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
  // The operating system must also save the wider registers.
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xE6;
  unsigned saved;
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has(saved, kYmmState) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2))
    return 0;
  const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  return has(saved, kZmmState) && has(b, avx512) ? 2 : 1;
#else
  return 0;
#endif
}

#define FIELD(name) add(struct_name + "." #name, offsetof(Struct, name));
#define STRUCT(name, fields)               \
  {                                        \
    using Struct = chaincrf::name;         \
    const std::string struct_name = #name; \
    add(struct_name, sizeof(Struct));      \
    fields                                 \
  }

const char* chaincrf_layout() {
  static const std::string layout = [] {
    std::string text;
    const auto add = [&](const std::string& name, size_t bytes) {
      text += name + "=" + std::to_string(bytes) + " ";
    };
    STRUCT(Grid, FIELD(data) FIELD(row_stride) FIELD(position_stride))
    STRUCT(Scores, FIELD(emissions) FIELD(transitions) FIELD(start) FIELD(end))
    STRUCT(Threads, FIELD(parallel_for) FIELD(count))
    STRUCT(Chain, FIELD(is_double) FIELD(batch) FIELD(length) FIELD(tags) FIELD(scores) FIELD(mask)
           FIELD(constraints) FIELD(threads) FIELD(varies))
    STRUCT(LikelihoodArgs, FIELD(tags) FIELD(ignores) FIELD(ignore_index) FIELD(weights)
           FIELD(scale) FIELD(per_token) FIELD(rows) FIELD(total) FIELD(gradient))
    STRUCT(MarginalsArgs, FIELD(marginals))
    STRUCT(LogMarginalsArgs, FIELD(values) FIELD(gradient))
    STRUCT(ExpectationArgs, FIELD(direction) FIELD(values))
    STRUCT(CovarianceArgs, FIELD(direction) FIELD(weights) FIELD(expected) FIELD(product))
    STRUCT(TopKArgs, FIELD(k) FIELD(tags) FIELD(scores))
    STRUCT(DecodeArgs, FIELD(tags) FIELD(lengths))
    STRUCT(SampleArgs, FIELD(count) FIELD(uniforms) FIELD(tags))
    STRUCT(SpansArgs, FIELD(tags) FIELD(count) FIELD(bounds) FIELD(before) FIELD(after)
           FIELD(values) FIELD(gradient))
    STRUCT(Gram, FIELD(column) FIELD(second) FIELD(third) FIELD(bits) FIELD(slots) FIELD(keys))
    STRUCT(Trie, FIELD(edges) FIELD(kinds))
    STRUCT(Dictionary, FIELD(trie) FIELD(numbers) FIELD(per_word) FIELD(per_unit))
    STRUCT(Lookup, FIELD(gram) FIELD(offset) FIELD(size) FIELD(rows) FIELD(scale) FIELD(stride)
           FIELD(width) FIELD(column))
    STRUCT(Dense, FIELD(weights) FIELD(depth) FIELD(panels) FIELD(width))
    STRUCT(Embedding, FIELD(lookups) FIELD(inner) FIELD(count) FIELD(dense))
    STRUCT(Convolution, FIELD(gap) FIELD(gain) FIELD(shift) FIELD(bias) FIELD(dense))
    STRUCT(Head, FIELD(window) FIELD(network) FIELD(outputs) FIELD(tags) FIELD(scores))
    STRUCT(Tagger, FIELD(by_character) FIELD(columns) FIELD(grams) FIELD(gram_count) FIELD(margin)
           FIELD(lexicon) FIELD(entry) FIELD(width) FIELD(recurrent) FIELD(paired) FIELD(layers)
           FIELD(layer_count) FIELD(cws) FIELD(pos) FIELD(ner))
    STRUCT(TagArgs, FIELD(table) FIELD(units) FIELD(limits) FIELD(bounds) FIELD(rows)
           FIELD(dictionary) FIELD(top_k) FIELD(entropy) FIELD(found) FIELD(room)
           FIELD(emissions) FIELD(threads))
    STRUCT(Python, FIELD(PyDict_Type) FIELD(PyList_Type) FIELD(PyUnicode_Type) FIELD(PyBytes_Type)
           FIELD(PyFloat_Type) FIELD(PyLong_Type) FIELD(PyBool_Type) FIELD(PyObject_Type)
           FIELD(Py_DecRef) FIELD(PyDict_Next) FIELD(PyList_Size) FIELD(PyList_GetItem)
           FIELD(PyUnicode_GetLength) FIELD(PyUnicode_AsUCS4) FIELD(PyUnicode_AsUTF8AndSize)
           FIELD(PyBytes_AsStringAndSize) FIELD(PyBytes_FromStringAndSize) FIELD(PyFloat_AsDouble)
           FIELD(PyLong_AsDouble) FIELD(PyCapsule_New) FIELD(PyCapsule_GetPointer)
           FIELD(PyErr_Occurred) FIELD(PyErr_Clear) FIELD(PyErr_NoMemory))
    STRUCT(Sequences, FIELD(records) FIELD(bounds) FIELD(labels) FIELD(weights) FIELD(is_cancelled))
    STRUCT(Features, FIELD(labels) FIELD(size) FIELD(starts) FIELD(label_of) FIELD(pitch)
           FIELD(is_used) FIELD(constraints))
    STRUCT(PairsArgs, FIELD(sequences) FIELD(rows) FIELD(count) FIELD(attributes) FIELD(pairs)
           FIELD(sums))
    STRUCT(LossArgs, FIELD(sequences) FIELD(rows) FIELD(count) FIELD(weights) FIELD(c2)
           FIELD(matrices) FIELD(gradients) FIELD(loss) FIELD(threads))
    STRUCT(EpochArgs, FIELD(sequences) FIELD(rows) FIELD(count) FIELD(algorithm) FIELD(step)
           FIELD(weights) FIELD(extra) FIELD(rate) FIELD(shrink) FIELD(max_step) FIELD(slack)
           FIELD(is_sensitive) FIELD(loss))
    STRUCT(Search, FIELD(size) FIELD(memories) FIELD(c1) FIELD(point) FIELD(gradient) FIELD(origin)
           FIELD(origin_gradient) FIELD(steepest) FIELD(direction) FIELD(history) FIELD(sums)
           FIELD(threads))
    return text;
  }();
  return layout.c_str();
}
