// Loops over the tags of one position, a vector at a time.
#pragma once

#include "simd/simd.h"

namespace chaincrf {

// One value for each tag, padded to whole vectors. A count of vectors N > 0 is known at compile
// time, which unrolls every loop over tags; N = 0 leaves it to run time.
template <class S, int W = kVectorBytes / sizeof(S), int N = 0>
struct Lanes : Simd<S, W> {
  using Base = Simd<S, W>;
  using typename Base::V;

  int tags;

  explicit Lanes(int tags) : tags(tags) {}

  CHAINCRF_INLINE int64_t size() const { return N ? N * W : (tags + W - 1) / W * W; }

  // body(j) for the first tag j of each vector.
  template <class Body>
  CHAINCRF_INLINE void each(Body body) const {
    each_below(N ? N * W : tags, body);
  }

  // body(j, values) over an array of exactly `tags` values, with `fill` for the padding.
  template <class From, class Body>
  CHAINCRF_INLINE void read(const From* from, S fill, Body body) const {
    const int last = int(size()) - W;
    each_below(last, [&](int j) { body(j, Base::load(from + j)); });
    body(last, Base::load_first(from + last, tags - last, fill));
  }

  // Fill an array of exactly `tags` values with values(j).
  template <class To, class Values>
  CHAINCRF_INLINE void write(To* to, Values values) const {
    const int last = int(size()) - W;
    each_below(last, [&](int j) { Base::store(to + j, values(j)); });
    Base::store_first(to + last, values(last), tags - last);
  }

  // Prefetch an array of `tags` values. The hardware's prefetcher misses short arrays when reads
  // alternate between several of them, or go backwards.
  template <bool kToWrite = false, class E>
  CHAINCRF_INLINE void prefetch(const E* values) const {
    for (int j = 0; j < tags; j += 64 / sizeof(E)) __builtin_prefetch(values + j, kToWrite);
  }

 private:
  template <class Body>
  static CHAINCRF_INLINE void each_below(int end, Body body) {
    if constexpr (N) {
      CHAINCRF_UNROLL for (int j = 0; j < end; j += W) body(j);
    } else {
      for (int j = 0; j < end; j += W) body(j);
    }
  }
};

// Call body(lanes) with the float layout that suits this many tags.
template <class Body>
void with_float_lanes(int tags, Body body) {
  constexpr int W = kVectorBytes / sizeof(float);
  if (tags <= 4) return body(Lanes<float, 4, 1>(tags));
  if constexpr (W >= 8) {
    if (tags <= 8) return body(Lanes<float, 8, 1>(tags));
  }
  if constexpr (W >= 16) {
    if (tags <= 16) return body(Lanes<float, 16, 1>(tags));
    if (tags <= 24) return body(Lanes<float, 8, 3>(tags));
  }
  if (tags <= 2 * W) return body(Lanes<float, W, 2>(tags));
  if (tags <= 3 * W) return body(Lanes<float, W, 3>(tags));
  body(Lanes<float, W>(tags));
}

}  // namespace chaincrf
