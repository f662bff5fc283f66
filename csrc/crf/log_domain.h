// Forward-backward on logarithms: T x T exponentials a token, and right on any input.
#pragma once

#include "crf/transitions.h"

namespace chaincrf {

// See Scaled for what the members mean.
template <class IO>
class LogDomain {
 public:
  using S = double;
  using L = Lanes<double>;

  const L lanes;

  struct Shared {
    const Lines<double> from, into;

    Shared(const Threads& threads, const Table<double>& scores)
        : from(threads, scores, kFrom, -kInf), into(threads, scores, kInto, -kInf) {}
  };

  template <class Query>
  LogDomain(const Shared& lines, const Query& query)
      : lanes(int(query.chain.tags)),
        emissions_(query.chain.scores.emissions),
        scores_(query.transitions.scores),
        from_(lines.from),
        into_(lines.into),
        counts_(query.counts()),
        scratch_(2 * lanes.size()) {}

  // Nothing but log_partition() may be asked of a row for which that is NaN or -inf.
  void sweep(const Row& row) {
    length_ = row.length;
    for (Buffer<S>* table : {&alpha_, &beta_, &marginals_}) {
      table->reserve(length_ * lanes.size());
      std::fill_n(table->data(), length_ * lanes.size(), -kInf);
    }
    steps_.reserve(length_);
    log_partition_ = read_emissions(row) ? forward() : kNaN;
    if (std::isfinite(log_partition_)) backward();
  }

  double log_partition() const { return log_partition_; }
  double shift(int64_t t) const { return steps_[t].shift; }
  const S* marginals(int64_t t) const { return line(marginals_, t); }
  double least_marginal() const { return 0; }
  double least_exact_log() const { return -kInf; }

  void predecessors(int64_t t, int64_t j, S* weights) const {
    exp_of_sum(line(alpha_, t - 1), into_[j], weights);
  }

  void add_counts(double weight) {
    const Pattern& pattern = scores_.pattern;
    S* weights = scratch_.data();
    for (int j = 0; j < lanes.tags; ++j) {
      counts_[pattern.start + j] += weight * marginals(0)[j];
      counts_[pattern.end + j] += weight * marginals(length_ - 1)[j];
      for (int64_t t = 1; t < length_; ++t) {
        if (marginals(t)[j] == 0) continue;
        const double sum = exp_of_sum(line(alpha_, t - 1), into_[j], weights).sum;
        const double factor = weight * marginals(t)[j] / sum;
        for (int i = 0; i < lanes.tags; ++i) {
          if (weights[i] > 0) counts_[pattern.cell(i, j)] += factor * weights[i];
        }
      }
    }
  }
  void flush() {}

  double log_enter(int64_t t, int64_t j, const uint8_t* before) const {
    if (t == 0) return scores_.start()[j];
    return log_dot(only(line(alpha_, t - 1), before), into_[j]) + steps_[t - 1].forward;
  }

  double log_leave(int64_t t, int64_t i, const uint8_t* after) const {
    if (t == length_ - 1) return scores_.end()[i] - log_partition_;
    const double mass = log_dot(only(line(beta_, t + 1), after), from_[i]);
    return mass + steps_[t + 1].backward - log_partition_;
  }

 private:
  struct Step {
    double shift;              // the largest emission
    double forward, backward;  // what has been taken from alpha and beta in all
  };
  struct Exponentials {
    double peak, sum;
  };

  S* line(const Buffer<S>& table, int64_t t) const { return &table[t * lanes.size()]; }

  // Shift `values` to a maximum of 0, unless they are all -inf, and return the maximum.
  double normalise(S* values) const {
    const double peak = *std::max_element(values, values + lanes.tags);
    if (peak > -kInf) lanes.each([&](int j) { L::store(values + j, L::load(values + j) - peak); });
    return peak;
  }

  // out = exp(a + b - peak)
  Exponentials exp_of_sum(const S* a, const S* b, S* out) const {
    L::V top = L::splat(-kInf), sum{};
    lanes.each([&](int j) { top = L::max(L::load(a + j) + L::load(b + j), top); });
    const double peak = L::highest(top), shift = peak > -kInf ? peak : 0;
    lanes.each([&](int j) {
      const L::V v = L::exp(L::load(a + j) + L::load(b + j) - shift);
      L::store(out + j, v);
      sum += v;
    });
    return {peak, L::sum(sum)};
  }

  double log_dot(const S* a, const S* b) const {
    const auto [peak, sum] = exp_of_sum(a, b, scratch_.data());
    return peak + std::log(sum);
  }

  const S* only(const S* values, const uint8_t* chosen) const {
    if (!chosen) return values;
    S* kept = &scratch_[lanes.size()];
    for (int j = 0; j < lanes.size(); ++j)
      kept[j] = j < lanes.tags && chosen[j] ? values[j] : -kInf;
    return kept;
  }

  // Start alpha and beta as the shifted emissions. False if there is a NaN or +inf.
  bool read_emissions(const Row& row) {
    for (int64_t t = 0; t < length_; ++t) {
      const IO* emissions = row.at<IO>(emissions_, t);
      if (!std::all_of(emissions, emissions + lanes.tags, [](IO e) { return e < kInf; }))
        return false;
      std::copy_n(emissions, lanes.tags, line(alpha_, t));
      steps_[t].shift = normalise(line(alpha_, t));
      std::copy_n(line(alpha_, t), lanes.tags, line(beta_, t));
    }
    return true;
  }

  // alpha[t, j] = emissions[t, j] + log sum_i exp(alpha[t - 1, i] + transitions[i, j])
  double forward() {
    double total = 0;
    for (int64_t t = 0; t < length_; ++t) {
      S* alpha = line(alpha_, t);
      for (int j = 0; j < lanes.tags; ++j) {
        alpha[j] += t == 0 ? scores_.start()[j] : log_dot(line(alpha_, t - 1), into_[j]);
      }
      steps_[t].forward = total += normalise(alpha);
    }
    return total + log_dot(line(alpha_, length_ - 1), scores_.end());
  }

  // beta[t, i] = emissions[t, i] + log sum_j exp(transitions[i, j] + beta[t + 1, j])
  void backward() {
    double total = 0;
    for (int64_t t = length_ - 1; t >= 0; --t) {
      S *beta = line(beta_, t), *onward = line(marginals_, t);
      for (int i = 0; i < lanes.tags; ++i) {
        onward[i] = t == length_ - 1 ? scores_.end()[i] : log_dot(from_[i], line(beta_, t + 1));
        beta[i] += onward[i];
      }
      steps_[t].backward = total += normalise(beta);
      const double sum = std::max(1.0, exp_of_sum(line(alpha_, t), onward, onward).sum);
      lanes.each([&](int j) { L::store(onward + j, L::load(onward + j) / sum); });
    }
  }

  const Grid emissions_;
  const Table<double>& scores_;
  const Lines<double>&from_, &into_;
  double* const counts_;
  Buffer<S> scratch_, alpha_, beta_, marginals_;
  Buffer<Step> steps_;
  int64_t length_ = 0;
  double log_partition_ = 0;
};

}  // namespace chaincrf
