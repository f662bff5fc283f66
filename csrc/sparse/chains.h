// Reads the sparse model's sequences, and guards its entry points.
#pragma once

#include <exception>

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
