// Viterbi's product, without the tags that cannot win.
#pragma once

#include "crf/transitions.h"
#include "simd/product.h"

namespace chaincrf {

// The lowest and the highest transition in each line of the Pattern's block, with -inf for padding.
// The block leaves out what a tagging scheme forbids, so the lowest is finite there too.
template <class S, int W>
struct Extremes {
  const Table<S>& table;
  const Lanes<S, W> targets, sources;  // no sources if the block is not large
  const Buffer<S> lowest, highest;

  Extremes(const Threads& threads, const Table<S>& table)
      : table(table),
        targets(int(table.pattern.targets.size())),
        sources(is_large(table.pattern) ? int(table.pattern.sources.size()) : 0),
        lowest(sources.size(), -kInf),
        highest(sources.size(), -kInf) {
    using X = Simd<S, W>;
    in_parts(threads, sources.tags, targets.tags, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const S* const line = &table[i * table.pattern.pitch];
        auto high = X::splat(line[0]), minus_low = -high;
        targets.read(line, line[0], [&](int, auto v) {
          high = X::max(v, high), minus_low = X::max(-v, minus_low);
        });
        lowest[i] = -X::highest(minus_low), highest[i] = X::highest(high);
      }
    });
  }

  // A small block is multiplied in less time than it takes to choose among its lines.
  bool is_large(const Pattern& pattern) const {
    constexpr int kFewestVectors = 96;
    return int64_t(pattern.sources.size()) * targets.size() >= kFewestVectors * W;
  }
};

// c[j] = max_i (a[i] + block[i, j]), over the contenders i only.
//
// Every c[j] is at least floor = max_i (a[i] + lowest[i]). A tag with a[i] + highest[i] < floor
// therefore gives no maximum, nor ties with one. Rounding never reverses the order of two sums, so
// c is the full product to the last bit.
template <class S, int W>
class PrunedProduct {
 public:
  explicit PrunedProduct(const Extremes<S, W>& extremes)
      : extremes_(extremes), contenders_(kMaxGroup * extremes.sources.size()) {}

  // Computes m.c, unless it returns false because the full product is faster.
  CHAINCRF_INLINE bool apply(int64_t rows, const Operands<S>& m) {
    if (extremes_.sources.tags == 0 || --pause_ >= 0) return false;
    if (choose(rows, m)) return next_pause_ = 0, multiply(rows, m), true;
    // Scores that are too even tend to stay so, and each look at them costs time.
    pause_ = std::exchange(next_pause_, std::min(2 * next_pause_ + 1, kLongestPause));
    return false;
  }

 private:
  using X = Simd<S, W>;
  using V = typename X::V;

  static constexpr int kLongestPause = 31;
  // The full product shares each line among several rows, so a line costs it this many times less.
  static constexpr int kLineCost = 3;
  static constexpr int kPanel = 8;

  // Lists the contenders, row after row. Returns whether they are few enough.
  CHAINCRF_HOT bool choose(int64_t rows, const Operands<S>& m) {
    const Lanes<S, W> sources = extremes_.sources;
    const S *const lowest = extremes_.lowest.data(), *const highest = extremes_.highest.data();
    int32_t *next = contenders_.data(), *const most = next + rows * sources.tags / kLineCost;
    S floors[kMaxGroup];
    for (int64_t r = 0; r < rows; r += 4) {
      V four[4] = {};
      up_to_four(rows - r, [&](int n) {
        const S* const a = m.a + (r + n) * m.a_row;
        V floor = X::splat(std::numeric_limits<S>::lowest());  // above padding and impossible tags
        sources.each([&](int i) { floor = X::max(X::load(a + i) + X::load(lowest + i), floor); });
        four[n] = floor;
      });
      Simd<S, 4>::store(floors + r, X::highests(four));
    }
    for (int64_t r = 0; r < rows; ++r) {
      const S* const a = m.a + r * m.a_row;
      const V floor = X::splat(floors[r]);
      for (int first = 0; first < sources.tags; first += 64) {
        uint64_t bits = 0;
        for (int i = first, end = std::min(first + 64, sources.tags); i < end; i += W) {
          bits |= X::at_least(X::load(a + i) + X::load(highest + i), floor) << (i - first);
        }
        for (; bits; bits &= bits - 1) *next++ = first + __builtin_ctzll(bits);
      }
      if (next > most) return false;
      bounds_[r + 1] = next - contenders_.data();
    }
    return true;
  }

  CHAINCRF_HOT void multiply(int64_t rows, const Operands<S>& m) const {
    const int vectors = int(extremes_.targets.size() / W);
    for (int first = 0; first < vectors; first += kPanel) {
      with_constant<1, kPanel>(vectors - first, [&](auto count) {
        for (int64_t r = 0; r < rows; ++r) multiply_panel<count>(m, r, first * W);
      });
    }
  }

  template <int N>
  CHAINCRF_INLINE void multiply_panel(const Operands<S>& m, int64_t r, int64_t column) const {
    const S *const a = m.a + r * m.a_row, *const block = &extremes_.table[column];
    const int64_t pitch = extremes_.table.pattern.pitch;
    V c[N];
    CHAINCRF_UNROLL for (int n = 0; n < N; ++n) c[n] = X::splat(-kInf);
    for (int64_t k = bounds_[r]; k < bounds_[r + 1]; ++k) {
      const int64_t i = contenders_[k];
      CHAINCRF_UNROLL for (int n = 0; n < N; ++n) {
        c[n] = X::max(c[n], a[i] + X::load(block + i * pitch + n * W));
      }
    }
    CHAINCRF_UNROLL for (int n = 0; n < N; ++n) X::store(m.c + r * m.c_row + column + n * W, c[n]);
  }

  const Extremes<S, W>& extremes_;
  const Buffer<int32_t> contenders_;
  int64_t bounds_[kMaxGroup + 1] = {};  // where each row's contenders start
  int pause_ = 0, next_pause_ = 0;      // in steps
};

}  // namespace chaincrf
