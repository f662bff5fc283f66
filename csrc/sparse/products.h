// From weights to emissions, and from the emissions' gradient to the weights'.
#pragma once

#include <cstring>
#include <vector>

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
  void fill(const Features& features, const Sequences& sequences, const int64_t* rows,
            int64_t count, int64_t length) {
    pitch_ = features.pitch;
    const int64_t pitch = pitch_, *const starts = features.starts;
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
    int64_t sizes[kKinds] = {};
    each_run([&](int kind, int64_t start, int64_t size, double, int64_t) {
      sizes[kind] += size;
      __builtin_prefetch(label_of + start);
    });
    Place* places[kKinds];
    double* values[kKinds];
    for (int kind = 0; kind < kKinds; ++kind) {
      entries_[kind].places.resize(sizes[kind]);
      if (kind & kWithValues) entries_[kind].values.resize(sizes[kind]);
      places[kind] = entries_[kind].places.data(), values[kind] = entries_[kind].values.data();
    }
    each_run([&](int kind, int64_t start, int64_t size, double value, int64_t line) {
      Place* const to = std::exchange(places[kind], places[kind] + size);
      // A full attribute's first label is 0.
      for (int64_t n = 0; n < size; ++n) {
        to[n] = {uint32_t(start + n), uint32_t(line + label_of[start + n])};
      }
      if (kind & kWithValues) values[kind] = std::fill_n(values[kind], size, value);
    });
  }

  CHAINCRF_HOT void emit(const double* weights, double* emissions) const {
    each([=](auto width, Place place, double value) {
      add<width>(emissions + place.emission, weights + place.weight, value);
    });
  }

  // to += scale * (the gradient for the weights, given that for the emissions)
  CHAINCRF_HOT void gather(const double* by_emission, double scale, double* to) const {
    each([=](auto width, Place place, double value) {
      add<width>(to + place.weight, by_emission + place.emission, scale * value);
    });
  }

 private:
  // The kinds of entry. One is a single feature, or all those of an attribute that has a weight for
  // every label. Either may add kWithValues; without that, its value is 1.
  static constexpr int kSingle = 0, kFull = 2, kWithValues = 1, kKinds = 4;

  struct Place {
    uint32_t weight, emission;
  };
  struct Entries {
    std::vector<Place> places;
    std::vector<double> values;
  };

  template <int Width>
  static CHAINCRF_INLINE void add(double* to, const double* from, double factor) {
    if constexpr (Width == 1) {
      *to += factor * *from;
    } else {
      Vec<double, Width> sum, term;
      std::memcpy(&sum, to, sizeof sum), std::memcpy(&term, from, sizeof term);
      sum += factor * term;
      std::memcpy(to, &sum, sizeof sum);
    }
  }

  // body(width, place, value), for runs of one or of four labels.
  template <class Body>
  CHAINCRF_INLINE void each(Body body) const {
    const auto over = [this](int kind, auto one) {
      for (const Place place : entries_[kind].places) one(place, 1.0);
      const double* value = entries_[kind + kWithValues].values.data();
      for (const Place place : entries_[kind + kWithValues].places) one(place, *value++);
    };
    over(kSingle,
         [=](Place place, double value) { body(std::integral_constant<int, 1>(), place, value); });
    over(kFull, [=, pitch = uint32_t(pitch_)](Place place, double value) {
      for (uint32_t j = 0; j < pitch; j += 4) {
        body(std::integral_constant<int, 4>(), Place{place.weight + j, place.emission + j}, value);
      }
    });
  }

  int64_t pitch_ = 0;
  Entries entries_[kKinds];
};

}  // namespace chaincrf::sparse
