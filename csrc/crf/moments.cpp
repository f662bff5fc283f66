// The mean of a path's total of some scores, and its covariance with every count.
#include "crf/posterior.h"
#include "crf/tangent.h"

namespace chaincrf {
namespace {

using X = Simd<double>;

// probability * value, where a value that cannot occur or is -inf counts as 0.
CHAINCRF_INLINE X::V weigh(X::V probability, X::V value) {
  return ((probability != 0) & (value > -kInf)) ? probability * value : X::V{};
}

// `direction` has lost the transitions' shifts, so that huge scores do not have to cancel.
template <class IO>
struct Expectation : Context<IO> {
  static constexpr bool kReadsMarginals = true;

  const ExpectationArgs& args;
  const Table<double>& direction;

  template <class Engine>
  bool answer(Engine& engine, const Row& row) const {
    double* const counts = this->counts();
    engine.add_counts(1);
    engine.flush();
    X::V sum{};
    for (int64_t cell = 0; cell < direction.pattern.size; cell += X::kWidth) {
      sum += weigh(X::load(counts + cell), X::load(&direction[cell]));
      X::store(counts + cell, X::V{});
    }
    double expected = X::sum(sum);
    for (int64_t t = 0; t < row.length; ++t) expected += mean_emission(engine, row, t);
    args.values[row.index] = engine.log_partition() - expected;
    return true;
  }

  void settle(const Row& row, double log_z) const {
    args.values[row.index] = std::isnan(log_z) ? kNaN : 0;
  }

  // Dividing by the marginals' own sum keeps their rounding from scaling the scores.
  template <class Engine>
  double mean_emission(const Engine& engine, const Row& row, int64_t t) const {
    const Lanes<double> doubles{int(this->chain.tags)};
    const auto* marginals = engine.marginals(t);
    X::V sum{}, mass{};
    doubles.read(row.at<IO>(args.direction.emissions, t), 0, [&](int j, X::V value) {
      const X::V p = X::load_first(marginals + j, std::min(X::kWidth, doubles.tags - j), 0);
      sum += weigh(p, value - engine.shift(t));
      mass += p;
    });
    return X::sum(sum) / X::sum(mass);
  }
};

template <class IO>
struct Covariance : Context<IO> {
  template <class L>
  using Engine = Tangent<L, IO>;
  static constexpr bool kReadsMarginals = true;

  const CovarianceArgs& args;
  const Table<double>& direction;

  double weight(const Row& row) const { return this->weights.template of<IO>(row); }

  template <class L>
  bool answer(Tangent<L, IO>& engine, const Row& row) const {
    engine.add_covariances(weight(row));
    return finish(row, engine.expected());
  }

  // The same recursions one transition at a time, with q = P(i at t - 1 | j at t).
  bool answer(const LogDomain<IO>& engine, const Row& row) const {
    const Pattern& pattern = direction.pattern;
    const int64_t tags = pattern.tags, last = row.length - 1;
    const Buffer<double> local(row.length * tags, 0), prefix(row.length * tags, 0);
    const Buffer<double> suffix(row.length * tags, 0), chances(engine.lanes.size());
    const auto each_predecessor = [&](int64_t t, int64_t j, auto body) {
      if (t == 0 || engine.marginals(t)[j] == 0) return;
      engine.predecessors(t, j, chances.data());
      const double sum = std::accumulate(chances.data(), chances.data() + tags, 0.0);
      for (int64_t i = 0; i < tags; ++i) {
        if (chances[i] > 0) body((t - 1) * tags + i, pattern.cell(i, j), chances[i] / sum);
      }
    };
    double expected = 0, *const product = this->counts();
    for (int64_t t = 0; t <= last; ++t) {
      double mean = 0, *const own = &local[t * tags], *const total = &prefix[t * tags];
      for (int64_t j = 0; j < tags; ++j) {
        if (engine.marginals(t)[j] == 0) continue;
        total[j] = own[j] = row.at<IO>(args.direction.emissions, t)[j] +
                            (t ? 0 : direction.start()[j]) + (t < last ? 0 : direction.end()[j]);
        each_predecessor(t, j, [&](int64_t before, int64_t cell, double q) {
          total[j] += q * (prefix[before] + direction[cell]);
        });
        mean += engine.marginals(t)[j] * total[j];
      }
      for (int64_t j = 0; j < tags; ++j) total[j] -= mean, own[j] -= mean;
      expected += mean;
    }
    for (int64_t t = last; t >= 0; --t) {
      for (int64_t j = 0, at = t * tags; j < tags; ++j, ++at) {
        const double p = engine.marginals(t)[j];
        const double covariance = weight(row) * (p * prefix[at] + suffix[at]);
        row.at<IO>(args.product.emissions, t)[j] = IO(covariance);
        if (t == 0) product[pattern.start + j] += covariance;
        if (t == last) product[pattern.end + j] += covariance;
        each_predecessor(t, j, [&](int64_t before, int64_t cell, double q) {
          const double onward = q * (suffix[at] + p * (local[at] + direction[cell]));
          suffix[before] += onward;
          product[cell] += weight(row) * (onward + q * p * prefix[before]);
        });
      }
    }
    return finish(row, expected);
  }

  bool finish(const Row& row, double expected) const {
    static_cast<IO*>(args.expected)[row.index] = IO(expected);
    clear_positions_off<IO>(this->chain, row, args.product.emissions);
    return true;
  }

  void settle(const Row& row, double log_z) const {
    static_cast<IO*>(args.expected)[row.index] = IO(std::isnan(log_z) ? kNaN : 0);
    this->settle_gradient(row, std::isnan(log_z) && weight(row) != 0, args.product.emissions);
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_expectation(const Chain* chain, const ExpectationArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    using IO = decltype(io);
    Batch batch(*chain);
    const Transitions transitions(*chain, io);
    const Table<double> direction = read_table<IO>(*chain, transitions.pattern, args->direction, 0);
    transitions.shift(direction);
    auto counts = zero_tables(*chain, batch, transitions.pattern);
    const Expectation<IO> query{{*chain, transitions, {}, {}, &counts}, *args, direction};
    for_each_posterior<IO>(batch, query);
    return batch.status();
  });
}

int64_t chaincrf_covariance(const Chain* chain, const CovarianceArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    using IO = decltype(io);
    Batch batch(*chain);
    const Transitions transitions(*chain, io);
    const Table<double> direction = read_table<IO>(*chain, transitions.pattern, args->direction, 0);
    auto products = zero_tables(*chain, batch, transitions.pattern);
    const Context<IO> context{*chain, transitions, {}, {args->weights}, &products};
    for_each_posterior<IO>(batch, Covariance<IO>{context, *args, direction});
    write_sum<IO>(chain->threads, products, args->product);
    return batch.status();
  });
}
