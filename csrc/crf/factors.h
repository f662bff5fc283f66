// Exponentiated transitions, and their expected counts.
#pragma once

#include <optional>

#include "crf/matrix.h"

namespace chaincrf {

template <class S>
Table<S> exponentials(const Threads& threads, const Transitions& transitions) {
  using X = Simd<double>;
  return tabulate<S>(threads, transitions.pattern,
                     [&](int64_t cell) { return X::exp(X::load(&transitions.scores[cell])); });
}

// The exponentiated transitions, as a table and as a matrix for each direction. They are built once
// a call, and all threads read them.
template <class S, int W>
struct Factors {
  const Table<S> table;
  const Matrix<KahanSumProduct, S, W> forward, backward;

  Factors(const Threads& threads, Table<S> values)
      : table(std::move(values)), forward(threads, table, kFrom), backward(threads, table, kInto) {}
};

// Adds weight * factors[i, j] * u[t, i] * v[t, j] to counts[i, j]. Steps are collected, across
// rows too, so that one matrix product and one pass over the counts serve many of them.
template <class L>
class Counter {
 public:
  using S = typename L::Scalar;
  static constexpr int W = L::kWidth;

  Counter(L lanes, const Factors<S, W>& factors, double* counts)
      : lanes_(lanes),
        factors_(factors),
        pattern_(factors.table.pattern),
        counts_(counts),
        u_pitch_(pitch_for(int64_t(pattern_.sources.size()))),
        max_steps_(pattern_.pitch > 64 ? 256 : 64) {}

  // `u` and `v` have one line a step.
  void add(double weight, const S* u, const S* v, int64_t steps) {
    if (weight != weight_) flush();
    weight_ = weight;
    u_.reserve(max_steps_ * u_pitch_);
    v_.reserve(max_steps_ * pattern_.pitch);
    while (steps > 0) {
      const int64_t count = std::min({steps, max_steps_ - steps_, int64_t{64}});
      collect(factors_.forward, u, count, &u_[steps_ * u_pitch_], u_pitch_);
      collect(factors_.backward, v, count, &v_[steps_ * pattern_.pitch], pattern_.pitch);
      factors_.forward.edges.each_product(count, u, v, lanes_.size(), [&](int64_t edge, S sum) {
        const int64_t cell = pattern_.first_edge + edge;
        counts_[cell] += weight * factors_.table[cell] * sum;
      });
      u += count * lanes_.size(), v += count * lanes_.size(), steps -= count;
      if ((steps_ += count) == max_steps_) flush();
    }
  }

  // Add the collected steps to the counts, which are incomplete until then.
  void flush() {
    constexpr int64_t kLines = 48;
    if (steps_ == 0) return;
    const int64_t pitch = pattern_.pitch, sources = int64_t(pattern_.sources.size());
    const Lanes<double> doubles(int(pattern_.targets.size()));
    const double weight = weight_;
    sums_.reserve(kLines * pitch);
    for (int64_t first = 0; first < sources; first += kLines) {
      const int64_t lines = std::min(kLines, sources - first);
      product<SumProduct, S, W>(lines, (doubles.tags + W - 1) / W,
                                {&u_[first], 1, u_pitch_, &v_[0], pitch, &sums_[0], pitch, steps_});
      for (int64_t i = 0; i < lines; ++i) {
        double* const to = counts_ + (first + i) * pitch;
        const S* const factors = &factors_.table[(first + i) * pitch];
        doubles.read(&sums_[i * pitch], 0, [&](int j, auto sum) {
          doubles.store(to + j, doubles.load(to + j) + sum * doubles.load(factors + j) * weight);
        });
      }
    }
    steps_ = 0;
  }

 private:
  template <class Matrix>
  void collect(const Matrix& matrix, const S* from, int64_t steps, S* to, int64_t pitch) const {
    const L lanes = lanes_;
    if (!pattern_.is_dense()) return matrix.gather.apply(steps, from, lanes.size(), to, pitch);
    for (; steps > 0; --steps, from += lanes.size(), to += pitch) {
      lanes.each([&](int j) { L::store(to + j, L::load(from + j)); });
    }
  }

  const L lanes_;
  const Factors<S, W>& factors_;
  const Pattern& pattern_;
  double* const counts_;
  const int64_t u_pitch_, max_steps_;  // short sums also keep float's precision
  Buffer<S> u_, v_, sums_;
  int64_t steps_ = 0;
  double weight_ = 0;
};

}  // namespace chaincrf
