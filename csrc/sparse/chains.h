// Calls the CRF kernels on the sparse model's emissions, and reads its sequences.
#pragma once

#include <exception>

#include "simd/buffer.h"
#include "simd/lanes.h"
#include "sparse/api.h"

namespace chaincrf::sparse {

inline int64_t length_of(const Sequences& sequences, int64_t row) {
  return sequences.bounds[row + 1] - sequences.bounds[row];
}

inline void stop_if_cancelled(const Sequences& sequences) {
  if (__atomic_load_n(sequences.is_cancelled, __ATOMIC_RELAXED)) throw std::exception();
}

inline Tokens tokens_of(const Sequences& sequences, int64_t row) {
  char* const record = sequences.records[row];
  const int64_t length = length_of(sequences, row);
  return {record, length, reinterpret_cast<const int64_t*>(record)[length]};
}

// Makes a Chain of emissions (batch, length, pitch). The model has no start or end scores.
class Chains {
 public:
  explicit Chains(const Features& features) : features_(features), zeros_(features.labels, 0) {}

  Chain of(const double* transitions, double* emissions, int64_t batch, int64_t length) const {
    const Scores scores{grid(emissions, length), {const_cast<double*>(transitions)}, &zeros_[0],
                        &zeros_[0]};
    return {1, batch, length, features_.labels, scores, {}, features_.constraints, {nullptr, 1}};
  }

  Grid grid(double* values, int64_t length) const {
    return {values, length * features_.pitch, features_.pitch};
  }

  int64_t best_path(const double* transitions, double* emissions, int64_t length,
                    int32_t* path) const {
    const Chain chain = of(transitions, emissions, 1, length);
    int64_t found;
    const DecodeArgs args{path, &found};
    return checked(chaincrf_decode(&chain, &args));
  }

  static int64_t checked(int64_t status) {
    if (status == kFailed) throw std::bad_alloc();
    return status & kNotFinite;
  }

 private:
  const Features& features_;
  Buffer<double> zeros_;
};

// Where a token's label is known, set the emissions of all other labels to -inf.
inline void forbid_other_labels(const int32_t* labels, int64_t length, int64_t pitch,
                                double* emissions) {
  for (int64_t t = 0; t < length; ++t) {
    for (int64_t j = 0; labels[t] >= 0 && j < pitch; ++j) {
      if (j != labels[t]) emissions[t * pitch + j] = -kInf;
    }
  }
}

// Runs the body of an entry point. An exception becomes kFailed.
template <class Body>
int64_t guarded(Body body) {
  try {
    return body();
  } catch (const std::exception&) {
    return kFailed;
  }
}

}  // namespace chaincrf::sparse
