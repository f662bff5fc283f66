// Reads transitions and sums their gradient a step at a time, so they may vary by row or position.
//
// The matrix of step t holds the transitions into that step. It is T x T with no padding, as the
// caller has it, so a vector that starts near the end of a line runs on into the next one.
#pragma once

#include "crf/transitions.h"

namespace chaincrf {

// body(k, values) for each vector of `count` values, with `fill` past their end.
template <class From, class Body>
CHAINCRF_INLINE void each_vector(const From* from, int64_t count, double fill, Body body) {
  using X = Simd<double>;
  int64_t k = 0;
  for (; k + X::kWidth <= count; k += X::kWidth) body(k, X::load(from + k));
  if (k < count) body(k, X::load_first(from + k, int(count - k), fill));
}

// Reads the caller's matrices in double, with -inf for what is forbidden. A matrix that successive
// steps share is read once. Up to `room` values of the latest are cached for the backward sweep.
template <class IO>
class Steps {
 public:
  using X = Simd<double>;
  const int64_t tags, cells;

  explicit Steps(const Chain& chain, int64_t room = 0)
      : tags(chain.tags),
        cells(tags * tags),
        given_(chain.scores.transitions),
        pitch_((cells / X::kWidth + 2) * X::kWidth),
        loaded_(std::max<int64_t>(1, given_.position_stride ? std::min(chain.length, room / pitch_)
                                                            : 1)),
        is_allowed_(pitch_, 1),
        values_(int64_t(loaded_.size()) * pitch_, 0) {
    if (chain.constraints) std::copy_n(chain.constraints, cells, is_allowed_.data());
  }

  // The highest of the step's scores: 0 if all are -inf, and NaN if they hold NaN or +inf.
  CHAINCRF_HOT double shift(const Row& row, int64_t t) {
    const IO* const from = row.at<IO>(given_, t);
    if (std::exchange(measured_, from) == from) return shift_;
    X::V top = X::splat(-kInf);
    each_score(from, [&](int64_t, X::V v) { top = X::max(v == v ? v : X::splat(kInf), top); });
    const double highest = X::highest(top);
    return shift_ = highest == kInf ? kNaN : highest == -kInf ? 0 : highest;
  }

  // The scores minus `shift`, or their exponentials. The cache cannot hold both kinds.
  template <bool kExponentials>
  CHAINCRF_HOT const double* matrix(const Row& row, int64_t t, double shift) {
    const IO* const from = row.at<IO>(given_, t);
    const size_t slot = size_t(t) % loaded_.size();
    double* const to = &values_[slot * pitch_];
    if (std::exchange(loaded_[slot], from) == from) return to;
    // Degree 9 errs by under 1e-11, which stays within float's bounds over a million steps.
    constexpr int kDegree = std::is_same_v<IO, float> ? 9 : 13;
    const IO* const next = row.at<IO>(given_, std::min(t + 1, row.length - 1));
    each_score(from, [=](int64_t k, X::V v) {
      __builtin_prefetch(next + k);
      X::store(to + k, kExponentials ? X::exp<kDegree>(v - shift) : v - shift);
    });
    return to;
  }

  double score(const Row& row, int64_t t, int64_t cell) const {
    return is_allowed_[cell] != 0 ? row.at<IO>(given_, t)[cell] : -kInf;
  }

  // The index of the transition from `tag` to `other`, or with kInto from `other` to `tag`.
  int64_t cell(Side side, int64_t tag, int64_t other) const {
    return side == kFrom ? tag * tags + other : other * tags + tag;
  }

  // The T scores from `tag` or into it, less the shift.
  void line(const Row& row, int64_t t, Side side, int64_t tag, double shift, double* out) const {
    for (int64_t k = 0; k < tags; ++k) out[k] = score(row, t, cell(side, tag, k)) - shift;
  }

 private:
  template <class Body>
  CHAINCRF_INLINE void each_score(const IO* from, Body body) const {
    const double* const is_allowed = is_allowed_.data();
    each_vector(from, cells, -kInf, [&](int64_t k, X::V v) {
      body(k, X::load(is_allowed + k) != 0 ? v : X::splat(-kInf));
    });
  }

  const Grid given_;
  const int64_t pitch_;  // a matrix, and at least one vector more
  std::vector<const IO*> loaded_;
  const Buffer<double> is_allowed_, values_;
  const IO* measured_ = nullptr;
  double shift_ = 0;
};

// One task's share of the gradient of the transitions, start and end.
//
// A step that has a matrix of its own adds straight to the caller's array. A matrix that several
// steps share is summed in double first.
template <class IO>
class Totals {
 public:
  Table<double> table;  // the start, the end, and what the scaled engines count

  Totals(const Chain& chain, const Pattern& pattern, const Grid& out)
      : table(pattern),
        out_(out),
        cells_(chain.tags * chain.tags),
        matrices_(out.position_stride ? chain.length : 1),
        by_row_(out.row_stride || (chain.batch == 1 && out.position_stride)),
        is_direct_(by_row_ && out.position_stride) {}

  // One for each task, all zeros.
  static std::vector<Totals> of(const Chain& chain, const Batch& batch, const Pattern& pattern,
                                const Grid& out) {
    std::vector<Totals> all;
    for (int64_t task = 0; task < batch.tasks(); ++task) all.emplace_back(chain, pattern, out);
    in_parts(chain.threads, batch.tasks(), pattern.size, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) std::fill_n(all[task].table.data(), pattern.size, 0.0);
    });
    return all;
  }

  // Steps are added between `begin` and `end`.
  void begin(const Row& row) {
    row_ = row;
    const int64_t size = matrices_ * cells_;
    if (is_direct_) {
      std::fill_n(out_.at<IO>(row.index), size, IO(0));
    } else if (by_row_ || !sums_.data()) {
      sums_.reserve(size);
      std::fill_n(sums_.data(), size, 0.0);
    }
  }

  void end() const {
    if (by_row_ && !is_direct_) std::copy_n(sums_.data(), cells_, out_.at<IO>(row_.index));
  }

  void add(int64_t t, int64_t cell, double value) const {
    at(t, [=](auto* to) { to[cell] += value; });
  }

  CHAINCRF_HOT void add(int64_t t, const double* matrix) const {
    at(t, [=, cells = cells_](auto* to) {
      CHAINCRF_VECTORISE() for (int64_t k = 0; k < cells; ++k) to[k] += matrix[k];
    });
  }

  // Write the sum of the tasks' shares to the caller's arrays. It overwrites the first share.
  static void write(const Chain& chain, const std::vector<Totals>& all, const Scores& out) {
    using X = Simd<double>;
    const Pattern& pattern = all[0].table.pattern;
    const int64_t tags = chain.tags;
    double* const sum = all[0].table.data();
    in_parts(chain.threads, pattern.size / X::kWidth, X::kWidth, [&](int64_t begin, int64_t end) {
      for (size_t task = 1; task < all.size(); ++task) {
        for (int64_t cell = begin * X::kWidth; cell < end * X::kWidth; cell += X::kWidth) {
          X::store(sum + cell, X::load(sum + cell) + X::load(&all[task].table[cell]));
        }
      }
    });
    in_parts(chain.threads, tags + 2, tags, [&](int64_t line, int64_t end) {
      for (line = chain.varies ? std::max(line, tags) : line; line < end; ++line) {
        for (const Totals& share : all) {
          if (line >= tags || !share.sums_.data()) continue;
          const double* const steps = &share.sums_[line * tags];
          pattern.each_cell(line, [=](int64_t j, int64_t cell) { sum[cell] += steps[j]; });
        }
        IO* const to = line_of<IO>(out, tags, line);
        if (!pattern.is_dense()) std::fill_n(to, tags, IO(0));
        pattern.each_cell(line, [=](int64_t j, int64_t cell) { to[j] = IO(sum[cell]); });
      }
    });
    if (!chain.varies || all[0].by_row_) return;
    in_parts(chain.threads, all[0].matrices_ * all[0].cells_, 1, [&](int64_t k, int64_t end) {
      for (IO* const to = out.transitions.at<IO>(0); k < end; ++k) {
        double total = 0;
        for (const Totals& share : all) total += share.sums_.data() ? share.sums_[k] : 0;
        to[k] = IO(total);
      }
    });
  }

 private:
  template <class Body>
  CHAINCRF_INLINE void at(int64_t t, Body body) const {
    if (is_direct_) return body(row_.at<IO>(out_, t));
    body(&sums_[matrices_ > 1 ? row_.positions[t] * cells_ : 0]);
  }

  const Grid out_;
  const int64_t cells_, matrices_;
  const bool by_row_, is_direct_;
  Buffer<double> sums_;
  Row row_{};
};

}  // namespace chaincrf
