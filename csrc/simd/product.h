// The matrix product that every recursion spends its time in, over either semiring.
#pragma once

#include "simd/lanes.h"

namespace chaincrf {

struct SumProduct {
  static constexpr bool kCompensated = false;
  template <class V>
  static CHAINCRF_INLINE V times(V a, V b) { return a * b; }
  template <class V>
  static CHAINCRF_INLINE V plus(V a, V b) { return a + b; }
};

// After a dominant term, each small one can lose half a rounding, all in the same direction. So
// this sums a few terms at a time, and carries what adding them to the total left over (Kahan).
struct CarefulSumProduct : SumProduct {
  static constexpr bool kCompensated = true;
};

struct MaxSum {
  static constexpr bool kCompensated = false;
  template <class V>
  static CHAINCRF_INLINE V times(V a, V b) { return a + b; }
  template <class V>
  static CHAINCRF_INLINE V plus(V a, V b) { return a > b ? a : b; }
};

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

// R rows by N vectors of the result, held in registers throughout.
template <class Ring, class S, int W, int R, int N>
CHAINCRF_HOT void tile(const Operands<S>& m, int64_t row, int64_t column) {
  using X = Simd<S, W>;
  const S *a = m.a + row * m.a_row, *b = m.b + column;
  const int64_t a_row = m.a_row, a_depth = m.a_depth, b_depth = m.b_depth;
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

  // With the step's other roundings, this many stay within 1e-6 of the sum.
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

// N vectors of columns, for every row.
template <class Ring, class S, int W, int N>
CHAINCRF_INLINE void panel(const Operands<S>& m, int64_t rows, int64_t column) {
  int64_t row = 0;
  if constexpr (8 * N <= kRegisters / 2) {
    for (; row + 8 <= rows; row += 8) tile<Ring, S, W, 8, N>(m, row, column);
  }
  for (; row + 4 <= rows; row += 4) tile<Ring, S, W, 4, N>(m, row, column);
  if (rows - row == 3) tile<Ring, S, W, 3, N>(m, row, column);
  if (rows - row == 2) tile<Ring, S, W, 2, N>(m, row, column);
  if (rows - row == 1) tile<Ring, S, W, 1, N>(m, row, column);
}

// c[row, :] = plus over k of times(a[row, k], b[k, :]), for depth >= 1. Each entry takes its
// terms in the order of k, so a row's result does not depend on the rows beside it.
template <class Ring, class L>
CHAINCRF_INLINE void product(L lanes, int64_t rows, const Operands<typename L::Scalar>& m) {
  using S = typename L::Scalar;
  constexpr int W = L::kWidth;
  if constexpr (L::kVectors == 4 && kRegisters == 16) {  // four rows of four would not fit
    panel<Ring, S, W, 2>(m, rows, 0);
    panel<Ring, S, W, 2>(m, rows, 2 * W);
  } else if constexpr (L::kVectors) {
    panel<Ring, S, W, L::kVectors>(m, rows, 0);
  } else {
    constexpr int N = kRegisters == 32 ? 4 : 3;
    const int64_t size = lanes.size();
    int64_t column = 0;
    // A last panel of one vector would wait on its own sums: leave N + 1 for two panels.
    for (; size - column >= N * W && size - column != (N + 1) * W; column += N * W) {
      panel<Ring, S, W, N>(m, rows, column);
    }
    if (const int64_t left = (size - column) / W; left == 3 || left == 5) {
      panel<Ring, S, W, 3>(m, rows, column);
      column += 3 * W;
    }
    for (; size - column >= 2 * W; column += 2 * W) panel<Ring, S, W, 2>(m, rows, column);
    if (column < size) panel<Ring, S, W, 1>(m, rows, column);
  }
}

// The product for all columns but a lone last tag.
template <class Ring, class L>
CHAINCRF_INLINE void product_of_whole_vectors(int64_t rows, const Operands<typename L::Scalar>& m) {
  if constexpr (L::kVectors > 2) {
    panel<Ring, typename L::Scalar, L::kWidth, L::kVectors - 1>(m, rows, 0);
  }
}

// One step of the forward or backward sweep. `last_column` is that of m.b as a line; it and the
// rows of m.a are padded with 0.
template <class L>
CHAINCRF_INLINE void advance(L lanes, int64_t rows, const Operands<typename L::Scalar>& m,
                             const typename L::Scalar* last_column) {
  using V = typename L::V;
  if (!lanes.has_lone_tag()) return product<CarefulSumProduct>(lanes, rows, m);
  product_of_whole_vectors<CarefulSumProduct, L>(rows, m);
  for (int64_t r = 0; r < rows; r += 4) {
    V parts[4] = {};
    up_to_four(rows - r, [&](int i) {
      const auto* row = m.a + (r + i) * m.a_row;
      lanes.each([&](int j) { parts[i] += L::load(row + j) * L::load(last_column + j); });
    });
    const auto sums = L::sums(parts);
    up_to_four(rows - r, [&](int i) {
      L::store(m.c + (r + i) * m.c_row + lanes.tags - 1, V{sums[i]});
    });
  }
}

}  // namespace chaincrf
