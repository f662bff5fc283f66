// Removes a batch's masked positions, and divides its rows among threads.
//
// A row is one sequence. Its steps are its positions that are not masked, and a line is one step's
// T values, or one row of a matrix.
#pragma once

#include <atomic>
#include <numeric>

#include "api.h"
#include "simd/buffer.h"
#include "simd/lanes.h"
#include "threads.h"

namespace chaincrf {

struct Row {
  int64_t index, length;
  const int64_t* positions;  // each step's position in the padded input

  template <class E>
  E* at(const Grid& grid, int64_t t) const {
    return grid.at<E>(index, positions[t]);
  }
};

// A factor for each row.
struct Weights {
  const void* values = nullptr;  // null for all ones
  double scale = 1;

  template <class IO>
  double of(const Row& row) const {
    return values ? scale * static_cast<const IO*>(values)[row.index] : scale;
  }
};

// Sorted longest first, so that the rows that reach any step are the first few.
using Rows = std::vector<Row>;

inline std::atomic<int64_t> rows_in_double{0};

class Batch {
 public:
  // A position is also masked where `tags`, if given, holds `ignore_index`.
  explicit Batch(const Chain& chain, const Grid* tags = nullptr, int64_t ignore_index = 0)
      : chain_(chain), positions_((chain.batch + 1) * chain.length) {
    std::iota(positions_.data(), positions_.data() + chain.length, int64_t{0});
    Rows rows(chain.batch);
    for (int64_t b = 0; b < chain.batch; ++b) {
      rows[b] = compact(b, tags, ignore_index);
      tokens_ += rows[b].length;
    }
    std::sort(rows.begin(), rows.end(), [](const Row& a, const Row& b) {
      return a.length != b.length ? a.length > b.length : a.index < b.index;
    });
    assign_tasks(rows);
  }

  int64_t tokens() const { return tokens_; }
  int64_t tasks() const { return int64_t(tasks_.size()); }
  void report(Status flag) { status_.fetch_or(flag, std::memory_order_relaxed); }
  int64_t status() const { return status_; }

  int64_t rows_left() const {
    return std::accumulate(tasks_.begin(), tasks_.end(), int64_t{0},
                           [](int64_t sum, const Rows& rows) { return sum + rows.size(); });
  }

  // Call body(task, rows) for each task. The body returns the rows that it leaves to the next run.
  // Rows go to tasks in a fixed way, so sums over rows repeat bit for bit.
  template <class Body>
  void run(Body body) {
    parallel(chain_.threads, tasks(), [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        if (!tasks_[task].empty()) tasks_[task] = body(task, tasks_[task]);
      }
    });
  }

 private:
  Row compact(int64_t b, const Grid* tags, int64_t ignore_index) {
    const int64_t length = chain_.length;
    if (length == 0 || (!chain_.mask.data && !tags)) return {b, length, positions_.data()};
    const uint8_t always = 1;
    const uint8_t* on = chain_.mask.data ? chain_.mask.at<uint8_t>(b) : &always;
    const int64_t on_stride = chain_.mask.data ? chain_.mask.position_stride : 0;
    const int64_t* tag = tags ? tags->at<int64_t>(b) : nullptr;
    const int64_t tag_stride = tags ? tags->position_stride : 0;
    if (!on[0]) report(kLateStart);
    const auto is_on = [=](int64_t p) {
      return (on[p * on_stride] != 0) & (!tag || tag[p * tag_stride] != ignore_index);
    };
    // Most rows are only padded on the right, and can share one list of positions.
    int64_t count = 0, rest = 0;
    while (count < length && is_on(count)) ++count;
    for (rest = count; rest < length && !is_on(rest);) ++rest;
    if (rest == length) return {b, count, positions_.data()};

    int64_t* positions = &positions_[(b + 1) * length];
    std::iota(positions, positions + count, int64_t{0});
    for (int64_t p = rest; p < length; ++p) {
      positions[count] = p;
      count += is_on(p);
    }
    return {b, count, positions};
  }

  void assign_tasks(const Rows& rows) {
    // In multiply-adds: a token's fixed cost, and the least work that is worth waking a thread for.
    constexpr double kPerToken = 300, kPerTask = 100000;
    const double work = double(tokens_) * (double(chain_.tags) * double(chain_.tags) + kPerToken);
    const int64_t most = std::min(chain_.threads.count, chain_.batch);
    tasks_.resize(std::max<int64_t>(1, int64_t(std::min(double(most), work / kPerTask))));
    std::vector<int64_t> loads(tasks_.size());
    for (const Row& row : rows) {
      const auto lightest = std::min_element(loads.begin(), loads.end());
      *lightest += row.length + 1;
      tasks_[lightest - loads.begin()].push_back(row);
    }
  }

  const Chain& chain_;
  Buffer<int64_t> positions_;
  std::vector<Rows> tasks_;
  int64_t tokens_ = 0;
  std::atomic<int64_t> status_{0};
};

// Call body(position) for each masked position of a row that is padded to `width`.
template <class Body>
void each_masked(const Row& row, int64_t width, Body body) {
  if (row.length == width) return;
  for (int64_t t = 0, p = 0; t <= row.length; ++t, ++p) {
    for (const int64_t next = t < row.length ? row.positions[t] : width; p < next; ++p) body(p);
  }
}

// Set the T values of each masked position to 0.
template <class IO>
void clear_masked(const Chain& chain, const Row& row, const Grid& out) {
  const Lanes<IO> lanes(int(chain.tags));
  each_masked(row, chain.length, [&](int64_t p) {
    lanes.write(out.at<IO>(row.index, p), [](int) { return Lanes<IO>::splat(0); });
  });
}

// Set the T values of each step to `value`.
template <class IO>
void fill_unmasked(const Chain& chain, const Row& row, const Grid& out, double value) {
  for (int64_t t = 0; t < row.length; ++t) std::fill_n(row.at<IO>(out, t), chain.tags, IO(value));
}

constexpr int kMaxGroup = 8;

// Sweep the rows a group at a time, and call answer(row) on each. Returns the rows for which the
// engine was not accurate enough, as its `select` or `answer` says by returning false.
//
// The rows of a group hide each other's latency, and share each load of the transitions. Large rows
// go in smaller groups if their tables would otherwise be a large share of the batch's memory.
template <class Engine, class Answer>
Rows in_groups(Engine& engine, const Rows& rows, Answer answer) {
  Rows refused;
  for (size_t first = 0; first < rows.size();) {
    const bool small = rows[first].length * engine.lanes.size() <= 8192;
    const size_t most = small || rows.size() >= 4 * kMaxGroup ? kMaxGroup : kMaxGroup / 2;
    const size_t count = std::min(rows.size() - first, most);
    engine.sweep(&rows[first], int(count));
    for (size_t slot = 0; slot < count; ++slot, ++first) {
      if (!engine.select(int(slot)) || !answer(rows[first])) refused.push_back(rows[first]);
    }
  }
  return refused;
}

// Runs body(float()) or body(double()), as the chain's type says. An exception becomes kFailed.
template <class Body>
int64_t with_dtype(const Chain& chain, Body body) {
  try {
    return chain.is_double ? body(double()) : body(float());
  } catch (const std::exception&) {
    return kFailed;
  }
}

}  // namespace chaincrf
