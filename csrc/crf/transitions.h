// The transition, start and end scores as one table.
#pragma once

#include <cmath>

#include "crf/batch.h"

namespace chaincrf {

// T + 2 lines of T values: the transitions from each tag, then the start, then the end. Lines are
// padded to whole vectors of any width.
template <class S>
class Table {
 public:
  explicit Table(int64_t tags)
      : tags_(tags), pitch_((tags + 15) / 16 * 16), values_((tags + 2) * pitch_) {}
  Table(int64_t tags, S fill) : Table(tags) { std::fill_n(values_.data(), size(), fill); }

  int64_t tags() const { return tags_; }
  int64_t pitch() const { return pitch_; }
  int64_t size() const { return (tags_ + 2) * pitch_; }
  S* operator[](int64_t line) const { return &values_[line * pitch_]; }
  S* start() const { return (*this)[tags_]; }
  S* end() const { return (*this)[tags_ + 1]; }

  // The same with the transitions into each tag as its line, and `fill` for the padding.
  Table transposed(S fill) const {
    Table result(tags_);
    for (int64_t block = 0; block < pitch_; block += 16) {
      const int64_t count = std::min<int64_t>(16, tags_ - block);
      for (int64_t j = 0; j < tags_; ++j) {
        S* to = result[j] + block;
        const S* from = (*this)[block] + j;
        std::fill_n(to, 16, fill);
        for (int64_t i = 0; i < count; ++i) to[i] = from[i * pitch_];
      }
    }
    std::copy_n(start(), 2 * pitch_, result.start());
    return result;
  }

 private:
  int64_t tags_, pitch_;
  Buffer<S> values_;
};

// Line `line` of the table, in the three separate arrays of the caller.
template <class IO>
IO* line_of(const Scores& scores, int64_t tags, int64_t line) {
  if (line < tags) return static_cast<IO*>(scores.transitions) + line * tags;
  return static_cast<IO*>(line == tags ? scores.start : scores.end);
}

template <class IO, class S>
Table<S> read_table(const Scores& scores, int64_t tags, S padding) {
  Table<S> table(tags);
  const Lanes<S> lanes{int(tags)};
  for (int64_t line = 0; line < tags + 2; ++line) {
    S* to = table[line];
    for (int64_t j = lanes.size(); j < table.pitch(); j += lanes.kWidth) {
      lanes.store(to + j, lanes.splat(padding));
    }
    lanes.read(line_of<IO>(scores, tags, line), padding,
               [&](int j, auto v) { lanes.store(to + j, v); });
  }
  return table;
}

// Write the sum of the tasks' tables to the caller's arrays.
template <class IO>
void write_sum(const std::vector<Table<double>>& tables, const Scores& out) {
  const int64_t tags = tables[0].tags();
  const Lanes<double> lanes{int(tags)};
  for (int64_t line = 0; line < tags + 2; ++line) {
    lanes.write(line_of<IO>(out, tags, line), [&](int j) {
      auto sum = lanes.splat(0);
      for (const auto& table : tables) sum += lanes.load(table[line] + j);
      return sum;
    });
  }
}

// The chain's own table, with -inf for forbidden transitions and for padding. The transitions, the start
// and the end are each shifted to a maximum of 0, which changes no probability.
class Transitions : public Table<double> {
 public:
  template <class IO>
  Transitions(const Chain& chain, IO) : Table(read_table<IO>(chain.scores, chain.tags, -kInf)) {
    if (chain.constraints) forbid(chain.constraints);
    shifts_[0] = shift_lines(0, tags());
    shifts_[1] = shift_lines(tags(), tags() + 1);
    shifts_[2] = shift_lines(tags() + 1, tags() + 2);
  }

  // Whether there is a NaN or +inf among the scores.
  bool broken() const { return broken_; }
  // What was taken from a line, and from a whole path of length >= 1.
  double shift(int64_t line) const { return shifts_[std::max<int64_t>(0, line - tags() + 1)]; }
  double path_shift(int64_t length) const {
    return shifts_[0] * double(length - 1) + shifts_[1] + shifts_[2];
  }

  // The longest row, up to `length`, that float is precise enough for. Its roundings add up over
  // as many steps as the chain remembers, and transitions that are s apart can make it remember
  // e^s. Only where they are far apart is it usual for every step to round the same way.
  int64_t longest_in_float(int64_t length) const {
    constexpr int64_t kAlwaysSafe = 40, kUsuallySafe = 128;
    constexpr double kFarApart = 16, kVanishes = 87;
    if (length <= kAlwaysSafe) return length;
    X::V widest{}, widest_left{};
    const Lanes<double> lanes{int(tags())};
    for (int64_t i = 0; i < tags(); ++i) {
      lanes.read((*this)[i], 0, [&](int, X::V v) {
        widest = X::max(-v, widest);
        widest_left = X::max(-v < kVanishes ? -v : X::V{}, widest_left);
      });
    }
    if (X::highest(widest_left) > kFarApart) return kAlwaysSafe;
    return X::highest(widest) > std::log(double(kUsuallySafe)) ? kUsuallySafe : length;
  }

 private:
  using X = Simd<double>;

  void forbid(const uint8_t* allowed) {
    constexpr uint64_t kForbidden = 0xFFF0000000000000;  // the bits of -inf: no branch to guess
    for (int64_t line = 0; line < tags() + 2; ++line, allowed += tags()) {
      double* scores = (*this)[line];
      for (int64_t j = 0; j < tags(); ++j) {
        const uint64_t keep = -uint64_t(allowed[j] != 0);
        scores[j] = bit_cast<double>((bit_cast<uint64_t>(scores[j]) & keep) | (kForbidden & ~keep));
      }
    }
  }

  double shift_lines(int64_t first, int64_t last) {
    double *begin = (*this)[first], *end = begin + (last - first) * pitch();
    X::V top = X::splat(-kInf);
    for (const double* p = begin; p < end; p += X::kWidth) {
      const X::V v = X::load(p);
      top = X::max(v == v ? v : X::splat(kInf), top);
    }
    const double highest = X::highest(top);
    broken_ |= highest == kInf;
    if (!std::isfinite(highest)) return 0;
    for (double* p = begin; p < end; p += X::kWidth) X::store(p, X::load(p) - highest);
    return highest;
  }

  double shifts_[3];
  bool broken_ = false;
};

// Settle the rows that need no sweep, and sort the others by the precision that they start in.
template <class Query>
void split_by_precision(const Transitions& transitions, const Rows& rows, Query& query, Rows& in_float,
                        Rows& in_double) {
  const int64_t longest = rows.empty() ? 0 : transitions.longest_in_float(rows[0].length);
  for (const Row& row : rows) {
    if (row.length == 0 || transitions.broken()) query.settle(row, row.length == 0 ? 0 : kNaN);
    else (row.length > longest ? in_double : in_float).push_back(row);
  }
}

}  // namespace chaincrf
