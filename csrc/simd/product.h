// The matrix product that every recursion spends its time in, over either semiring.
#pragma once

#include <algorithm>

#include "simd/lanes.h"

namespace chaincrf {

struct SumProduct {
  static constexpr double kZero = 0, kOne = 1;
  static constexpr bool kCompensated = false;
  template <class V>
  static CHAINCRF_INLINE V times(V a, V b) { return a * b; }
  template <class V>
  static CHAINCRF_INLINE V plus(V a, V b) { return a + b; }
};

// Kahan summation over blocks of a few terms. In a plain sum, each small term after a dominant one
// can lose half a unit in the last place, and all in the same direction.
struct KahanSumProduct : SumProduct {
  static constexpr bool kCompensated = true;
};

struct MaxSum {
  static constexpr double kZero = -kInf, kOne = 0;
  static constexpr bool kCompensated = false;
  template <class V>
  static CHAINCRF_INLINE V times(V a, V b) { return a + b; }
  template <class V>
  static CHAINCRF_INLINE V plus(V a, V b) { return a > b ? a : b; }
};

// Columns are taken in panels of three vectors. The last four vectors make two panels of two,
// because a panel of one has too few independent sums to hide their latency.
inline int64_t panel_count(int64_t vectors) { return (vectors + 2) / 3; }
inline int64_t panel_start(int64_t vectors, int64_t panel) {
  return std::clamp<int64_t>(vectors - 2 * (panel_count(vectors) - panel), 0, 3 * panel);
}

// A value of b_depth which says that b is stored panel by panel, to be read in one stream.
constexpr int64_t kPacked = 0;

template <class S>
struct Operands {
  const S* a;  // [row, k]
  int64_t a_row, a_depth;
  const S* b;  // [k, column]
  int64_t b_depth;
  S* c;  // [row, column]
  int64_t c_row;
  int64_t depth;
};

// Computes R rows by N vectors of the result, in registers.
template <class Ring, class S, int W, int R, int N>
CHAINCRF_HOT void tile(const Operands<S>& m, int64_t row, int64_t column) {
  using X = Simd<S, W>;
  const bool packed = m.b_depth == kPacked;
  const S *a = m.a + row * m.a_row, *b = m.b + (packed ? column * m.depth : column);
  const int64_t a_row = m.a_row, a_depth = m.a_depth, b_depth = packed ? N * W : m.b_depth;
  S* const out = m.c + row * m.c_row + column;
  const int64_t c_row = m.c_row;
  typename X::V c[R][N];
  const auto each_sum = [&](auto body) {
    CHAINCRF_UNROLL for (int r = 0; r < R; ++r) {
      CHAINCRF_UNROLL for (int n = 0; n < N; ++n) body(c[r][n], r, n, out + r * c_row + n * W);
    }
  };
  const auto add_terms = [&](int64_t count) {
    for (; count > 0; --count) {
      a += a_depth;
      b += b_depth;
      typename X::V line[N];
      CHAINCRF_UNROLL for (int n = 0; n < N; ++n) line[n] = X::load(b + n * W);
      each_sum([&](auto& sum, int r, int n, S*) {
        sum = Ring::plus(sum, Ring::times(X::splat(a[r * a_row]), line[n]));
      });
    }
  };
  each_sum([&](auto& sum, int r, int n, S*) {
    sum = Ring::times(X::splat(a[r * a_row]), X::load(b + n * W));
  });

  // A plain sum of this many terms keeps the whole step's relative error below 1e-6.
  constexpr int64_t kBlock = 13;
  if (!Ring::kCompensated || sizeof(S) > 4 || m.depth <= kBlock) {
    add_terms(m.depth - 1);
    return each_sum([](auto& sum, int, int, S* to) { X::store(to, sum); });
  }
  add_terms(kBlock - 1);
  each_sum([](auto& sum, int, int, S* to) { X::store(to, sum), sum = X::splat(0); });
  int64_t left = m.depth - kBlock;
  for (; left > kBlock; left -= kBlock) {
    add_terms(kBlock);
    each_sum([](auto& sum, int, int, S* to) {
      const auto before = X::load(to), total = before + sum;
      sum -= total - before;
      X::store(to, total);
    });
  }
  add_terms(left);
  each_sum([](auto& sum, int, int, S* to) { X::store(to, X::load(to) + sum); });
}

// Computes N vectors of columns, for every row.
template <class Ring, class S, int W, int N>
CHAINCRF_INLINE void panel(const Operands<S>& m, int64_t rows, int64_t column) {
  int64_t row = 0;
  if constexpr (9 * N + 2 <= kRegisters) {
    for (; row + 8 <= rows; row += 8) tile<Ring, S, W, 8, N>(m, row, column);
  }
  for (; row + 4 <= rows; row += 4) tile<Ring, S, W, 4, N>(m, row, column);
  if (rows - row == 3) tile<Ring, S, W, 3, N>(m, row, column);
  if (rows - row == 2) tile<Ring, S, W, 2, N>(m, row, column);
  if (rows - row == 1) tile<Ring, S, W, 1, N>(m, row, column);
}

// c[row, :] = plus over k of times(a[row, k], b[k, :]), for depth >= 1. Each entry takes its
// terms in the order of k, so a row's result does not depend on the rows beside it.
template <class Ring, class S, int W>
CHAINCRF_INLINE void product(int64_t rows, int64_t vectors, const Operands<S>& m,
                             bool last_panel_first = false) {
  const int64_t panels = panel_count(vectors);
  for (int64_t n = 0; n < panels; ++n) {
    const int64_t p = last_panel_first ? panels - 1 - n : n, first = panel_start(vectors, p);
    with_constant<1, 3>(int(panel_start(vectors, p + 1) - first),
                        [&](auto width) { panel<Ring, S, W, width>(m, rows, first * W); });
  }
}

}  // namespace chaincrf
