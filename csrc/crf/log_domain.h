// Forward-backward on logarithms, in double: right on any input, and for any transitions.
#pragma once

#include "crf/steps.h"
#include "simd/product.h"

namespace chaincrf {

// The two sweeps mirror each other. That from the start is side kFrom, and that from the end kInto:
//
//   alpha[t, j] = emissions[t, j] + log sum_i exp(alpha[t - 1, i] + transitions[t, i, j])
//   beta[t, i] = emissions[t, i] + log sum_j exp(transitions[t + 1, i, j] + beta[t + 1, j])
//
// The sums are a product with the exponentials of the transitions. Each sum that is so small that
// underflow could matter is recomputed as a logsumexp of its own.
//
// Members that Scaled also has are described there.
template <class IO>
class LogDomain {
 public:
  using S = double;
  using L = Lanes<double>;
  using V = L::V;

  const L lanes;

  template <class Query>
  explicit LogDomain(const Query& query)
      : lanes(int(query.chain.tags)),
        emissions_(query.chain.scores.emissions),
        transitions_(query.transitions),
        totals_(query.own_totals()),
        steps_(query.chain, kKeptExponentials),
        scratch_(kScratchLines * lanes.size(), -kInf),
        pairs_(steps_.cells + L::kWidth, 0) {}

  // The forward sweep. Nothing else may be asked of a row whose log_partition() is NaN or -inf.
  void sweep(const Row& row) {
    row_ = row;
    last_ = row.length - 1;
    shifts_.reserve(row.length);
    log_partition_ = sweep(kFrom);
  }

  // log_leave, and whatever takes side kInto, need this first.
  void sweep_from_the_end() { sweep(kInto); }

  double log_partition() const { return log_partition_; }
  double shift(int64_t t) const { return shifts_[t].emissions; }
  double transitions_shift(int64_t t) const { return shifts_[t].transitions; }
  double least_exact_log() const { return -kInf; }

  double total_shift() const {
    double total = transitions_.path_shift(1);
    for (int64_t t = 0; t <= last_; ++t) total += shift(t) + transitions_shift(t);
    return total;
  }

  double transition(int64_t t, int64_t i, int64_t j) const {
    return steps_.score(row_, t, i * lanes.tags + j) - transitions_shift(t);
  }

  void predecessors(int64_t t, int64_t j, S* weights) const {
    weigh_neighbours(kFrom, t, j, nullptr, weights);
  }

  double log_enter(int64_t t, int64_t j, const uint8_t* before) const {
    return log_mass(kFrom, t, j, before);
  }
  double log_leave(int64_t t, int64_t i, const uint8_t* after) const {
    return log_mass(kInto, t, i, after) - log_partition_;
  }

  void log_marginals(int64_t t, S* out) const {
    const S *alpha = line(sides_[kFrom].values, t), *onward = line(sides_[kInto].sums, t);
    const auto [peak, sum] = exp_of_sum(alpha, onward, out);
    const double log_sum = std::log(sum);
    lanes.each([&](int j) {
      L::store(out + j, ((L::load(alpha + j) + L::load(onward + j)) - peak) - log_sum);
    });
  }

  // Backpropagation through a sweep. mass(side, t)[j] is the gradient for alpha[t, j], or for
  // beta[t, j]. `flow` passes it back towards the sweep's first step: each tag of the neighbouring
  // step gets its share of the sum, and so does the transition between the two.
  S* mass(Side side, int64_t t) const { return line(sides_[side].mass, t); }

  void clear_mass(Side side) {
    sides_[side].mass.reserve(row_.length * lanes.size());
    std::fill_n(mass(side, 0), row_.length * lanes.size(), 0.0);
  }

  // Add the gradient of `weight` times the log-partition to the last step's mass. With a weight of
  // 1, `flow` then turns the mass into the marginals.
  void add_partition(double weight, bool counts_end = false) {
    S *const chances = scratch(kWeights), *const last = mass(kFrom, last_);
    const S* const alpha = line(sides_[kFrom].values, last_);
    const double factor = weight / exp_of_sum(alpha, transitions_.scores.end(), chances).sum;
    for (int j = 0; j < lanes.tags; ++j) {
      last[j] += factor * chances[j];
      if (counts_end) totals_->table.end()[j] += factor * chances[j];
    }
  }
  const S* marginals(int64_t t) const { return mass(kFrom, t); }

  // Add the gradient of `weight` times log_mass(side, t, tag, among).
  void add_log_mass(Side side, int64_t t, int64_t tag, const uint8_t* among, double weight) {
    if (t == first(side)) return void(boundary(totals_->table, side)[tag] += weight);
    S* const weights = scratch(kWeights);
    const double factor = weight / weigh_neighbours(side, t, tag, among, weights).sum;
    for (int k = 0; k < lanes.tags; ++k) {
      mass(side, neighbour(side, t))[k] += factor * weights[k];
      totals_->add(step(side, t), steps_.cell(opposite(side), tag, k), factor * weights[k]);
    }
  }

  // Backpropagate the mass. `visit`, if given, gets each step and the gradient of its transitions.
  template <class Visit = std::nullptr_t>
  void flow(Side side, Visit visit = nullptr) {
    constexpr bool kWithPairs = !std::is_null_pointer_v<Visit>;
    for (int64_t t = first(opposite(side)); t != first(side); t = neighbour(side, t)) {
      pass(side, t, mass(side, t), mass(side, neighbour(side, t)), kWithPairs);
      if constexpr (kWithPairs) visit(step(side, t), pairs_.data());
    }
  }

  // `flow`, adding to the transitions' gradient. The emissions' gradient is the mass itself.
  void count_flow(Side side) {
    flow(side, [&](int64_t t, const S* pairs) { totals_->add(t, pairs); });
    S* const to = boundary(totals_->table, side);
    for (int j = 0; j < lanes.tags; ++j) to[j] += mass(side, first(side))[j];
  }

  // [i * T + j] = P(i at t - 1 | j at t), or 0 where j has no mass.
  const S* conditionals(int64_t t) {
    S* const ones = scratch(kSpare);
    lanes.each([&](int j) {
      L::store(ones + j, L::load(marginals(t) + j) != 0 ? L::splat(1) : V{});
    });
    pass(kFrom, t, ones, nullptr, true);
    return pairs_.data();
  }

 private:
  // A sum of at least exp(-500) loses nothing that matters to underflow, and mass / sum is finite.
  static constexpr double kMinLogSum = -500;
  static constexpr int64_t kKeptExponentials = 40000;  // few enough to stay in the L2 cache

  enum Scratch { kWeights, kScores, kNeighbours, kShares, kProduct, kSpare, kScratchLines };
  struct Sweep {
    Buffer<S> sums;    // the logarithm of each step's sums
    Buffer<S> values;  // alpha or beta, shifted to a maximum of 0
    Buffer<S> taken;   // the sum of those shifts up to each step
    Buffer<S> mass;
  };
  struct Shifts {
    double emissions, transitions;
  };
  struct Exponentials {
    double peak, sum;
  };

  static Side opposite(Side side) { return side == kFrom ? kInto : kFrom; }
  static int64_t neighbour(Side side, int64_t t) { return side == kFrom ? t - 1 : t + 1; }
  static int64_t step(Side side, int64_t t) { return side == kFrom ? t : t + 1; }
  static S* boundary(const Table<S>& table, Side side) {
    return side == kFrom ? table.start() : table.end();
  }
  int64_t first(Side side) const { return side == kFrom ? 0 : last_; }
  S* line(const Buffer<S>& table, int64_t t) const { return &table[t * lanes.size()]; }
  S* scratch(Scratch which) const { return line(scratch_, which); }

  // Returns the log-partition: NaN if the row holds NaN or +inf.
  double sweep(Side side) {
    Sweep& own = sides_[side];
    for (Buffer<S>* table : {&own.sums, &own.values}) table->reserve(row_.length * lanes.size());
    own.taken.reserve(row_.length);
    double total = 0;
    for (int64_t n = 0; n <= last_; ++n) {
      const int64_t t = side == kFrom ? n : last_ - n;
      S *const sums = line(own.sums, t), *const values = line(own.values, t);
      V bad{};
      lanes.read(row_.at<IO>(emissions_, t), -kInf, [&](int j, V v) {
        L::store(values + j, v);
        bad = v < kInf ? bad : L::splat(1);
      });
      const double peak = normalise(values);
      if (side == kFrom) shifts_[t] = {peak > -kInf ? peak : 0, t ? steps_.shift(row_, t) : 0};
      if (L::sum(bad) != 0 || std::isnan(transitions_shift(t))) return kNaN;
      if (n == 0) std::copy_n(boundary(transitions_.scores, side), lanes.size(), sums);
      else log_sums(side, t, sums);
      lanes.each([&](int j) { L::store(values + j, L::load(values + j) + L::load(sums + j)); });
      own.taken[t] = total += normalise(values);
    }
    const S* const closing = boundary(transitions_.scores, opposite(side));
    const S* const values = line(own.values, first(opposite(side)));
    return total + log_of(exp_of_sum(values, closing, scratch(kWeights)));
  }

  CHAINCRF_HOT void log_sums(Side side, int64_t t, S* sums) {
    multiply(side, factors(side, t), neighbours(side, t), sums);
    V lowest{};
    lanes.each([&](int j) {
      const auto is_tag = L::lane_numbers() < S(lanes.tags - j);
      const V sum = L::log(is_tag ? L::load(sums + j) : L::splat(1));
      lowest = sum < lowest ? sum : lowest;
      L::store(sums + j, is_tag ? sum : L::splat(-kInf));
    });
    if (-L::highest(-lowest) >= kMinLogSum) return;
    for (int j = 0; j < lanes.tags; ++j) {
      if (sums[j] >= kMinLogSum) continue;
      sums[j] = log_of(weigh_neighbours(side, t, j, nullptr, scratch(kWeights)));
    }
  }

  // Backpropagate a step: add to `onward`, if given, and leave each transition's share in pairs_.
  CHAINCRF_HOT void pass(Side side, int64_t t, const S* mass, S* onward, bool with_pairs) {
    const L lanes = this->lanes;
    const S *const sums = line(sides_[side].sums, t), *const matrix = factors(side, t);
    const S* const values = neighbours(side, t);
    S *const shares = scratch(kShares), *const passed = scratch(kProduct);
    V left{};
    lanes.each([&](int j) {
      const V sum = L::load(sums + j), here = L::load(mass + j);
      const auto by_product = sum >= kMinLogSum;
      L::store(shares + j, by_product ? here * L::exp(by_product ? -sum : V{}) : V{});
      left += by_product ? V{} : L::abs(here);
    });
    if (onward) {
      multiply(opposite(side), matrix, shares, passed);
      lanes.each([&](int j) {
        L::store(onward + j, L::load(onward + j) + L::load(values + j) * L::load(passed + j));
      });
    }
    const S* const from = side == kFrom ? values : shares;
    const S* const to = side == kFrom ? shares : values;
    for (int64_t i = 0, k = 0; with_pairs && i < lanes.tags; ++i, k += lanes.tags) {
      S* const pairs = &pairs_[k];
      const V factor = L::splat(from[i]);
      lanes.each([&](int j) {
        L::store(pairs + j, L::load(matrix + k + j) * L::load(to + j) * factor);
      });
    }
    if (L::sum(left) == 0) return;
    for (int j = 0; j < lanes.tags; ++j) {
      if (sums[j] >= kMinLogSum || mass[j] == 0) continue;
      S* const weights = scratch(kWeights);
      const double factor = mass[j] / weigh_neighbours(side, t, j, nullptr, weights).sum;
      for (int k = 0; k < lanes.tags; ++k) {
        if (onward) onward[k] += factor * weights[k];
        pairs_[steps_.cell(opposite(side), j, k)] = factor * weights[k];
      }
    }
  }

  const S* factors(Side side, int64_t t) {
    return steps_.template matrix<true>(row_, step(side, t), transitions_shift(step(side, t)));
  }

  const S* neighbours(Side side, int64_t t) const {
    const S* const values = line(sides_[side].values, neighbour(side, t));
    S* const out = scratch(kNeighbours);
    lanes.each([&](int j) { L::store(out + j, L::exp(L::load(values + j))); });
    return out;
  }

  // out = in times the matrix, or with kInto times its transpose. The padding of `in` must be 0.
  CHAINCRF_INLINE void multiply(Side side, const S* matrix, const S* in, S* out) const {
    const L lanes = this->lanes;
    const int64_t tags = lanes.tags;
    if (side == kFrom) {
      const Operands<S> m{in, 0, 1, matrix, tags, out, 0, tags};
      return product<SumProduct, S, L::kWidth>(1, lanes.size() / L::kWidth, m);
    }
    std::fill(out + tags, out + lanes.size(), 0.0);
    for (int64_t i = 0; i < tags; i += 4) {
      V parts[4] = {};
      lanes.each([&](int j) {
        up_to_four(tags - i, [&](int n) {
          parts[n] += L::load(matrix + (i + n) * tags + j) * L::load(in + j);
        });
      });
      const auto sums = L::sums(parts);
      up_to_four(tags - i, [&](int n) { out[i + n] = sums[n]; });
    }
  }

  // Write the terms of one tag's sum to `weights`, with 0 for tags not `among` (null for all).
  Exponentials weigh_neighbours(Side side, int64_t t, int64_t tag, const uint8_t* among,
                                S* weights) const {
    S* const scores = scratch(kScores);
    steps_.line(row_, step(side, t), opposite(side), tag, transitions_shift(step(side, t)), scores);
    for (int k = 0; among && k < lanes.tags; ++k) scores[k] = among[k] ? scores[k] : -kInf;
    return exp_of_sum(line(sides_[side].values, neighbour(side, t)), scores, weights);
  }

  // The logsumexp of the paths on one side of a tag, without the tag's own emission.
  double log_mass(Side side, int64_t t, int64_t tag, const uint8_t* among) const {
    if (t == first(side)) return boundary(transitions_.scores, side)[tag];
    const double log_sum = log_of(weigh_neighbours(side, t, tag, among, scratch(kWeights)));
    return log_sum + sides_[side].taken[neighbour(side, t)];
  }

  // Shift `values` to a maximum of 0, unless they are all -inf, and return the maximum.
  double normalise(S* values) const {
    V top = L::splat(-kInf);
    lanes.each([&](int j) { top = L::max(L::load(values + j), top); });
    const double peak = L::highest(top);
    if (peak > -kInf) lanes.each([&](int j) { L::store(values + j, L::load(values + j) - peak); });
    return peak;
  }

  // out = exp(a + b - peak)
  Exponentials exp_of_sum(const S* a, const S* b, S* out) const {
    V top = L::splat(-kInf), sum{};
    lanes.each([&](int j) { top = L::max(L::load(a + j) + L::load(b + j), top); });
    const double peak = L::highest(top), shift = peak > -kInf ? peak : 0;
    lanes.each([&](int j) {
      const V v = L::exp(L::load(a + j) + L::load(b + j) - shift);
      L::store(out + j, v);
      sum += v;
    });
    return {peak, L::sum(sum)};
  }

  static double log_of(Exponentials terms) { return terms.peak + std::log(terms.sum); }

  const Grid emissions_;
  const Transitions& transitions_;
  const Totals<IO>* const totals_;
  Steps<IO> steps_;
  const Buffer<S> scratch_, pairs_;
  Sweep sides_[2];
  Buffer<Shifts> shifts_;
  Row row_{};
  int64_t last_ = 0;
  double log_partition_ = 0;
};

}  // namespace chaincrf
