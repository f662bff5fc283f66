// From weights to emissions, and from the emissions' gradient to the weights'.
#pragma once

#include <cstring>
#include <numeric>
#include <vector>

#include "simd/simd.h"
#include "sparse/chains.h"

namespace chaincrf::sparse {

// body(weight, label) for each feature of the attribute.
template <class Body>
CHAINCRF_INLINE void each_feature(const Features& features, int32_t attribute, Body body) {
  const int64_t end = features.starts[attribute + 1];
  for (int64_t at = features.starts[attribute]; at < end; ++at) body(at, features.label_of[at]);
}

// body(attribute, value, token) for each attribute of a row whose value is not 0.
template <class Body>
CHAINCRF_INLINE void each_attribute(const Sequences& sequences, int64_t row, Body body) {
  const Tokens tokens = tokens_of(sequences, row);
  for (int64_t t = 0, length = length_of(sequences, row); t < length; ++t) {
    for (int64_t n = tokens.firsts[t], end = tokens.firsts[t + 1]; n < end; ++n) {
      if (tokens.values[n] != 0) body(tokens.occurrences[n].attribute, tokens.values[n], t);
    }
  }
}

// The sparse matrix from the weights to the emissions of a few sequences, padded to one length. Its
// entries are in flat lists, so that a product has no unpredictable branch and no indirection.
class Matrix {
 public:
  bool is_filled() const { return pitch_ > 0; }

  void fill(const Features& features, const Sequences& sequences, const int64_t* rows,
            int64_t count, int64_t length) {
    const int64_t pitch = features.pitch, *const starts = features.starts;
    const int32_t* const label_of = features.label_of;
    // body(kind, first weight, entries, value, first emission) for each attribute
    const auto each_run = [&](auto body) {
      for (int64_t r = 0; r < count; ++r) {
        each_attribute(sequences, rows[r], [&](int32_t attribute, double value, int64_t t) {
          const int64_t start = starts[attribute], size = starts[attribute + 1] - start;
          const int kind = (size == pitch ? kFull : kSingle) + (value != 1 ? kWithValues : 0);
          body(kind, start, size == pitch ? 1 : size, value, (r * length + t) * pitch);
        });
      }
    };
    std::fill_n(bounds_, kKinds + 1, 0);
    each_run([&](int kind, int64_t start, int64_t size, double, int64_t) {
      bounds_[kind + 1] += size;
      __builtin_prefetch(label_of + start);
    });
    std::partial_sum(bounds_, bounds_ + kKinds + 1, bounds_);
    places_.resize(bounds_[kKinds]);
    values_.resize(bounds_[kKinds] - bounds_[kWithValues]);
    int64_t next[kKinds];
    std::copy_n(bounds_, kKinds, next);
    each_run([&](int kind, int64_t start, int64_t size, double value, int64_t line) {
      const int64_t at = std::exchange(next[kind], next[kind] + size);
      // A full attribute's first label is 0.
      for (int64_t n = 0; n < size; ++n) {
        places_[at + n] = {uint32_t(start + n), uint32_t(line + label_of[start + n])};
      }
      if (value != 1) std::fill_n(values_.begin() + (at - bounds_[kWithValues]), size, value);
    });
    pitch_ = uint32_t(pitch);
  }

  CHAINCRF_HOT void emit(const double* weights, double* emissions) const {
    each([=](auto width, int64_t weight, int64_t emission, double value) {
      add(emissions + emission, value * load<width>(weights + weight));
    });
  }

  // to += scale * (the gradient for the weights, given that for the emissions). If `is_used` is
  // given, the weights that are only padding get nothing.
  CHAINCRF_HOT void gather(const double* by_emission, double scale, const uint8_t* is_used,
                           double* to) const {
    each([=](auto width, int64_t weight, int64_t emission, double value) {
      auto term = scale * value * load<width>(by_emission + emission);
      if constexpr (width > 1) {
        if (is_used) term *= as_doubles(is_used + weight);
      }
      add(to + weight, term);
    });
  }

  // Start to load the entries into the cache. GCC drops the call unless it is inlined.
  CHAINCRF_INLINE void prefetch() const {
    for (size_t n = 0; n < places_.size(); n += 64 / sizeof(Place)) __builtin_prefetch(&places_[n]);
  }

 private:
  // The kinds of entry. One is a single feature, or all those of an attribute that has a weight for
  // every label. Either may add kWithValues; without that, its value is 1.
  static constexpr int kSingle = 0, kFull = 1, kWithValues = 2, kKinds = 4;

  using Four = Vec<double, 4>;

  struct Place {
    uint32_t weight, emission;
  };

  template <int Width>
  static CHAINCRF_INLINE auto load(const double* from) {
    if constexpr (Width == 1) return *from;
    else return Simd<double, 4>::load(from);
  }

  static CHAINCRF_INLINE void add(double* to, double term) { *to += term; }
  static CHAINCRF_INLINE void add(double* to, Four term) {
    Simd<double, 4>::store(to, load<4>(to) + term);
  }

  // Four flags as 0 or 1. Compilers convert bytes one at a time, so this looks them up.
  static CHAINCRF_INLINE Four as_doubles(const uint8_t* flags) {
    alignas(32) static constexpr double kBits[16][4] = {
        {0, 0, 0, 0}, {1, 0, 0, 0}, {0, 1, 0, 0}, {1, 1, 0, 0}, {0, 0, 1, 0}, {1, 0, 1, 0},
        {0, 1, 1, 0}, {1, 1, 1, 0}, {0, 0, 0, 1}, {1, 0, 0, 1}, {0, 1, 0, 1}, {1, 1, 0, 1},
        {0, 0, 1, 1}, {1, 0, 1, 1}, {0, 1, 1, 1}, {1, 1, 1, 1}};
    const uint32_t bytes = flags[0] | flags[1] << 8 | flags[2] << 16 | flags[3] << 24;
    return load<4>(kBits[bytes * 0x01020408 >> 24]);
  }

  // body(width, weight, emission, value), for runs of one or of four labels.
  template <class Body>
  CHAINCRF_INLINE void each(Body body) const {
    const auto over = [this](int kind, auto one) {
      const Place* const places = places_.data();
      for (int64_t n = bounds_[kind], end = bounds_[kind + 1]; n < end; ++n) one(places[n], 1.0);
      kind += kWithValues;
      const double* value = values_.data() + (bounds_[kind] - bounds_[kWithValues]);
      for (int64_t n = bounds_[kind], end = bounds_[kind + 1]; n < end; ++n) {
        one(places[n], *value++);
      }
    };
    over(kSingle, [=](Place place, double value) {
      body(std::integral_constant<int, 1>(), place.weight, place.emission, value);
    });
    // The first few runs are unrolled, and for most label sets they are all.
    const int64_t pitch = pitch_;
    with_constant<1, 6>(int(pitch / 4), [&](auto unrolled) {
      constexpr int64_t kUnrolled = 4 * decltype(unrolled)::value;
      over(kFull, [=](Place place, double value) {
        const auto run = [=](int64_t j) {
          body(std::integral_constant<int, 4>(), place.weight + j, place.emission + j, value);
        };
        CHAINCRF_UNROLL for (int64_t j = 0; j < kUnrolled; j += 4) run(j);
        for (int64_t j = kUnrolled; j < pitch; j += 4) run(j);
      });
    });
  }

  uint32_t pitch_ = 0;
  int64_t bounds_[kKinds + 1];  // where each kind's places start
  std::vector<Place> places_;
  std::vector<double> values_;  // of the places from bounds_[kWithValues] on
};

}  // namespace chaincrf::sparse
