// Products with a sparse matrix, done as shuffles of whole vectors.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "simd/simd.h"

namespace chaincrf {

// The entries are grouped in Terms. A Term is one shuffle from a vector of the input to a vector of
// the output. Neighbouring entries share a Term, and scattered ones cost no more than a gather.
template <class Ring, class S, int W>
class Sparse {
 public:
  using X = Simd<S, W>;
  using V = typename X::V;

  // entry(n), for n below `count`, gives its place in the input and in the output, and its weight.
  template <class Entry>
  Sparse(int64_t outputs, size_t count, Entry entry) : ends_((outputs + W - 1) / W) {
    std::vector<std::pair<int32_t, int32_t>> order(count);
    for (size_t n = 0; n < count; ++n) order[n] = {std::get<1>(entry(n)) / W, int32_t(n)};
    if (!std::is_sorted(order.begin(), order.end())) std::sort(order.begin(), order.end());
    terms_.reserve(4 * ends_.size());
    auto next = order.begin();
    for (size_t vector = 0; vector < ends_.size(); ends_[vector++] = terms_.size()) {
      for (const size_t first = terms_.size(); next < order.end() && next->first == int(vector);) {
        const int32_t n = next++->second;
        const auto [from, to, weight] = entry(n);
        Term& term = term_with_room(first, from / W * W, to % W);
        term.weights[to % W] = weight;
        term.lanes[to % W] = from % W;
        term.entries[to % W] = n;
      }
    }
  }

  // out[row] = in[row] times the matrix, or with kAdd that plus what out[row] holds.
  template <bool kAdd = false>
  CHAINCRF_INLINE void apply(int64_t rows, const S* in, int64_t in_row, S* out,
                             int64_t out_row) const {
    for (; rows >= 8; rows -= 8, in += 8 * in_row, out += 8 * out_row) {
      apply_to<kAdd, 8>(in, in_row, out, out_row);
    }
    for (; rows >= 4; rows -= 4, in += 4 * in_row, out += 4 * out_row) {
      apply_to<kAdd, 4>(in, in_row, out, out_row);
    }
    for (; rows > 0; --rows, in += in_row, out += out_row) apply_to<kAdd, 1>(in, 0, out, 0);
  }

  // body(n, sum) for each entry, with the sum over the rows of in[row, from] out[row, to].
  template <class Body>
  CHAINCRF_HOT void each_product(int64_t rows, const S* in, const S* out, int64_t pitch,
                                 Body body) const {
    for (size_t vector = 0, k = 0; vector < ends_.size(); ++vector, out += W) {
      for (; k < ends_[vector]; ++k) {
        const Term& term = terms_[k];
        V sums[4] = {};
        for (int64_t row = 0; row < rows; row += 4) {
          up_to_four(rows - row, [&](int r) {
            const int64_t at = (row + r) * pitch;
            sums[r] += X::shuffle(X::load(in + at + term.source), term.lanes) * X::load(out + at);
          });
        }
        const V sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (int lane = 0; lane < W; ++lane) {
          if (term.entries[lane] != kNone) body(term.entries[lane], sum[lane]);
        }
      }
    }
  }

 private:
  static constexpr int32_t kNone = -1;

  struct Term {
    V weights;
    typename X::Bits lanes;
    int64_t source;
    std::array<int32_t, W> entries;
  };

  Term& term_with_room(size_t first, int64_t source, int lane) {
    for (size_t k = first; k < terms_.size(); ++k) {
      if (terms_[k].source == source && terms_[k].entries[lane] == kNone) return terms_[k];
    }
    Term& term = terms_.emplace_back();
    term.weights = X::splat(Ring::kZero);
    term.source = source;
    term.entries.fill(kNone);
    return term;
  }

  template <bool kAdd, int R>
  CHAINCRF_HOT void apply_to(const S* in, int64_t in_row, S* out, int64_t out_row) const {
    const Term *const terms = terms_.data(), *term = terms;
    for (const size_t end : ends_) {
      V sums[R];
      CHAINCRF_UNROLL for (int r = 0; r < R; ++r) {
        sums[r] = kAdd ? X::load(out + r * out_row) : X::splat(Ring::kZero);
      }
      for (; term < terms + end; ++term) {
        CHAINCRF_UNROLL for (int r = 0; r < R; ++r) {
          const V values = X::shuffle(X::load(in + r * in_row + term->source), term->lanes);
          sums[r] = Ring::plus(sums[r], Ring::times(values, term->weights));
        }
      }
      CHAINCRF_UNROLL for (int r = 0; r < R; ++r) X::store(out + r * out_row, sums[r]);
      out += W;
    }
  }

  std::vector<Term> terms_;
  std::vector<size_t> ends_;  // for each vector of the output, where its terms end
};

}  // namespace chaincrf
