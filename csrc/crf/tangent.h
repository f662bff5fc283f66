// The derivative of forward-backward along a direction (Li and Eisner 2009), by matrix products.
#pragma once

#include "crf/forward_backward.h"

namespace chaincrf {

// Let f be a path's score under the direction, which is d[t] on the emissions and D on the
// transitions, and let F = E * D. Each count's covariance with f comes from
//
//   prefix[t, j] = E[f up to t | j at t]        suffix[t, j] = E[f after t | j at t]
//
// where each step's mean is taken out of f, so that neither grows with the length. With marginals
// p, before[t] = alpha[t] * prefix[t] and after[t] = gain[t] * (d[t] + suffix[t]):
//
//   p[t] * prefix[t] = p[t] * d[t] + gain[t] * (before[t - 1] E + alpha[t - 1] F)
//   p[t] * suffix[t] = alpha[t] * (E after[t + 1] + F gain[t + 1])
//
// Their sum is the covariance of an emission. That of a transition is the sum over t of
//
//   E * (before[t - 1] gain[t]' + alpha[t - 1] after[t]') + F * (alpha[t - 1] gain[t]')
template <class L, class IO>
class Tangent : public Scaled<L, IO> {
  using Base = Scaled<L, IO>;
  using Base::alpha_, Base::gain_, Base::marginals_, Base::line, Base::rows_, Base::slot_;

 public:
  using S = typename L::Scalar;
  using V = typename L::V;
  using Base::lanes;

  struct Shared : Base::Shared {
    const Table<S> direction;
    const Factors<S, L::kWidth> along;  // F
    S largest = 0;

    template <class Query>
    explicit Shared(const Query& query)
        : Base::Shared(query),
          direction(tabulate<S>(query.chain.threads, this->table.pattern, [&](int64_t cell) {
            return X::load(&this->table[cell]) > 0 ? X::load(&query.direction[cell]) : X::V{};
          })),
          along(query.chain.threads,
                tabulate<S>(query.chain.threads, this->table.pattern, [&](int64_t cell) {
                  return X::load(&this->table[cell]) * X::load(&direction[cell]);
                })) {
      V top{};
      for (int64_t cell = 0; cell < direction.pattern.size; cell += L::kWidth) {
        top = L::max(L::abs(L::load(&direction[cell])), top);
      }
      largest = L::highest(top);
    }
  };

  template <class Query>
  Tangent(L lanes, const Shared& shared, const Query& query)
      : Base(lanes, shared, query),
        shared_(shared),
        direction_(query.args.direction.emissions),
        product_(query.args.product.emissions),
        counter_along_(lanes, shared.along, this->counts_),
        ends_(2 * kMaxGroup * lanes.size()) {}

  void sweep(const Row* rows, int count) {
    Base::sweep(rows, count);
    for (Buffer<S>* table : {&before_, &after_}) table->reserve(count * this->row_size_);
    forward();
    backward();
  }

  double expected() const { return expected_[slot_]; }

  // The covariances of the transitions, start and end go to the query's counts, by the next flush.
  void add_covariances(double weight) {
    const int64_t steps = rows_[slot_].length - 1;
    this->counter_.add(weight, line(before_, slot_, 0), line(gain_, slot_, 1), steps);
    this->counter_.add(weight, line(alpha_, slot_, 0), line(after_, slot_, 1), steps);
    counter_along_.add(weight, line(alpha_, slot_, 0), line(gain_, slot_, 1), steps);
    const Pattern& pattern = shared_.table.pattern;
    for (int j = 0; j < lanes.tags; ++j) {
      this->counts_[pattern.start + j] += weight * at_end(slot_, 0)[j];
      this->counts_[pattern.end + j] += weight * at_end(slot_, 1)[j];
    }
  }

  void flush() {
    Base::flush();
    counter_along_.flush();
  }

 private:
  using X = Simd<double>;

  // The covariances at a row's first or last step.
  S* at_end(int r, int last) const { return &ends_[(2 * r + last) * lanes.size()]; }

  // Leaves d[t] less the step's mean in after[t].
  CHAINCRF_HOT void forward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = this->row_size_;
    S *const first = this->scratch_.data(), *const second = first + kMaxGroup * size;
    std::fill_n(first, 2 * kMaxGroup * size, S(0));
    std::fill_n(expected_, kMaxGroup, 0.0);
    V largest[kMaxGroup] = {};
    int running = this->count_;
    for (int64_t t = 0; t < this->longest_; ++t) {
      while (rows_[running - 1].length <= t) --running;
      if (t > 0) {
        const S *before = line(before_, 0, t - 1), *alpha = line(alpha_, 0, t - 1);
        shared_.forward.apply(lanes, t, running, before, row_size, first, this->work_);
        shared_.along.forward.apply(lanes, t, running, alpha, row_size, second, this->work_);
      }
      S means[kMaxGroup][2];
      for (int r = 0; r < running; ++r) {
        const S *p = line(marginals_, r, t), *gain = line(gain_, r, t);
        S *d = line(after_, r, t), *arriving = first + r * size;
        const bool last = t == rows_[r].length - 1;
        V own{}, earlier{}, top = largest[r];
        lanes.read(rows_[r].template at<IO>(direction_, t), 0, [&](int j, V v) {
          if (t == 0) v += L::load(shared_.direction.start() + j);
          if (last) v += L::load(shared_.direction.end() + j);
          top = L::max(L::abs(v), top);
          v = L::load(p + j) > 0 ? v : V{};
          const V both = L::load(arriving + j) + L::load(second + r * size + j);
          const V sum = both * L::load(gain + j);
          L::store(d + j, v);
          L::store(arriving + j, sum);
          own += L::load(p + j) * v;
          earlier += sum;
        });
        largest[r] = top;
        means[r][0] = L::sum(own), means[r][1] = L::sum(earlier);
      }
      for (int r = 0; r < running; ++r) {
        const S *p = line(marginals_, r, t), *alpha = line(alpha_, r, t);
        S *d = line(after_, r, t), *before = line(before_, r, t);
        const S own = means[r][0], earlier = means[r][1];
        expected_[r] += double(own) + earlier;
        lanes.each([&](int j) {
          const V local = (L::load(d + j) - own) - earlier, chance = L::load(p + j);
          const V prefix = chance > 0 ? local + L::load(first + r * size + j) / chance : V{};
          L::store(d + j, local);
          L::store(before + j, L::load(alpha + j) * prefix);
        });
      }
    }
    // The error from underflow grows with the direction's size. This check also catches overflow.
    for (int r = 0; r < this->count_; ++r) {
      this->risk_[r] *= 1 + L::highest(largest[r]) + shared_.largest;
    }
  }

  CHAINCRF_HOT void backward() {
    const L lanes = this->lanes;
    const int64_t size = lanes.size(), row_size = this->row_size_;
    S *const first = this->scratch_.data(), *const second = first + kMaxGroup * size;
    std::fill_n(first, 2 * kMaxGroup * size, S(0));
    int running = 0;
    for (int64_t t = this->longest_ - 1; t >= 0; --t) {
      while (running < this->count_ && rows_[running].length > t) ++running;
      // In exact arithmetic these are 0. Subtracting them keeps rounding errors from adding up.
      S drifts[kMaxGroup][2];
      for (int r = 0; r < running; ++r) {
        const S *p = line(marginals_, r, t), *alpha = line(alpha_, r, t);
        const S* before = line(before_, r, t);
        S *suffix = first + r * size, *prefix = second + r * size;
        V suffixes{}, prefixes{};
        lanes.each([&](int j) {
          const V chance = L::load(p + j), mass = L::load(alpha + j);
          const V onward = mass * (L::load(suffix + j) + L::load(prefix + j));
          const V earlier = chance > 0 ? L::load(before + j) / mass : V{};
          L::store(suffix + j, chance > 0 ? onward / chance : V{});
          L::store(prefix + j, earlier);
          suffixes += onward, prefixes += chance * earlier;
        });
        drifts[r][0] = L::sum(suffixes), drifts[r][1] = L::sum(prefixes);
      }
      for (int r = 0; r < running; ++r) {
        const S *p = line(marginals_, r, t), *gain = line(gain_, r, t);
        const S *suffix = first + r * size, *prefix = second + r * size;
        const S drift = drifts[r][0], offset = drifts[r][1];
        const S weight = S(this->weights_.template of<IO>(rows_[r]));
        const bool last = t == rows_[r].length - 1;
        S* const after = line(after_, r, t);
        lanes.write(rows_[r].template at<IO>(product_, t), [&](int j) {
          const V onward = L::load(suffix + j) - drift;
          const V covariance = L::load(p + j) * (onward + (L::load(prefix + j) - offset));
          L::store(after + j, L::load(gain + j) * (L::load(after + j) + onward));
          if (t == 0) L::store(at_end(r, 0) + j, covariance);
          if (last) L::store(at_end(r, 1) + j, covariance);
          return covariance * weight;
        });
      }
      if (t > 0) {
        const S *after = line(after_, 0, t), *gain = line(gain_, 0, t);
        shared_.backward.apply(lanes, t, running, after, row_size, first, this->work_);
        shared_.along.backward.apply(lanes, t, running, gain, row_size, second, this->work_);
      }
    }
  }

  const Shared& shared_;
  const Grid direction_, product_;
  Counter<L> counter_along_;
  Buffer<S> ends_, before_, after_;
  double expected_[kMaxGroup];
};

}  // namespace chaincrf
