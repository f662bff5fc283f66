// The best path of each row (Viterbi 1967).
#pragma once

#include <optional>

#include "crf/matrix.h"
#include "crf/precision.h"
#include "crf/pruning.h"
#include "crf/steps.h"

namespace chaincrf {

// delta[t, j] = emissions[t, j] + max_i (delta[t - 1, i] + transitions[i, j]), less its maximum.
//
// The sweep keeps no back pointers, so its inner loop is an add and a max. The way back finds the
// argmax again, only along the one path that it follows. Transitions that vary are read at each
// step, in double.
template <class L, class IO, bool kVaries>
class Viterbi {
 public:
  using S = typename L::Scalar;
  using V = typename L::V;

  // A tag at one step, and the best score up to there with the transition to the next tag.
  struct Choice {
    S score;
    int32_t tag;
  };

  // Float is too coarse to rank scores beyond this; such a row is done again in double.
  static constexpr S kLargestExact = std::is_same_v<S, float> ? 256 : S(kInf);

  // What the engines of all tasks share.
  struct Shared {
    const Table<S> table;
    const Matrix<MaxSum, S, L::kWidth> forward;
    const Extremes<S, L::kWidth> extremes;
    const Lines<S> into;

    Shared(const Threads& threads, const Table<double>& scores)
        : table(tabulate<S>(threads, scores.pattern,
                            [&](int64_t cell) { return Simd<double>::load(&scores[cell]); })),
          forward(threads, table, kFrom),
          extremes(threads, table),
          into(table, kInto, -kInf) {}
  };

  const L lanes;

  Viterbi(L lanes, const Chain& chain, const Transitions& transitions, const Shared& shared)
      : lanes(lanes),
        emissions_(chain.scores.emissions),
        transitions_(transitions),
        shared_(shared),
        pruned_(shared.extremes),
        scratch_(3 * kMaxGroup * lanes.size()) {
    if constexpr (kVaries) varying_.emplace(chain, lanes);
  }

  void sweep(const Row* rows, int count) {
    rows_ = rows;
    count_ = count;
    longest_ = rows[0].length;
    row_size_ = (longest_ | 1) * lanes.size();
    delta_.reserve(count * row_size_);
    paths_.reserve(count * longest_);
    if constexpr (kVaries) varying_->shifts.reserve(count * longest_);
    for (int r = 0; r < count; ++r) read_emissions(r);
    forward();
    trace_back();
  }

  bool select(int slot) {
    slot_ = slot;
    return invalid_[slot] || (magnitude_[slot] <= kLargestExact && near_ties_rejoin());
  }

  // One tag for each step. It means nothing unless score() is finite.
  const int32_t* path() const { return &paths_[slot_ * longest_]; }

  // NaN if the row holds NaN or +inf, and -inf if it has no path.
  double score() const {
    if (invalid_[slot_]) return kNaN;
    return has_path() ? score_of(path()) : -kInf;
  }
  bool has_path() const { return !invalid_[slot_] && magnitude_[slot_] < -kLowest; }

  // In what follows, `next` is the tag at step t + 1, or kEnd after the last step.
  static constexpr int32_t kEnd = -1;

  Choice best(int64_t t, int32_t next) const {
    return best_of(candidates(line(slot_, t), transitions_to(slot_, t, next)));
  }

  Choice choice(int64_t t, int32_t next, int32_t tag) const {
    return {line(slot_, t)[tag] + transitions_to(slot_, t, next)[tag], tag};
  }

  // The choice that ranks just below `taken`: by score, and then by the lower tag.
  Choice runner_up(int64_t t, int32_t next, Choice taken) const {
    const auto all = candidates(line(slot_, t), transitions_to(slot_, t, next));
    return best_of([&](int j) {
      const V v = all(j), none = L::splat(-kInf);
      const V tied = L::lane_numbers() > S(taken.tag - j) ? v : none;
      return v < taken.score ? v : (v == taken.score ? tied : none);
    });
  }

 private:
  using Quad = typename L::Quad;
  using Four = Simd<S, 4>;

  static constexpr S kLowest = std::numeric_limits<S>::lowest();

  S* line(int r, int64_t t) const { return &delta_[r * row_size_ + t * lanes.size()]; }

  struct Varying {
    Steps<IO> steps;
    Buffer<double> lines, shifts;

    Varying(const Chain& chain, L lanes)
        : steps(chain), lines(kMaxGroup * lanes.size(), -kInf) {}
  };

  // The transitions from each tag at step t to `next`. They last until the next call for row r.
  const S* transitions_to(int r, int64_t t, int32_t next) const {
    return next == kEnd ? shared_.table.end() : transitions_into(r, t + 1, next);
  }

  CHAINCRF_INLINE const S* transitions_into(int r, int64_t t, int32_t tag) const {
    if constexpr (kVaries) {
      S* const out = &varying_->lines[r * lanes.size()];
      if (t > 0) varying_->steps.line(rows_[r], t, kInto, tag, shift(r, t), out);
      return out;
    }
    return shared_.into[tag];
  }

  double& shift(int r, int64_t t) const { return varying_->shifts[r * longest_ + t]; }

  // result[r, j] = max_i (delta[t - 1, i] + transitions[i, j]) for each row that is running.
  CHAINCRF_INLINE void arrive(int64_t t, int running, S* result, S* work) {
    if constexpr (kVaries) {
      const int64_t size = lanes.size(), tags = lanes.tags;
      for (int r = 0; r < running; ++r) {
        invalid_[r] |= std::isnan(shift(r, t) = varying_->steps.shift(rows_[r], t));
        const S* const scores = varying_->steps.template matrix<false>(rows_[r], t, shift(r, t));
        const Operands<S> m{line(r, t - 1), 0, 1, scores, tags, result + r * size, 0, tags};
        product<MaxSum, S, L::kWidth>(1, size / L::kWidth, m);
      }
    } else {
      shared_.forward.apply(lanes, t, running, line(0, t - 1), row_size_, result, work,
                            [&](const Operands<S>& m) { return pruned_.apply(running, m); });
    }
  }

  static CHAINCRF_INLINE auto candidates(const S* delta, const S* transitions) {
    return [=](int j) { return L::load(delta + j) + L::load(transitions + j); };
  }

  // Lane by lane, the highest of scores(j). Never -inf, so that it is safe to subtract.
  template <class Candidates>
  static CHAINCRF_INLINE V top_of(L lanes, Candidates scores) {
    V top = L::splat(kLowest);
    lanes.each([&](int j) { top = L::max(scores(j), top); });
    return top;
  }

  // Lane by lane, the highest of scores(j) as in top_of, and minus the lowest tag that has it.
  template <class Candidates>
  static CHAINCRF_INLINE void leaders_of(L lanes, Candidates scores, V& top, V& minus_tags) {
    V here = minus_tags = -L::lane_numbers();
    top = L::splat(kLowest);
    lanes.each([&](int j) {
      const V score = scores(j);
      minus_tags = score > top ? here : minus_tags;
      top = L::max(score, top);
      here -= S(L::kWidth);
    });
  }

  template <class Candidates>
  CHAINCRF_INLINE Choice best_of(Candidates scores) const {
    V top, minus_tags;
    leaders_of(lanes, scores, top, minus_tags);
    const S highest = L::highest(top);
    const auto tag = int32_t(-L::highest(top == highest ? minus_tags : L::splat(kLowest)));
    return {highest > kLowest ? highest : S(-kInf), tag};
  }

  double score_of(const int32_t* path) const {
    const Row& row = rows_[slot_];
    double total = transitions_.scores.start()[path[0]];
    for (int64_t t = 0; t < row.length; ++t) {
      const double transition =
          t == 0    ? 0
          : kVaries ? varying_->steps.score(row, t, int64_t{path[t - 1]} * lanes.tags + path[t])
                    : transitions_.score(path[t - 1], path[t]);
      total += row.at<IO>(emissions_, t)[path[t]] + transition;
    }
    total += transitions_.scores.end()[path[row.length - 1]];
    return total + transitions_.path_shift(row.length);
  }

  // Whether each path that nearly ties with the best one rejoins it within kShortRow steps back.
  // Rounding errors add up while two paths differ, so otherwise float may have ranked them wrongly.
  CHAINCRF_HOT bool near_ties_rejoin() const {
    constexpr S kRoundingPerStep = 1e-5f;
    const L lanes = this->lanes;
    const int64_t length = rows_[slot_].length;
    if (std::is_same_v<S, double> || length <= kShortRow) return true;
    const int32_t* const best_tags = path();
    int64_t steps_left = 4 * length;  // beyond this, double is faster
    for (int64_t t = 0; t < length; ++t) {
      const int32_t next = t + 1 < length ? best_tags[t + 1] : kEnd;
      const auto scores = candidates(line(slot_, t), transitions_to(slot_, t, next));
      const S least = choice(t, next, best_tags[t]).score - kRoundingPerStep * S(t);
      V close{};
      lanes.each([&](int j) { close += scores(j) >= least ? L::splat(1) : V{}; });
      if (L::sum(close) <= 1) continue;
      for (int32_t rival = 0; rival < lanes.tags; ++rival) {
        if (choice(t, next, rival).score < least) continue;
        for (int64_t u = t, tag = rival; u > 0 && tag != best_tags[u];) {
          if (t - u == kShortRow || --steps_left < 0) return false;
          tag = best(--u, int32_t(tag)).tag;
        }
      }
    }
    return true;
  }

  CHAINCRF_HOT void read_emissions(int r) {
    const L lanes = this->lanes;
    const Row row = rows_[r];
    const IO* emissions = emissions_.at<IO>(row.index);
    const int64_t stride = emissions_.position_stride;
    S* delta = line(r, 0);
    V invalid{};
    for (int64_t t = 0; t < row.length; ++t, delta += lanes.size()) {
      lanes.read(emissions + row.positions[t] * stride, -kInf, [&](int j, V v) {
        L::store(delta + j, v);
        invalid = v < S(kInf) ? invalid : L::splat(1);
      });
      // Double has no fallback, so subtract the maximum: a huge emission would round away delta.
      if constexpr (std::is_same_v<S, double>) {
        const S highest = L::highest(top_of(lanes, [&](int j) { return L::load(delta + j); }));
        lanes.each([&](int j) { L::store(delta + j, L::load(delta + j) - highest); });
      }
    }
    invalid_[r] = L::sum(invalid) != 0;
  }

  CHAINCRF_HOT void forward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_;
    S *const result = scratch_.data(), *const work = result + kMaxGroup * size;
    for (int r = 0; r < count_; ++r) std::copy_n(shared_.table.start(), size, result + r * size);
    std::fill_n(magnitude_, kMaxGroup, S(0));
    int running = count_;
    for (int64_t t = 0; t < longest_; ++t) {
      while (rows_[running - 1].length <= t) --running;
      if (t > 0) arrive(t, running, result, work);
      for (int r = 0; r < running; r += 4) {
        const S* arriving = result + r * size;
        S* delta = line(r, t);
        const auto score = [&](int i, int j) {
          return L::load(arriving + i * size + j) + L::load(delta + i * row_size + j);
        };
        V top[4] = {};
        up_to_four(running - r, [&](int i) {
          top[i] = top_of(lanes, [&](int j) { return score(i, j); });
        });
        const Quad highest = L::highests(top);
        up_to_four(running - r, [&](int i) {
          lanes.each([&](int j) { L::store(delta + i * row_size + j, score(i, j) - highest[i]); });
        });
        note_magnitudes(r, Four::abs(highest));
      }
    }
  }

  // Traces all rows at once, to hide the latency from one step to the next.
  CHAINCRF_HOT void trace_back() {
    const L lanes = this->lanes;
    const int64_t longest = longest_;
    int32_t* paths = paths_.data();
    const S* transitions[kMaxGroup];
    int running = 0;
    for (int64_t t = longest - 1; t >= 0; --t) {
      for (; running < count_ && rows_[running].length > t; ++running) {
        transitions[running] = shared_.table.end();
      }
      for (int r = 0; r < running; r += 4) {
        V top[4] = {}, minus_tags[4] = {};
        up_to_four(running - r, [&](int i) {
          leaders_of(lanes, candidates(line(r + i, t), transitions[r + i]), top[i], minus_tags[i]);
        });
        const Quad highest = L::highests(top);
        up_to_four(running - r, [&](int i) {
          minus_tags[i] = top[i] == highest[i] ? minus_tags[i] : L::splat(kLowest);
        });
        const auto tags = __builtin_convertvector(-L::highests(minus_tags), Vec<int32_t, 4>);
        up_to_four(running - r, [&](int i) {
          transitions[r + i] = transitions_into(r + i, t, paths[(r + i) * longest + t] = tags[i]);
        });
        note_magnitudes(r, -highest);
      }
    }
    // No step's choice has included the start score itself.
    for (int r = 0; r < count_; ++r)
      magnitude_[r] = std::max(magnitude_[r], -shared_.table.start()[paths[r * longest]]);
  }

  CHAINCRF_INLINE void note_magnitudes(int r, Quad magnitudes) {
    Four::store(magnitude_ + r, Four::max(magnitudes, Four::load(magnitude_ + r)));
  }

  const Grid emissions_;
  const Transitions& transitions_;
  const Shared& shared_;
  PrunedProduct<S, L::kWidth> pruned_;
  Buffer<S> scratch_, delta_;
  std::optional<Varying> varying_;
  Buffer<int32_t> paths_;
  const Row* rows_ = nullptr;
  int count_ = 0, slot_ = 0;
  int64_t longest_ = 0, row_size_ = 0;
  S magnitude_[kMaxGroup];  // the largest magnitude that the best path has met
  bool invalid_[kMaxGroup];
};

// Runs a query on each row: in float, and again in double if float was too coarse. The query has
// the two members that posterior.h describes.
template <class IO, class Query>
int64_t for_each_best_path(const Chain& chain, Batch& batch, const Query& query) {
  const Transitions transitions(chain, IO());
  const auto run = [&](auto lanes, auto varies) {
    using Engine = Viterbi<decltype(lanes), IO, decltype(varies)::value>;
    const typename Engine::Shared shared(chain.threads, transitions.scores);
    batch.run([&](int64_t, const Rows& rows) {
      Engine engine(lanes, chain, transitions, shared);
      const Rows regular = answer_degenerate_rows(transitions, rows, query);
      return in_groups(engine, regular, [&](const Row& row) {
        if (engine.has_path()) return query.answer(engine, row);
        query.answer_degenerate(row, engine.score());
        return true;
      });
    });
  };
  const Lanes<double> doubles(int(chain.tags));
  if (chain.varies) return run(doubles, std::true_type()), batch.status();
  if constexpr (std::is_same_v<IO, float>) {
    with_float_lanes(int(chain.tags), [&](auto lanes) { run(lanes, std::false_type()); });
    rows_in_double += batch.rows_left();
  }
  if (batch.rows_left()) run(doubles, std::false_type());
  return batch.status();
}

}  // namespace chaincrf
