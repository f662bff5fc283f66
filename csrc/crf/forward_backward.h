// Forward-backward on probabilities, rescaled at each step, with a bound on what underflow lost.
#pragma once

#include "crf/transitions.h"
#include "simd/product.h"

namespace chaincrf {

// The probability that a row may lose to underflow, and the most that one entry of a step loses.
template <class S>
constexpr S kTolerated = std::numeric_limits<S>::epsilon() / 8;
template <class S>
S lost_to_underflow(int tags) {
  return S(16 * tags) * std::numeric_limits<S>::min();
}

constexpr float kLargestEmission = 2048;  // within what Simd::exp reduces exactly

template <class S>
Table<S> exponentials(const Transitions& transitions) {
  using X = Simd<double>;
  Table<S> table(transitions.tags());
  for (int64_t i = 0; i < table.size(); i += X::kWidth) {
    X::store(table[0] + i, X::exp(X::load(transitions[0] + i)));
  }
  return table;
}

// An engine sweeps a group of rows, and then answers for the one that is selected. LogDomain has
// the same members. Step t is the row's t-th position that is on, and all log values are those of
// the scores less Transitions' shifts and less shift(t) at each step.
//
// With E = exp(transitions) and x[t] = exp(emissions[t]) / 2^k, a token costs T exponentials and
// one product with E each way. Every scale is a power of two, so scaling rounds nothing and the
// log-partition is a sum of integers and one logarithm.
template <class L, class IO>
class Scaled {
 public:
  using S = typename L::Scalar;
  using V = typename L::V;

  const L lanes;

  Scaled(L lanes, const Chain& chain, const Transitions& transitions)
      : lanes(lanes),
        emissions_(chain.scores.emissions),
        from_(exponentials<S>(transitions)),
        into_(from_.transposed(0)),
        lost_(lost_to_underflow<S>(lanes.tags)),
        scratch_(kMostInGroup * lanes.size()) {}

  int group_size(const Row& longest) const {
    return chaincrf::group_size(3 * longest.length * lanes.size() * int64_t(sizeof(S)));
  }

  void sweep(const Row* rows, int count) {
    rows_ = rows;
    count_ = count;
    longest_ = rows[0].length;
    // One line of padding keeps the rows' lines for a step out of the same cache sets.
    row_size_ = (longest_ | 1) * lanes.size();
    for (Buffer<S>* table : {&alpha_, &gain_, &marginals_}) table->reserve(count * row_size_);
    steps_.reserve(longest_);
    std::fill_n(steps_.data(), longest_, Step{});
    for (int r = 0; r < count; ++r) exponentiate(r);
    forward();
    backward();
  }

  // False if the row's result cannot be trusted. NaN fails the test too.
  bool select(int slot) {
    slot_ = slot;
    return risk_[slot] < kTolerated<S>;
  }

  double log_partition() const { return log_partition_[slot_]; }
  double shift(int64_t) const { return 0; }
  const S* marginals(int64_t t) const { return line(marginals_, slot_, t); }

  // weights[i] is proportional to P(i at t - 1 | j at t).
  void predecessors(int64_t t, int64_t j, S* weights) const {
    const S *alpha = line(alpha_, slot_, t - 1), *into = into_[j];
    lanes.each([&](int i) { L::store(weights + i, L::load(alpha + i) * L::load(into + i)); });
  }

  // counts[i][j] += weight * the expected count of i -> j, which is E[i, j] times the sum over t
  // of alpha[t - 1, i] gain[t, j].
  void add_transition_counts(double weight, const Table<double>& counts) {
    constexpr int64_t kSteps = 256, kLines = 32;  // short sums keep float's precision
    const int64_t size = lanes.size(), length = rows_[slot_].length;
    const Lanes<double> doubles(lanes.tags);
    sums_.reserve(kLines * size + doubles.kWidth);
    for (int64_t t = 1; t < length; t += kSteps) {
      for (int64_t first = 0; first < lanes.tags; first += kLines) {
        const int64_t lines = std::min(kLines, lanes.tags - first);
        sum_outer_products(t, std::min(kSteps, length - t), first, lines);
        for (int64_t i = 0; i < lines; ++i) {
          double* to = counts[first + i];
          const S* factors = from_[first + i];
          doubles.read(&sums_[i * size], 0, [&](int j, auto sum) {
            doubles.store(to + j, doubles.load(to + j) + sum * doubles.load(factors + j) * weight);
          });
        }
      }
    }
  }

  // The log of the mass of all paths up to tag j at step t, its emission left out, whose tag at
  // t - 1 is among `before` (null for any).
  double log_enter(int64_t t, int64_t j, const uint8_t* before) const {
    if (t == 0) return std::log(from_.start()[j]);
    const S mass = dot(line(alpha_, slot_, t - 1), into_[j], before);
    return std::log(mass) + kLn2 * steps_[t - 1].exponent[slot_];
  }

  // The log of the mass of all paths on from tag i at step t whose tag at t + 1 is among `after`,
  // over the partition.
  double log_leave(int64_t t, int64_t i, const uint8_t* after) const {
    if (t == rows_[slot_].length - 1) return std::log(from_.end()[i]) - log_partition();
    const S mass = dot(line(gain_, slot_, t + 1), from_[i], after);
    return std::log(mass) - kLn2 * steps_[t].exponent[slot_];
  }

  // A marginal below this may have become 0.
  double least_marginal() const { return 4 * double(risk_[slot_]); }

  // A log-probability below this may have lost its leading digits to underflow.
  double least_exact_log() const {
    return std::log(double(risk_[slot_]) * 8 * lanes.tags / double(kTolerated<S>));
  }

 private:
  using Quad = typename L::Quad;
  using Four = Simd<S, 4>;
  using FourDoubles = Simd<double, 4>;

  struct Step {
    double exponent[kMostInGroup];  // alpha[t] has been divided by 2 to this power in all
    S scale[kMostInGroup];          // k at first, and after the forward sweep 1 / c[t]
  };

  S* line(const Buffer<S>& table, int r, int64_t t) const {
    return &table[r * row_size_ + t * lanes.size()];
  }

  // sums_[i - first, j] = the sum over `steps` from t of alpha[t - 1, i] gain[t, j].
  void sum_outer_products(int64_t t, int64_t steps, int64_t first, int64_t lines) {
    const int64_t size = lanes.size(), last = lanes.tags - 1;
    const S *alpha = line(alpha_, slot_, t - 1), *gain = line(gain_, slot_, t);
    const Operands<S> m{alpha + first, 1, size, gain, size, sums_.data(), size, steps};
    if (!lanes.has_lone_tag()) return product<SumProduct>(lanes, lines, m);
    product_of_whole_vectors<SumProduct, L>(lines, m);
    product<SumProduct>(lanes, 1,
                        {gain + last, 1, size, alpha, size, scratch_.data(), size, steps});
    for (int64_t i = 0; i < lines; ++i) sums_[i * size + last] = scratch_[first + i];
  }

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

  // gain[t] = x[t] for now, with k such that its largest entry is near 1.
  CHAINCRF_HOT void exponentiate(int r) {
    const L lanes = this->lanes;
    const Row row = rows_[r];
    const IO* emissions = emissions_.at<IO>(row.index);
    const int64_t stride = emissions_.position_stride;
    const int64_t size = lanes.size();
    Step* steps = steps_.data();
    S* x = line(gain_, r, 0);
    Quad risk{};
    for (int64_t t = 0; t < row.length; t += 4) {
      V top[4] = {};
      up_to_four(row.length - t, [&](int i) {
        top[i] = L::splat(-kInf);
        lanes.read(emissions + row.positions[t + i] * stride, -kInf, [&](int j, V v) {
          L::store(x + (t + i) * size + j, v);
          top[i] = L::max(v, top[i]);
        });
      });
      const Quad highest = L::highests(top), k = Four::nearest(highest * S(1 / kLn2));
      risk = Four::max(highest, -highest) <= S(kLargestEmission) ? risk : Four::splat(kInf);
      up_to_four(row.length - t, [&](int i) { steps[t + i].scale[r] = k[i]; });
    }
    risk_[r] = Four::sum(risk);
    // A loop of its own: with short iterations, several are in flight at once.
    for (int64_t t = 0; t < row.length; ++t, x += size) {
      const V k = L::splat(steps[t].scale[r]);
      lanes.each([&](int j) { L::store(x + j, L::exp(L::load(x + j), k)); });
    }
  }

  // alpha[t] = (alpha[t - 1] E) * x[t] / c[t], with c[t] such that it sums to between 1 and 2.
  CHAINCRF_HOT void forward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_;
    Operands<S> m{nullptr, row_size, 1, from_[0], from_.pitch(), scratch_.data(), size, lanes.tags};
    for (int r = 0; r < count_; ++r) std::copy_n(from_.start(), size, m.c + r * size);
    Vec<double, 4> exponents[kMostInGroup / 4] = {};
    int running = count_;
    for (int64_t t = 0; t < longest_; ++t) {
      while (rows_[running - 1].length <= t) --running;
      if (t > 0) {
        m.a = line(alpha_, 0, t - 1);
        advance(lanes, running, m, into_[lanes.tags - 1]);
      }
      Step& step = steps_[t];
      for (int r = 0; r < running; r += 4) {
        const S *arriving = m.c + r * size, *x = line(gain_, r, t);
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

  // A state that falls out of the format's range is lost, and it can be the only way to the best
  // path. Underflow takes less than d = lost_ from any entry of a step, so this b bounds from above
  // what a unit of alpha is worth, and the risk bounds the probability that was lost:
  //
  //   b = (exp(end) + d) / c_end          risk = d T / c_end
  //   v = b[t] / c[t]    r = d (sum(v) + 1)    b[t - 1] = E (x[t] * v) + r    risk += r
  //
  // Leaves marginals[t] = alpha[t] * b[t] and gain[t] = x[t] * v, rescaled so that the marginals
  // sum to 1. What is no larger than the slack that r added becomes 0, as impossible tags must.
  CHAINCRF_HOT void backward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_;
    const S lost = lost_;
    S slack[kMostInGroup] = {}, risk[kMostInGroup] = {};
    Operands<S> m{nullptr, row_size, 1, into_[0], into_.pitch(), scratch_.data(), size, lanes.tags};
    int running = 0;
    for (int64_t t = longest_ - 1; t >= 0; --t) {
      const Step& step = steps_[t];
      for (; running < count_ && rows_[running].length > t; ++running) {
        const int r = running;
        const S closing = dot(line(alpha_, r, t), from_.end(), nullptr);
        log_partition_[r] = std::log(double(closing)) + kLn2 * step.exponent[r];
        lanes.each(
            [&](int j) { L::store(m.c + r * size + j, L::load(from_.end() + j) / closing); });
        slack[r] = lost / closing;
        risk[r] = risk_[r] + slack[r] * S(lanes.tags);
      }
      for (int r = 0; r < running; r += 4) {
        const S *onward = m.c + r * size, *alpha = line(alpha_, r, t);
        S *gain = line(gain_, r, t), *marginals = line(marginals_, r, t);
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
          lanes.each([&](int j) {
            const int64_t at = i * row_size + j;
            const V worth = b(i, j), mass = L::load(alpha + at) * worth;
            L::store(marginals + at, mass > noise[i] ? mass * norm[i] : V{});
            L::store(gain + at, L::load(gain + at) * (worth * scale[i]));
          });
        });
        Four::store(slack + r, added);
        Four::store(risk + r, Four::load(risk + r) + added);
      }
      m.a = line(gain_, 0, t);
      if (t > 0) advance(lanes, running, m, from_[lanes.tags - 1]);
    }
    std::copy_n(risk, count_, risk_);
  }

  const Grid emissions_;
  const Table<S> from_, into_;
  const S lost_;
  Buffer<S> scratch_, sums_, alpha_, gain_, marginals_;
  Buffer<Step> steps_;
  const Row* rows_ = nullptr;
  int count_ = 0, slot_ = 0;
  int64_t longest_ = 0, row_size_ = 0;
  S risk_[kMostInGroup] = {};
  double log_partition_[kMostInGroup];
};

}  // namespace chaincrf
