// Forward-backward on probabilities, rescaled at each step (Rabiner 1989), with a bound on what
// underflow lost.
#pragma once

#include "crf/factors.h"
#include "crf/precision.h"

namespace chaincrf {

// This class, LogDomain, RowLanes and Viterbi are the engines. An engine's `sweep` runs a recursion
// on a group of rows, `select` picks one of them, and the other members give that row's results.
// In all log values, the scores have lost Transitions' shifts, and shift(t) at each step.
//
// With E = exp(transitions) and x[t] = exp(emissions[t]) / 2^k, a token costs T exponentials and
// one product with E each way. Every scale is a power of two, so scaling rounds nothing and the
// log-partition is a sum of integers and one logarithm.
template <class L, class IO>
class Scaled {
 public:
  using S = typename L::Scalar;
  using V = typename L::V;

  // What the engines of all tasks share.
  struct Shared : Factors<S, L::kWidth> {
    std::optional<Lines<S>> from, into;

    template <class Query>
    explicit Shared(const Query& query)
        : Shared::Factors(query.chain.threads,
                          exponentials<S>(query.chain.threads, query.transitions)) {
      if (!Query::kFollowsPaths) return;
      from.emplace(this->table, kFrom, 0);
      into.emplace(this->table, kInto, 0);
    }
  };

  const L lanes;

  template <class Query>
  Scaled(L lanes, const Shared& factors, const Query& query)
      : lanes(lanes),
        emissions_(query.chain.scores.emissions),
        out_(query.marginals),
        weights_(query.weights),
        keeps_marginals_(Query::kReadsMarginals),
        transitions_(query.transitions),
        factors_(factors),
        counts_(query.counts()),
        counter_(lanes, factors, counts_),
        lost_(lost_to_underflow<S>(lanes.tags)),
        scratch_(8 * kMaxGroup * lanes.size()),
        work_(&scratch_[4 * kMaxGroup * lanes.size()]) {}

  void sweep(const Row* rows, int count) {
    rows_ = rows;
    count_ = count;
    longest_ = rows[0].length;
    // One line of padding keeps the rows' lines for a step out of the same cache sets.
    row_size_ = (longest_ | 1) * lanes.size();
    for (Buffer<S>* table : {&alpha_, &gain_}) table->reserve(count * row_size_);
    if (keeps_marginals_) marginals_.reserve(count * row_size_);
    steps_.reserve(longest_);
    std::fill_n(steps_.data(), longest_, Step{});
    for (int r = 0; r < count; ++r) exponentiate(r);
    forward();
    backward();
    if (std::is_same_v<S, double> || longest_ <= kShortRow) return;
    for (int64_t t = Probe::kEvery; t < longest_; t += Probe::kEvery) probe(t);
  }

  // Pick a row of the group. False if underflow or rounding may have harmed it, or it holds NaN.
  bool select(int slot) {
    slot_ = slot;
    return risk_[slot] < kTolerated<S>;
  }

  double log_partition() const { return log_partition_[slot_]; }
  double shift(int64_t) const { return 0; }
  double transition(int64_t, int64_t i, int64_t j) const { return transitions_.score(i, j); }
  const S* marginals(int64_t t) const { return line(marginals_, slot_, t); }

  // weights[i] is proportional to P(i at t - 1 | j at t).
  void predecessors(int64_t t, int64_t j, S* weights) const {
    const S *alpha = line(alpha_, slot_, t - 1), *into = (*factors_.into)[j];
    lanes.each([&](int i) { L::store(weights + i, L::load(alpha + i) * L::load(into + i)); });
  }

  // Add `weight` times the expected count of each transition to the query's counts, by the next
  // flush. That of i -> j is E[i, j] times the sum over t of alpha[t - 1, i] gain[t, j].
  void add_counts(double weight) {
    const int64_t last = rows_[slot_].length - 1;
    const S *alpha = line(alpha_, slot_, last), *gain = line(gain_, slot_, 0);
    const Table<S>& table = factors_.table;
    const double closing = weight / dot(alpha, table.end(), nullptr);
    counter_.add(weight, line(alpha_, slot_, 0), gain + lanes.size(), last);
    double *const start = counts_ + table.pattern.start, *const end = counts_ + table.pattern.end;
    for (int j = 0; j < lanes.tags; ++j) {
      start[j] += weight * table.start()[j] * gain[j];
      end[j] += closing * table.end()[j] * alpha[j];
    }
  }
  void flush() { counter_.flush(); }

  // The logsumexp of the paths from the start to tag j at step t, without j's own emission. Only
  // those count whose tag at t - 1 is among `before` (null for any).
  double log_enter(int64_t t, int64_t j, const uint8_t* before) const {
    if (t == 0) return std::log(start()[j]);
    const S mass = dot(line(alpha_, slot_, t - 1), (*factors_.into)[j], before);
    return std::log(mass) + kLn2 * steps_[t - 1].exponent[slot_];
  }

  // The logsumexp of the paths from tag i at step t to the end, minus the log-partition. Only those
  // count whose tag at t + 1 is among `after` (null for any).
  double log_leave(int64_t t, int64_t i, const uint8_t* after) const {
    if (t == rows_[slot_].length - 1) return std::log(end()[i]) - log_partition();
    const S mass = dot(line(gain_, slot_, t + 1), (*factors_.from)[i], after);
    return std::log(mass) - kLn2 * steps_[t].exponent[slot_];
  }

  // A marginal below this may have become 0.
  double least_marginal() const { return 4 * double(risk_[slot_]); }

  // A log-probability below this may have lost its leading digits to underflow.
  double least_exact_log() const {
    return std::log(double(risk_[slot_]) * 8 * lanes.tags / double(kTolerated<S>));
  }

 protected:
  using Quad = typename L::Quad;
  using Four = Simd<S, 4>;
  using FourDoubles = Simd<double, 4>;

  static constexpr int64_t kAhead = 2;  // steps, for prefetching

  struct Step {
    double exponent[kMaxGroup];  // alpha[t] is the true value over 2 to this power
    S scale[kMaxGroup];          // k at first, and after the forward sweep 1 / c[t]
  };

  S* line(const Buffer<S>& table, int r, int64_t t) const {
    return &table[r * row_size_ + t * lanes.size()];
  }

  const S* start() const { return factors_.table.start(); }
  const S* end() const { return factors_.table.end(); }

  S dot(const S* a, const S* b, const uint8_t* chosen) const {
    V sum{};
    S* flags = scratch_.data();
    if (!chosen) {
      lanes.each([&](int j) { sum += L::load(a + j) * L::load(b + j); });
      return L::sum(sum);
    }
    for (int j = 0; j < lanes.tags; ++j) flags[j] = a[j] * b[j] * S(chosen[j] != 0);
    return std::accumulate(flags, flags + lanes.tags, S(0));
  }

  // Store x[t] in gain[t], with k such that its largest entry is near 1.
  CHAINCRF_HOT void exponentiate(int r) {
    const L lanes = this->lanes;
    const Row row = rows_[r];
    const IO* emissions = emissions_.at<IO>(row.index);
    const int64_t stride = emissions_.position_stride;
    const int64_t size = lanes.size();
    Step* steps = steps_.data();
    S* x = line(gain_, r, 0);
    Quad risk{};
    // Two short loops let the processor overlap iterations. A run of steps stays in the cache.
    const int64_t run = 4 * (256 / size + 1);
    for (int64_t first = 0; first < row.length; first += run) {
      const int64_t stop = std::min(first + run, row.length);
      for (int64_t t = first; t < stop; t += 4) {
        V top[4] = {};
        up_to_four(stop - t, [&](int i) {
          top[i] = L::splat(-kInf);
          lanes.read(emissions + row.positions[t + i] * stride, -kInf, [&](int j, V v) {
            L::store(x + (t + i) * size + j, v);
            top[i] = L::max(v, top[i]);
          });
        });
        const Quad highest = L::highests(top), k = Four::nearest(highest * S(1 / kLn2));
        risk = Four::abs(highest) <= S(kLargestEmission) ? risk : Four::splat(kInf);
        up_to_four(stop - t, [&](int i) { steps[t + i].scale[r] = k[i]; });
      }
      for (int64_t t = first; t < stop; ++t) {
        const V k = L::splat(steps[t].scale[r]);
        const int64_t next = std::min(t + run, row.length - 1);
        const IO* const ahead = emissions + row.positions[next] * stride;
        lanes.each([&](int j) {
          __builtin_prefetch(ahead + j), __builtin_prefetch(x + next * size + j, true);
          L::store(x + t * size + j, L::exp(L::load(x + t * size + j), k));
        });
      }
    }
    risk_[r] = Four::sum(risk);
  }

  // alpha[t] = (alpha[t - 1] E) * x[t] / c[t], with c[t] such that it sums to between 1 and 2.
  CHAINCRF_HOT void forward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_;
    S* const result = scratch_.data();
    for (int r = 0; r < count_; ++r) std::copy_n(start(), size, result + r * size);
    Vec<double, 4> exponents[kMaxGroup / 4] = {};
    int running = count_;
    for (int64_t t = 0; t < longest_; ++t) {
      while (rows_[running - 1].length <= t) --running;
      if (t > 0) {
        factors_.forward.apply(lanes, t, running, line(alpha_, 0, t - 1), row_size, result, work_);
      }
      Step& step = steps_[t];
      for (int r = 0; r < running; r += 4) {
        const S *arriving = result + r * size, *x = line(gain_, r, t);
        S* alpha = line(alpha_, r, t);
        const auto mass = [&](int i, int j) {
          return L::load(arriving + i * size + j) * L::load(x + i * row_size + j);
        };
        V parts[4] = {};
        up_to_four(running - r, [&](int i) { lanes.each([&](int j) { parts[i] += mass(i, j); }); });
        const Quad sums = L::sums(parts), taken = Four::load(step.scale + r) + Four::exponent(sums);
        exponents[r / 4] += __builtin_convertvector(taken, Vec<double, 4>);
        FourDoubles::store(step.exponent + r, exponents[r / 4]);
        Four::store(step.scale + r, Four::inverse_power(sums));
        up_to_four(running - r, [&](int i) {
          const S scale = step.scale[r + i];
          lanes.each([&](int j) { L::store(alpha + i * row_size + j, mass(i, j) * scale); });
        });
      }
    }
  }

  // The backward sweep. It also bounds the harm done by underflow, since a state that underflows
  // can be the only way to the best path. Each entry of a step loses less than d = lost_, so b is
  // an upper bound on beta, and `risk` on the lost probability:
  //
  //   b = (exp(end) + d) / c_end          risk = d T / c_end
  //   v = b[t] / c[t]    r = d (sum(v) + 1)    b[t - 1] = E (x[t] * v) + r    risk += r
  //
  // Leaves marginals[t] = alpha[t] * b[t] and gain[t] = x[t] * v, rescaled so that the marginals
  // sum to 1. A marginal no larger than what r added is set to 0, so impossible tags get exactly 0.
  CHAINCRF_HOT void backward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_;
    const S lost = lost_;
    S slack[kMaxGroup] = {}, risk[kMaxGroup] = {};
    S *const result = scratch_.data(), weights[kMaxGroup];
    int running = 0;
    for (int64_t t = longest_ - 1; t >= 0; --t) {
      const Step& step = steps_[t];
      for (; running < count_ && rows_[running].length > t; ++running) {
        const int r = running;
        const S closing = dot(line(alpha_, r, t), end(), nullptr);
        log_partition_[r] = std::log(double(closing)) + kLn2 * step.exponent[r];
        lanes.each([&](int j) { L::store(result + r * size + j, L::load(end() + j) / closing); });
        weights[r] = S(weights_.template of<IO>(rows_[r]));
        slack[r] = lost / closing;
        risk[r] = risk_[r] + slack[r] * S(lanes.tags);
      }
      for (int r = 0; r < running; r += 4) {
        const S *onward = result + r * size, *alpha = line(alpha_, r, t);
        S *gain = line(gain_, r, t);
        const auto b = [&](int i, int j) { return L::load(onward + i * size + j) + slack[r + i]; };
        V masses[4] = {}, worths[4] = {};
        up_to_four(running - r, [&](int i) {
          lanes.each([&](int j) {
            masses[i] += L::load(alpha + i * row_size + j) * b(i, j);
            worths[i] += b(i, j);
          });
        });
        const Quad norm = 1 / L::sums(masses), scale = Four::load(step.scale + r) * norm;
        const Quad noise = 4 * Four::load(risk + r), added = lost * (L::sums(worths) * scale + 1);
        up_to_four(running - r, [&](int i) {
          const S added_before = slack[r + i];
          const auto marginal = [&](int j) {
            const int64_t at = i * row_size + j;
            const V worth = L::load(onward + i * size + j) + added_before;
            const V mass = L::load(alpha + at) * worth;
            L::store(gain + at, L::load(gain + at) * (worth * scale[i]));
            return mass > noise[i] ? mass * norm[i] : V{};
          };
          if (t >= kAhead && lanes.size() > 32) {
            lanes.prefetch(alpha + i * row_size - kAhead * size);
            lanes.prefetch(gain + i * row_size - kAhead * size);
            const Row& row = rows_[r + i];
            if (out_.data) lanes.template prefetch<true>(row.at<IO>(out_, t - kAhead));
          }
          if (out_.data) {
            const S weight = weights[r + i];
            lanes.write(rows_[r + i].template at<IO>(out_, t),
                        [&](int j) { return marginal(j) * weight; });
          } else {
            S* const to = keeps_marginals_ ? line(marginals_, r + i, t) : work_;
            lanes.each([&](int j) { L::store(to + j, marginal(j)); });
          }
        });
        Four::store(slack + r, added);
        Four::store(risk + r, Four::load(risk + r) + added);
      }
      if (t > 0) {
        factors_.backward.apply(lanes, t, running, line(gain_, 0, t), row_size, result, work_);
      }
    }
    std::copy_n(risk, count_, risk_);
  }

  // Set the risk to infinity for each long row that fails the Probe at step t. For random values
  // h[t], their mean given the tag before is h[t - 1] = E (gain[t] * h[t]) / (E gain[t]).
  void probe(int64_t t) {
    const int64_t size = lanes.size();
    int undecided[kMaxGroup], count = 0;
    for (; count < count_ && rows_[count].length > std::max(t, kShortRow); ++count) {
      undecided[count] = count;
    }
    // Each undecided row has two lines: gain and gain * h in `in`, and E times those in `out`.
    S *const in = scratch_.data(), *const out = in + 2 * kMaxGroup * size;
    std::generate_n(out, size, [probe = Probe(t)]() mutable { return probe.draw(); });
    const auto enter = [&](int n, const S* gain, auto h) {
      lanes.each([&](int j) {
        L::store(in + 2 * n * size + j, L::load(gain + j));
        L::store(in + (2 * n + 1) * size + j, L::load(gain + j) * h(j));
      });
    };
    for (int n = 0; n < count; ++n) {
      enter(n, line(gain_, n, t), [&](int j) { return L::load(out + j); });
    }
    for (const int64_t last = t - Probe::kWithin; count > 0 && t-- > last;) {
      factors_.backward.apply(lanes, t, 2 * count, in, size, out, work_);
      const int before = std::exchange(count, 0);
      for (int n = 0; n < before; ++n) {
        const S *alpha = line(alpha_, undecided[n], t), *b = out + 2 * n * size;
        const S mean = dot(alpha, b + size, nullptr);
        const auto off = [&](int j) { return L::load(b + size + j) - mean * L::load(b + j); };
        V distance{};
        lanes.each([&](int j) { distance += L::load(alpha + j) * L::abs(off(j)); });
        if (L::sum(distance) * S(rows_[undecided[n]].length) < 1) continue;
        enter(count, line(gain_, undecided[n], t),
              [&](int j) { return L::load(b + j) > 0 ? off(j) / L::load(b + j) : V{}; });
        undecided[count++] = undecided[n];
      }
    }
    for (int n = 0; n < count; ++n) risk_[undecided[n]] = S(kInf);
  }

  const Grid emissions_, out_;
  const Weights weights_;
  const bool keeps_marginals_;
  const Transitions& transitions_;
  const Shared& factors_;
  double* const counts_;
  Counter<L> counter_;
  const S lost_;
  Buffer<S> scratch_, alpha_, gain_, marginals_;
  S* const work_;
  Buffer<Step> steps_;
  const Row* rows_ = nullptr;
  int count_ = 0, slot_ = 0;
  int64_t longest_ = 0, row_size_ = 0;
  S risk_[kMaxGroup] = {};
  double log_partition_[kMaxGroup];
};

}  // namespace chaincrf
