// Forward-backward on probabilities, rescaled at each step, with a bound on what underflow lost.
#pragma once

#include "moves.h"
#include "product.h"

namespace chaincrf {

// An engine sweeps a group of rows, and then answers for the one that is selected. LogDomain has
// the same members. Step t is the row's t-th position that is on, and all log values are those of
// the scores less Moves' shifts and less shift(t) at each step.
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

  Scaled(L lanes, const Chain& chain, const Moves& moves)
      : lanes(lanes),
        emissions_(chain.scores.emissions),
        from_(exponentials(moves)),
        into_(from_.transposed(0)),
        lost_(S(16 * lanes.tags) * std::numeric_limits<S>::min()),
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
    steps_.reserve(count * longest_);
    for (int r = 0; r < count; ++r) exponentiate(r);
    forward();
    backward();
  }

  // False if the row's result cannot be trusted. NaN fails the test too.
  bool select(int slot) {
    slot_ = slot;
    return risk_[slot] < kTolerated;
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
    const Lanes<double> wide(lanes.tags);
    sums_.reserve(kLines * size + wide.kWidth);
    for (int64_t t = 1; t < length; t += kSteps) {
      for (int64_t first = 0; first < lanes.tags; first += kLines) {
        const int64_t lines = std::min(kLines, lanes.tags - first);
        product<SumProduct>(lanes, lines,
                            {line(alpha_, slot_, t - 1) + first, 1, size, line(gain_, slot_, t),
                             size, sums_.data(), size, std::min(kSteps, length - t)});
        for (int64_t i = 0; i < lines; ++i) {
          double* to = counts[first + i];
          const S* factors = from_[first + i];
          wide.read(&sums_[i * size], 0, [&](int j, auto sum) {
            wide.store(to + j, wide.load(to + j) + sum * wide.load(factors + j) * weight);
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
    return std::log(mass) + kLn2 * double(step(slot_, t - 1).exponent);
  }

  // The log of the mass of all paths on from tag i at step t whose tag at t + 1 is among `after`,
  // over the partition.
  double log_leave(int64_t t, int64_t i, const uint8_t* after) const {
    if (t == rows_[slot_].length - 1) return std::log(from_.end()[i]) - log_partition();
    const S mass = dot(line(gain_, slot_, t + 1), from_[i], after);
    return std::log(mass) - kLn2 * double(step(slot_, t).exponent);
  }

  // A log-probability below this may have lost its leading digits to underflow.
  double least_exact_log() const {
    return std::log(double(risk_[slot_]) * 8 * lanes.tags / double(kTolerated));
  }

 private:
  using F = Format<S>;

  struct Step {
    int64_t exponent;  // alpha[t] has been divided by 2 to this power in all
    S scale;           // 1 / c[t], the part of that which this step's sum asked for
  };

  static constexpr S kTolerated = std::numeric_limits<S>::epsilon() / 8;
  static constexpr S kLargestEmission = 2048;  // within what L::exp reduces exactly

  static Table<S> exponentials(const Moves& moves) {
    using X = Simd<double>;
    Table<S> table(moves.tags());
    for (int64_t i = 0; i < table.size(); i += X::kWidth) {
      X::store(table[0] + i, X::exp(X::load(moves[0] + i)));
    }
    return table;
  }

  S* line(const Buffer<S>& table, int r, int64_t t) const {
    return &table[r * row_size_ + t * lanes.size()];
  }
  Step& step(int r, int64_t t) const { return steps_[r * longest_ + t]; }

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
  CHAINCRF_NOINLINE void exponentiate(int r) {
    const L lanes = this->lanes;
    const Row row = rows_[r];
    const IO* emissions = emissions_.at<IO>(row.index);
    const int64_t stride = emissions_.position_stride;
    Step* steps = &step(r, 0);
    S* x = line(gain_, r, 0);
    bool in_range = true;
    for (int64_t t = 0; t < row.length; ++t, x += lanes.size()) {
      V top = L::splat(-kInf);
      lanes.read(emissions + row.positions[t] * stride, -kInf, [&](int j, V v) {
        L::store(x + j, v);
        top = L::max(v, top);
      });
      const S highest = L::highest(top);
      const bool usable = std::abs(highest) <= kLargestEmission;
      in_range &= usable;
      steps[t].scale = L::nearest((usable ? highest : 0) * S(1 / kLn2));
    }
    // A loop of its own: with short iterations, several are in flight at once.
    x = line(gain_, r, 0);
    for (int64_t t = 0; t < row.length; ++t, x += lanes.size()) {
      const S k = steps[t].scale;
      steps[t].exponent = int64_t(k);
      lanes.each([&](int j) { L::store(x + j, L::exp(L::load(x + j), k)); });
    }
    risk_[r] = in_range ? 0 : S(kInf);
  }

  // alpha[t] = (alpha[t - 1] E) * x[t] / c[t], with c[t] such that it sums to between 1 and 2.
  CHAINCRF_NOINLINE void forward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_, longest = longest_;
    int64_t exponents[kMostInGroup] = {};
    Operands<S> m{nullptr, row_size, 1, from_[0], from_.pitch(), scratch_.data(), size, lanes.tags};
    for (int r = 0; r < count_; ++r) std::copy_n(from_.start(), size, &scratch_[r * size]);
    int running = count_;
    for (int64_t t = 0; t < longest; ++t) {
      while (rows_[running - 1].length <= t) --running;
      S* alpha = line(alpha_, 0, t);
      if (t > 0) {
        m.a = alpha - size;
        product<SumProduct>(lanes, running, m);
      }
      const S *x = line(gain_, 0, t), *arriving = scratch_.data();
      for (int r = 0; r < running; ++r) {
        const auto mass = [&](int j) {
          return L::load(arriving + r * size + j) * L::load(x + r * row_size + j);
        };
        V sum{};
        lanes.each([&](int j) { sum += mass(j); });
        const int exponent = F::exponent(L::sum(sum));
        const S scale = F::power_of_two(-exponent);
        lanes.each([&](int j) { L::store(alpha + r * row_size + j, mass(j) * scale); });
        Step& here = steps_[r * longest + t];
        here = {exponents[r] += here.exponent + exponent, scale};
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
  CHAINCRF_NOINLINE void backward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = row_size_, longest = longest_;
    const S lost = lost_;
    S slack[kMostInGroup], risk[kMostInGroup];
    Operands<S> m{nullptr, row_size, 1, into_[0], into_.pitch(), scratch_.data(), size, lanes.tags};
    int running = 0;
    for (int64_t t = longest - 1; t >= 0; --t) {
      for (; running < count_ && rows_[running].length > t; ++running) {
        const int r = running;
        const S closing = dot(line(alpha_, r, t), from_.end(), nullptr);
        log_partition_[r] = std::log(double(closing)) + kLn2 * double(step(r, t).exponent);
        lanes.each([&](int j) { L::store(m.c + r * size + j, L::load(from_.end() + j) / closing); });
        slack[r] = lost / closing;
        risk[r] = risk_[r] + slack[r] * S(lanes.tags);
      }
      const S *alpha = line(alpha_, 0, t), *onward = scratch_.data();
      S *gain = line(gain_, 0, t), *marginals = line(marginals_, 0, t);
      for (int r = 0; r < running; ++r) {
        const int64_t at = r * row_size;
        const S added = slack[r], noise = 4 * risk[r];
        const auto b = [&](int j) { return L::load(onward + r * size + j) + added; };
        V total{}, sum_b{};
        lanes.each([&](int j) {
          total += L::load(alpha + at + j) * b(j);
          sum_b += b(j);
        });
        const S norm = 1 / L::sum(total), scale = steps_[r * longest + t].scale * norm;
        lanes.each([&](int j) {
          const V worth = b(j), mass = L::load(alpha + at + j) * worth;
          const V v = L::load(gain + at + j) * (worth * scale);
          L::store(marginals + at + j, mass > noise ? mass * norm : V{});
          L::store(gain + at + j, v);
        });
        slack[r] = lost * (L::sum(sum_b) * scale + 1);
        risk[r] += slack[r];
      }
      m.a = gain;
      if (t > 0) product<SumProduct>(lanes, running, m);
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
  S risk_[kMostInGroup];
  double log_partition_[kMostInGroup];
};

}  // namespace chaincrf
