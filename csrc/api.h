// The C interface. src/chaincrf/engine/structs.py has the same structs, and interface.py beside it
// says what each function computes. Strides count elements.
#pragma once

#include <cstdint>

#if defined(_WIN32)
#define CHAINCRF_API extern "C" __declspec(dllexport)
#else
#define CHAINCRF_API extern "C" __attribute__((visibility("default")))
#endif

namespace chaincrf {

static_assert(sizeof(void*) == 8, "the structs are laid out for 64-bit pointers");

// An array indexed [row, position]. Any further dimension is contiguous.
struct Grid {
  void* data;
  int64_t row_stride, position_stride;

  template <class E>
  E* at(int64_t row, int64_t position = 0) const {
    return static_cast<E*>(data) + row * row_stride + position * position_stride;
  }
};

// These arrays hold float or double, as Chain::is_double says. So does every other `void*` below.
struct Scores {
  Grid emissions;
  Grid transitions;  // a stride of 0 where the rows, or the positions, share a matrix
  void *start, *end;
};

using RangeTask = void (*)(int64_t begin, int64_t end, void* context);
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, RangeTask, void*);

struct Threads {
  ParallelFor parallel_for;  // null for the library's own threads
  int64_t count;
};

struct Chain {
  int64_t is_double, batch, length, tags;
  Scores scores;
  Grid mask;                   // bytes; may be null
  const uint8_t* constraints;  // (T + 2, T); may be null
  Threads threads;
  int64_t varies;  // whether any transitions, or their gradient, may differ by row or position
};

struct LikelihoodArgs {
  Grid tags;  // int64; null asks for the log-partition
  int64_t ignores, ignore_index;
  const void* weights;  // may be null
  double scale;
  int64_t per_token;
  double* rows;
  void* total;
  Scores gradient;  // all null, or none
};

struct MarginalsArgs {
  Grid marginals;
};

struct LogMarginalsArgs {
  Grid values;      // the results. With a gradient it is an input: their weights, 0 for -inf
  Scores gradient;  // all null, or none
};

struct ExpectationArgs {
  Scores direction;
  double* values;
};

struct CovarianceArgs {
  Scores direction;
  const void* weights;
  void* expected;
  Scores product;
};

struct TopKArgs {
  int64_t k;
  int64_t* tags;
  void* scores;
};

struct DecodeArgs {
  int32_t* tags;  // (B, L): each row's path, from its first slot on
  int64_t* lengths;
};

struct SampleArgs {
  int64_t count;
  const double* uniforms;
  int64_t* tags;
};

struct SpansArgs {
  Grid tags;
  int64_t count;
  const int64_t* bounds;
  const uint8_t *before, *after;  // may be null
  void* values;                   // the results. With a gradient it is an input: their weights
  Scores gradient;                // all null, or none
};

// A kernel returns a set of these flags, or kFailed if it could not get memory or a thread.
// kLateStart says that a row's first position is masked.
enum Status : int64_t { kFailed = -1, kNotFinite = 1, kLateStart = 2 };

}  // namespace chaincrf

CHAINCRF_API int64_t chaincrf_likelihood(const chaincrf::Chain*, const chaincrf::LikelihoodArgs*);
CHAINCRF_API int64_t chaincrf_marginals(const chaincrf::Chain*, const chaincrf::MarginalsArgs*);
CHAINCRF_API int64_t chaincrf_log_marginals(const chaincrf::Chain*,
                                            const chaincrf::LogMarginalsArgs*);
CHAINCRF_API int64_t chaincrf_expectation(const chaincrf::Chain*, const chaincrf::ExpectationArgs*);
CHAINCRF_API int64_t chaincrf_covariance(const chaincrf::Chain*, const chaincrf::CovarianceArgs*);
CHAINCRF_API int64_t chaincrf_top_k(const chaincrf::Chain*, const chaincrf::TopKArgs*);
CHAINCRF_API int64_t chaincrf_decode(const chaincrf::Chain*, const chaincrf::DecodeArgs*);
CHAINCRF_API int64_t chaincrf_sample(const chaincrf::Chain*, const chaincrf::SampleArgs*);
CHAINCRF_API int64_t chaincrf_spans(const chaincrf::Chain*, const chaincrf::SpansArgs*);

// A handler for XLA's foreign function interface: an XLA_FFI_CallFrame in, an error or null out.
CHAINCRF_API void* chaincrf_xla(void* call_frame);

// How many float rows have been recomputed in double since the library was loaded.
CHAINCRF_API int64_t chaincrf_rows_in_double();
// The best build that this processor runs: 0 for the baseline, 1 for AVX2, 2 for AVX-512.
CHAINCRF_API int64_t chaincrf_cpu_level();
// Each struct's size and each field's offset, as in "Grid=24 Grid.data=0 ...".
CHAINCRF_API const char* chaincrf_layout();
