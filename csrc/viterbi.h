// The best path of each row.
#pragma once

#include "moves.h"
#include "product.h"

namespace chaincrf {

// delta[t, j] = emissions[t, j] + max_i (delta[t - 1, i] + transitions[i, j]), less its maximum.
//
// The sweep keeps no back pointers, so its inner loop is an add and a max. The way back finds the
// argmax again, only along the one path that it follows.
template <class L, class IO>
class Viterbi {
 public:
  using S = typename L::Scalar;
  using V = typename L::V;

  // A tag at one step, and the best score up to there with the move to the next tag.
  struct Choice {
    S score;
    int32_t tag;
  };

  // Float is too coarse to rank scores beyond this; such a row is done again in double.
  static constexpr S kLargestExact = std::is_same_v<S, float> ? 256 : S(kInf);

  Viterbi(L lanes, const Chain& chain, const Moves& moves)
      : lanes_(lanes),
        emissions_(chain.scores.emissions),
        moves_(moves),
        from_(narrowed(moves)),
        into_(from_.transposed(-kInf)),
        arriving_(kMostInGroup * lanes.size()) {}

  int group_size(const Row& longest) const {
    return chaincrf::group_size(longest.length * lanes_.size() * int64_t(sizeof(S)));
  }

  void sweep(const Row* rows, int count) {
    rows_ = rows;
    count_ = count;
    longest_ = rows[0].length;
    row_size_ = (longest_ | 1) * lanes_.size();
    delta_.reserve(count * row_size_);
    paths_.reserve(count * longest_);
    for (int r = 0; r < count; ++r) read_emissions(r);
    forward();
    trace_back();
  }

  bool select(int slot) {
    slot_ = slot;
    return broken_[slot] || depth_[slot] <= kLargestExact;
  }

  // One tag for each step. It means nothing unless score() is finite.
  const int32_t* path() const { return &paths_[slot_ * longest_]; }

  // NaN if the row holds NaN or +inf, and -inf if it has no path.
  double score() const {
    if (broken_[slot_]) return kNaN;
    return depth_[slot_] == kInf ? -kInf : score_of(path());
  }
  bool has_path() const { return !broken_[slot_] && depth_[slot_] < kInf; }

  // In what follows, `next` is the tag at step t + 1, or kEnd after the last step.
  static constexpr int32_t kEnd = -1;

  Choice best(int64_t t, int32_t next) const { return best_of(candidates(slot_, t, next)); }

  Choice choice(int64_t t, int32_t next, int32_t tag) const {
    return {line(slot_, t)[tag] + moves_to(next)[tag], tag};
  }

  // The choice that ranks just below `taken`: by score, and then by the lower tag.
  Choice runner_up(int64_t t, int32_t next, Choice taken) const {
    const auto all = candidates(slot_, t, next);
    return best_of([&](int j) {
      const V v = all(j), none = L::splat(-kInf);
      const V tied = L::lane_numbers() > S(taken.tag - j) ? v : none;
      return v < taken.score ? v : (v == taken.score ? tied : none);
    });
  }

 private:
  static Table<S> narrowed(const Moves& moves) {
    using X = Simd<double>;
    Table<S> table(moves.tags());
    for (int64_t i = 0; i < table.size(); i += X::kWidth) X::store(table[0] + i, X::load(moves[0] + i));
    return table;
  }

  S* line(int r, int64_t t) const { return &delta_[r * row_size_ + t * lanes_.size()]; }
  const S* moves_to(int32_t next) const { return next == kEnd ? into_.end() : into_[next]; }

  CHAINCRF_INLINE auto candidates(int r, int64_t t, int32_t next) const {
    return [delta = line(r, t), moves = moves_to(next)](int j) {
      return L::load(delta + j) + L::load(moves + j);
    };
  }

  // The highest of scores(j), at the lowest tag that has it. Always a tag in range.
  template <class Candidates>
  CHAINCRF_INLINE Choice best_of(Candidates scores) const {
    V top = L::splat(-kInf);
    lanes_.each([&](int j) { top = L::max(scores(j), top); });
    const S highest = L::highest(top);
    V first = L::splat(S(1 - lanes_.tags));
    lanes_.each([&](int j) {
      first = scores(j) == highest ? L::max(S(-j) - L::lane_numbers(), first) : first;
    });
    return {highest, int32_t(-L::highest(first))};
  }

  double score_of(const int32_t* path) const {
    const Row& row = rows_[slot_];
    double total = 0;
    int64_t previous = lanes_.tags;  // the start is the line after the transitions
    for (int64_t t = 0; t < row.length; previous = path[t++]) {
      total += row.at<IO>(emissions_, t)[path[t]] + moves_[previous][path[t]];
    }
    return total + moves_.end()[previous] + moves_.path_shift(row.length);
  }

  CHAINCRF_NOINLINE void read_emissions(int r) {
    const L lanes = lanes_;
    const Row row = rows_[r];
    const IO* emissions = emissions_.at<IO>(row.index);
    const int64_t stride = emissions_.position_stride;
    S* delta = line(r, 0);
    V broken{};
    for (int64_t t = 0; t < row.length; ++t, delta += lanes.size()) {
      lanes.read(emissions + row.positions[t] * stride, -kInf, [&](int j, V v) {
        L::store(delta + j, v);
        broken = v < S(kInf) ? broken : L::splat(1);
      });
      // Double is the last resort: a huge emission must not swallow the scores that lead to it.
      if constexpr (std::is_same_v<S, double>) normalise(lanes, delta, [&](int j) { return L::load(delta + j); });
    }
    broken_[r] = L::sum(broken) != 0;
  }

  // out = values - their maximum, which is returned. Where all are -inf, they stay so.
  template <class Values>
  static CHAINCRF_INLINE S normalise(L lanes, S* out, Values values) {
    V top = L::splat(std::numeric_limits<S>::lowest());
    lanes.each([&](int j) { top = L::max(values(j), top); });
    const S highest = L::highest(top);
    lanes.each([&](int j) { L::store(out + j, values(j) - highest); });
    return highest;
  }

  CHAINCRF_NOINLINE void forward() {
    const L lanes = lanes_;
    const int64_t size = lanes.size(), row_size = row_size_;
    S* const arriving = arriving_.data();
    S depth[kMostInGroup] = {};
    Operands<S> m{nullptr, row_size, 1, from_[0], from_.pitch(), arriving, size, lanes.tags};
    for (int r = 0; r < count_; ++r) std::copy_n(from_.start(), size, arriving + r * size);
    int running = count_;
    for (int64_t t = 0; t < longest_; ++t) {
      while (rows_[running - 1].length <= t) --running;
      S* delta = line(0, t);
      if (t > 0) {
        m.a = delta - size;
        product<MaxSum>(lanes, running, m);
      }
      for (int r = 0; r < running; ++r, delta += row_size) {
        const S highest = normalise(lanes, delta, [&](int j) {
          return L::load(arriving + r * size + j) + L::load(delta + j);
        });
        depth[r] = std::max(depth[r], std::abs(highest));
      }
    }
    std::copy_n(depth, count_, depth_);
  }

  // All rows at once, since each step waits for the one before it.
  CHAINCRF_NOINLINE void trace_back() {
    int32_t next[kMostInGroup];
    S depth[kMostInGroup];
    std::copy_n(depth_, count_, depth);
    int running = 0;
    for (int64_t t = longest_ - 1; t >= 0; --t) {
      for (; running < count_ && rows_[running].length > t; ++running) next[running] = kEnd;
      for (int r = 0; r < running; ++r) {
        const Choice found = best_of(candidates(r, t, next[r]));
        paths_[r * longest_ + t] = next[r] = found.tag;
        depth[r] = std::max(depth[r], -found.score);
      }
    }
    for (int r = 0; r < count_; ++r) {
      // The start is the one move that no choice has weighed.
      depth_[r] = std::max(depth[r], -from_.start()[next[r]]);
    }
  }

  const L lanes_;
  const Grid emissions_;
  const Moves& moves_;
  const Table<S> from_, into_;
  Buffer<S> arriving_, delta_;
  Buffer<int32_t> paths_;
  const Row* rows_ = nullptr;
  int count_ = 0, slot_ = 0;
  int64_t longest_ = 0, row_size_ = 0;
  S depth_[kMostInGroup];  // the largest magnitude that the best path has met
  bool broken_[kMostInGroup];
};

// Runs a query on each row: in float, and again in double if float was too coarse. The query has
// answer(engine, row) and settle(row, score), as in posterior.h.
template <class IO, class Query>
void for_each_best_path(const Chain& chain, const Rows& rows, Query& query) {
  const Moves moves(chain, IO());
  Rows left;
  for (const Row& row : rows) {
    if (row.length == 0 || moves.broken()) query.settle(row, row.length == 0 ? 0 : kNaN);
    else left.push_back(row);
  }
  const auto run = [&](auto lanes) {
    if (left.empty()) return;
    Viterbi<decltype(lanes), IO> engine(lanes, chain, moves);
    left = in_groups(engine, left, [&](const Row& row) {
      return engine.has_path() ? query.answer(engine, row) : (query.settle(row, engine.score()), true);
    });
  };
  if constexpr (std::is_same_v<IO, float>) with_float_lanes(int(chain.tags), run);
  run(Lanes<double>(int(chain.tags)));
}

}  // namespace chaincrf
