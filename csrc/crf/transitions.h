// Tables with a number for each transition, start and end.
#pragma once

#include <cmath>
#include <mutex>

#include "crf/batch.h"
#include "crf/pattern.h"

namespace chaincrf {

// A value for each cell of a pattern.
template <class S>
class Table : public Buffer<S> {
 public:
  const Pattern& pattern;

  explicit Table(const Pattern& pattern) : Buffer<S>(pattern.size), pattern(pattern) {}
  Table(const Pattern& pattern, S fill) : Buffer<S>(pattern.size, fill), pattern(pattern) {}

  S* start() const { return this->data() + pattern.start; }
  S* end() const { return this->data() + pattern.end; }
};

// The table of values(cell), which gives a vector of doubles for the cells from that one on.
template <class S, class Values>
Table<S> tabulate(const Threads& threads, const Pattern& pattern, Values values) {
  using X = Simd<double>;
  Table<S> table(pattern);
  in_parts(threads, pattern.size / X::kWidth, X::kWidth, [&](int64_t begin, int64_t end) {
    for (; begin < end; ++begin) X::store(&table[begin * X::kWidth], values(begin * X::kWidth));
  });
  return table;
}

enum Side { kFrom, kInto };

// A Table as a dense matrix, for code that follows single paths. Line i has the transitions from
// tag i, or those into it, with `fill` for the forbidden ones and for padding. Paths meet few of
// the tags, so a line is written when a thread first asks for it.
template <class S>
class Lines {
 public:
  Lines(const Table<S>& table, Side side, S fill)
      : table_(table),
        side_(side),
        fill_(fill),
        pitch_(pitch_for(table.pattern.tags)),
        values_(table.pattern.tags * pitch_),
        is_written_(table.pattern.tags, false) {}

  CHAINCRF_INLINE const S* operator[](int64_t line) const {
    if (__builtin_expect(!__atomic_load_n(&is_written_[line], __ATOMIC_ACQUIRE), 0)) write(line);
    return &values_[line * pitch_];
  }

  // After this, any line may be read at its distance from line 0.
  void write_all() const {
    for (int line = 0; line < table_.pattern.tags; ++line) write(line);
  }
  int64_t pitch() const { return pitch_; }

 private:
  __attribute__((noinline)) void write(int64_t line) const {
    const std::lock_guard lock(locks_[line % std::size(locks_)]);
    if (is_written_[line]) return;
    S* const to = &values_[line * pitch_];
    std::fill_n(to, pitch_, fill_);
    const auto copy = [to, from = table_.data()](int64_t j, int64_t cell) { to[j] = from[cell]; };
    if (side_ == kFrom) table_.pattern.each_cell(line, copy);
    else table_.pattern.each_cell_into(line, copy);
    __atomic_store_n(&is_written_[line], true, __ATOMIC_RELEASE);
  }

  const Table<S>& table_;
  const Side side_;
  const S fill_;
  const int64_t pitch_;
  const Buffer<S> values_;
  const Buffer<bool> is_written_;
  mutable std::mutex locks_[16];
};

// The address of one of the caller's T + 2 lines: the transitions from a tag, the start or the end.
template <class IO>
IO* line_of(const Scores& scores, int64_t tags, int64_t line) {
  if (line < tags) return scores.transitions.at<IO>(0) + line * tags;
  return static_cast<IO*>(line == tags ? scores.start : scores.end);
}

// The caller's arrays as a Table, with `fill` for padding and for what the constraints forbid.
template <class IO>
Table<double> read_table(const Chain& chain, const Pattern& pattern, const Scores& scores,
                         double fill) {
  Table<double> table(pattern, fill);
  const int64_t tags = chain.tags;
  const Buffer<uint8_t> everything(tags, 1);
  in_parts(chain.threads, tags + 2, tags, [&](int64_t line, int64_t end) {
    for (double* const to = table.data(); line < end; ++line) {
      const IO* from = line_of<IO>(scores, tags, line);
      const uint8_t* allowed = chain.constraints ? chain.constraints + line * tags : &everything[0];
      pattern.each_cell(line, [=](int64_t j, int64_t cell) {
        const uint64_t keep = -uint64_t(allowed[j] != 0);  // branch-free
        to[cell] = bit_cast<double>((bit_cast<uint64_t>(double(from[j])) & keep) |
                                    (bit_cast<uint64_t>(fill) & ~keep));
      });
    }
  });
  return table;
}

// The chain's own table, with -inf for what is forbidden and for padding. The transitions, the
// start and the end are each shifted to a maximum of 0, which changes no probability.
class Transitions {
 public:
  const Pattern pattern;
  const Table<double> scores;

  template <class IO>
  Transitions(const Chain& chain, IO)
      : pattern(chain, IO()), scores(read_table<IO>(chain, pattern, chain.scores, -kInf)) {
    for (int part = 0; part < 3; ++part) {
      X::V top = X::splat(-kInf);
      each_vector(scores, part, [&](const double* p) {
        top = X::max(X::load(p) == X::load(p) ? X::load(p) : X::splat(kInf), top);
      });
      const double highest = X::highest(top);
      invalid_ |= highest == kInf;
      shifts_[part] = std::isfinite(highest) ? highest : 0;
    }
    shift(scores);
  }

  // Whether there is a NaN or +inf among the scores.
  bool invalid() const { return invalid_; }

  double score(int64_t from, int64_t to) const {
    const int64_t cell = pattern.cell(from, to);
    return cell == Pattern::kNoCell ? -kInf : scores[cell];
  }

  // How much the shifts lower the score of a whole path of length >= 1.
  double path_shift(int64_t length) const {
    return shifts_[0] * double(length - 1) + shifts_[1] + shifts_[2];
  }

  // Subtract the same shifts from another table.
  void shift(const Table<double>& table) const {
    for (int part = 0; part < 3; ++part) {
      each_vector(table, part, [by = shifts_[part]](double* p) { X::store(p, X::load(p) - by); });
    }
  }

 private:
  using X = Simd<double>;

  template <class Body>
  void each_vector(const Table<double>& table, int part, Body body) const {
    const int64_t bounds[] = {0, pattern.start, pattern.end, pattern.size};
    double* const stop = table.data() + bounds[part + 1];
    for (double* p = table.data() + bounds[part]; p < stop; p += X::kWidth) body(p);
  }

  double shifts_[3];
  bool invalid_ = false;
};

// Answer the empty rows, or all rows if the transitions are invalid. Returns the others.
template <class Query>
Rows answer_degenerate_rows(const Transitions& transitions, Rows rows, const Query& query) {
  for (; !rows.empty() && (rows.back().length == 0 || transitions.invalid()); rows.pop_back()) {
    query.answer_degenerate(rows.back(), rows.back().length == 0 ? 0 : kNaN);
  }
  return rows;
}

}  // namespace chaincrf
