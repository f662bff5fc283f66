// One step of a recursion: the product of some rows' values with a table of transitions.
#pragma once

#include "crf/transitions.h"
#include "simd/product.h"
#include "simd/sparse.h"

namespace chaincrf {

// Maps the values of one step to the next step, or with kInto to the one before. The tags stay in
// the caller's order: those of the Pattern's block are gathered for its product, then scattered.
template <class Ring, class S, int W>
class Matrix {
  const Pattern& pattern_;
  const bool dense_;
  const std::vector<int32_t>&inputs_, &outputs_;
  const int64_t depth_, vectors_;
  const Buffer<S> block_;

 public:
  const Sparse<Ring, S, W> gather, scatter, edges;  // empty for a dense pattern

  Matrix(const Threads& threads, const Table<S>& table, Side side)
      : pattern_(table.pattern),
        dense_(pattern_.is_dense()),
        inputs_(side == kFrom ? pattern_.sources : pattern_.targets),
        outputs_(side == kFrom ? pattern_.targets : pattern_.sources),
        depth_(int64_t(inputs_.size())),
        vectors_(int64_t(outputs_.size() + W - 1) / W),
        block_(depth_ * vectors_ * W),
        gather(dense_ ? 0 : depth_, dense_ ? 0 : inputs_.size(),
               [&](size_t k) { return std::tuple(inputs_[k], int32_t(k), S(Ring::kOne)); }),
        scatter(dense_ ? 0 : pattern_.tags, dense_ ? 0 : outputs_.size(),
                [&](size_t k) { return std::tuple(int32_t(k), outputs_[k], S(Ring::kOne)); }),
        edges(dense_ ? 0 : pattern_.tags, pattern_.edges.size(), [&](size_t e) {
          auto [from, to] = pattern_.edges[e];
          if (side == kInto) std::swap(from, to);
          return std::tuple(from, to, table[pattern_.first_edge + int64_t(e)]);
        }) {
    in_parts(threads, panel_count(vectors_), depth_ * 3 * W, [&](int64_t panel, int64_t end) {
      for (; panel < end; ++panel) pack(table, side, panel);
    });
  }

  // out[row] = in[row] times the matrix. `work` has room for two lines a row. Steps of odd `t` go
  // through the block from its other end, which is what the step before has left in the cache.
  template <class L>
  CHAINCRF_INLINE void apply(L lanes, int64_t t, int64_t rows, const S* in, int64_t in_row, S* out,
                             S* work) const {
    apply(lanes, t, rows, in, in_row, out, work, [](const Operands<S>&) { return false; });
  }

  // The same, but shortcut(operands) may compute the block's product, and returns whether it has.
  template <class L, class Shortcut>
  CHAINCRF_INLINE void apply(L lanes, int64_t t, int64_t rows, const S* in, int64_t in_row, S* out,
                             S* work, Shortcut shortcut) const {
    const int64_t size = lanes.size();
    if (dense_) {
      const Operands<S> m{in, in_row, 1, block_.data(), kPacked, out, size, depth_};
      if (!shortcut(m)) product<Ring, S, W>(rows, size / W, m, t & 1);
      return;
    }
    S* const result = work + rows * size;
    gather.apply(rows, in, in_row, work, size);
    const Operands<S> m{work, size, 1, block_.data(), kPacked, result, size, depth_};
    if (!shortcut(m)) product<Ring, S, W>(rows, vectors_, m, t & 1);
    scatter.apply(rows, result, size, out, size);
    edges.template apply<true>(rows, in, in_row, out, size);
  }

 private:
  void pack(const Table<S>& table, Side side, int64_t panel) const {
    const int64_t first = panel_start(vectors_, panel) * W, pitch = pattern_.pitch;
    const int64_t width = panel_start(vectors_, panel + 1) * W - first;
    const int64_t filled = std::min(width, int64_t(outputs_.size()) - first);
    S* to = &block_[first * depth_];
    for (int64_t k = 0; k < depth_; ++k, to += width) {
      if (side == kFrom) {
        std::copy_n(&table[k * pitch + first], width, to);
      } else {
        for (int64_t j = 0; j < filled; ++j) to[j] = table[(first + j) * pitch + k];
        std::fill(to + filled, to + width, S(Ring::kZero));
      }
    }
  }
};

}  // namespace chaincrf
