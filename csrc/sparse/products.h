// From weights to emissions, and from the emissions' gradient to the weights'.
#pragma once

#include <cstring>
#include <vector>

#include "simd/lanes.h"
#include "sparse/api.h"

namespace chaincrf::sparse {

// body(weight, label) for each feature of the attribute.
template <class Body>
CHAINCRF_INLINE void each_feature(const Features& features, int32_t attribute, Body body) {
  const int64_t end = features.starts[attribute + 1];
  for (int64_t at = features.starts[attribute]; at < end; ++at) body(at, features.label_of[at]);
}

// body(attribute, value, token) over one sequence.
template <class Body>
CHAINCRF_INLINE void each_attribute(const Sequences& sequences, int64_t row, Body body) {
  const int64_t first = sequences.bounds[row];
  for (int64_t t = first; t < sequences.bounds[row + 1]; ++t) {
    for (int64_t n = sequences.firsts[t], end = sequences.firsts[t + 1]; n < end; ++n) {
      if (sequences.values[n] != 0) body(sequences.attributes[n], sequences.values[n], t - first);
    }
  }
}

// The matrix from the weights to the emissions of a few sequences, padded to one length. Its
// entries are listed flat, so that a product has no branch to guess and no look-up to wait for.
class Matrix {
 public:
  void fill(const Features& features, const Sequences& sequences, const int64_t* rows,
            int64_t count, int64_t length) {
    pitch_ = features.pitch;
    for (Entries& entries : entries_) entries.places.clear(), entries.values.clear();
    for (int64_t r = 0; r < count; ++r) {
      each_attribute(sequences, rows[r], [&](int32_t attribute, double value, int64_t t) {
        const int64_t start = features.starts[attribute], line = (r * length + t) * pitch_;
        const bool is_full = features.starts[attribute + 1] - start == pitch_;
        Entries& entries = entries_[2 * is_full + (value != 1)];
        const auto add = [&](int64_t weight, int64_t label) {
          entries.places.push_back({uint32_t(weight), uint32_t(line + label)});
          if (value != 1) entries.values.push_back(value);
        };
        is_full ? add(start, 0) : each_feature(features, attribute, add);
      });
    }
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
  struct Place {
    uint32_t weight, emission;
  };
  struct Entries {
    std::vector<Place> places;
    std::vector<double> values;  // none if all are 1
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
      const double* value = entries_[kind + 1].values.data();
      for (const Place place : entries_[kind + 1].places) one(place, *value++);
    };
    over(0,
         [=](Place place, double value) { body(std::integral_constant<int, 1>(), place, value); });
    over(2, [=, pitch = uint32_t(pitch_)](Place place, double value) {
      for (uint32_t j = 0; j < pitch; j += 4) {
        body(std::integral_constant<int, 4>(), Place{place.weight + j, place.emission + j}, value);
      }
    });
  }

  int64_t pitch_ = 0;
  // Single features, and then attributes with a weight for every label; each without and with
  // values.
  Entries entries_[4];
};

}  // namespace chaincrf::sparse
