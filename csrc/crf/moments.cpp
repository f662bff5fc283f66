// The mean of a path's total of some scores, and its covariance with every count.
#include "crf/posterior.h"

namespace chaincrf {
namespace {

using X = Simd<double>;

// probability * value, where a value that cannot occur or is -inf counts as 0.
CHAINCRF_INLINE X::V weigh(X::V probability, X::V value) {
  return ((probability != 0) & (value > -kInf)) ? probability * value : X::V{};
}

template <class IO>
struct Expectation : Context {
  static constexpr bool kInFloat = true;

  const ExpectationArgs& args;
  const Table<double> direction = shifted_direction();
  const Table<double> counts{chain.tags};

  // Both terms lose the same shifts, so that huge scores do not have to cancel.
  template <class Engine>
  bool answer(Engine& engine, const Row& row) {
    std::fill_n(counts[0], counts.size(), 0.0);
    add_counts(engine, row, 1, counts);
    X::V sum{};
    for (int64_t i = 0; i < counts.size(); i += X::kWidth) {
      sum += weigh(X::load(counts[0] + i), X::load(direction[0] + i));
    }
    double expected = X::sum(sum);
    for (int64_t t = 0; t < row.length; ++t) expected += mean_emission(engine, row, t);
    args.values[row.index] = engine.log_partition() - expected;
    return true;
  }

  void settle(const Row& row, double log_z) {
    args.values[row.index] = std::isnan(log_z) ? kNaN : 0;
  }

  // Dividing by the marginals' own sum keeps their rounding from scaling the scores.
  template <class Engine>
  double mean_emission(const Engine& engine, const Row& row, int64_t t) const {
    const Lanes<double> doubles{int(chain.tags)};
    const auto* marginals = engine.marginals(t);
    X::V sum{}, mass{};
    doubles.read(row.at<IO>(args.direction.emissions, t), 0, [&](int j, X::V value) {
      const X::V p = X::load_first(marginals + j, std::min(X::kWidth, doubles.tags - j), 0);
      sum += weigh(p, value - engine.shift(t));
      mass += p;
    });
    return X::sum(sum) / X::sum(mass);
  }

  Table<double> shifted_direction() const {
    Table<double> table = read_table<IO>(args.direction, chain.tags, 0.0);
    for (int64_t line = 0; line < chain.tags + 2; ++line) {
      for (int64_t j = 0; j < chain.tags; ++j) table[line][j] -= transitions.shift(line);
    }
    return table;
  }
};

// Let f be a path's total of the direction. Each count's covariance with f comes from
//
//   prefix[t, j] = E[f up to t | j at t]      suffix[t, j] = P(j at t) E[f after t | j at t]
//
// where each step's mean is taken out of f, so that neither grows with the length.
template <class IO>
struct Covariance : Context {
  static constexpr bool kInFloat = false;

  const CovarianceArgs& args;
  const std::vector<Table<double>>& products;  // with the transitions transposed, until the end
  const Table<double> into = read_table<IO>(args.direction, chain.tags, 0.0).transposed(0);
  const Lanes<double> lanes{int(chain.tags)};
  Buffer<double> locals{}, prefixes{};
  Buffer<double> weights{lanes.size()}, suffix{lanes.size()}, earlier{lanes.size()};

  double* local(int64_t t) const { return &locals[t * lanes.size()]; }
  double* prefix(int64_t t) const { return &prefixes[t * lanes.size()]; }
  double weight(const Row& row) const { return static_cast<const IO*>(args.weights)[row.index]; }

  template <class Engine>
  bool answer(const Engine& engine, const Row& row) {
    locals.reserve(row.length * lanes.size());
    prefixes.reserve(row.length * lanes.size());
    static_cast<IO*>(args.expected)[row.index] = IO(forward(engine, row));
    clear_positions_off<IO>(chain, row, args.product.emissions);
    backward(engine, row);
    return true;
  }

  void settle(const Row& row, double log_z) {
    static_cast<IO*>(args.expected)[row.index] = IO(std::isnan(log_z) ? kNaN : 0);
    const bool spoilt = std::isnan(log_z) && weight(row) != 0;
    settle_gradient<IO>(chain, row, spoilt, args.product.emissions, products[task]);
  }

  // Leaves P(i at t - 1 | j at t) = weights[i] * the result.
  template <class Engine>
  double predecessors(const Engine& engine, int64_t t, int j) const {
    engine.predecessors(t, j, weights.data());
    X::V sum{};
    lanes.each([&](int i) { sum += X::load(&weights[i]); });
    return 1 / X::sum(sum);
  }

  template <class Engine>
  double forward(const Engine& engine, const Row& row) const {
    double expected = 0;
    for (int64_t t = 0; t < row.length; ++t) {
      const double* marginals = engine.marginals(t);
      const IO* direction = row.at<IO>(args.direction.emissions, t);
      std::fill_n(local(t), lanes.size(), 0.0);
      std::fill_n(prefix(t), lanes.size(), 0.0);
      double mean = 0;
      for (int j = 0; j < lanes.tags; ++j) {
        if (marginals[j] == 0) continue;
        local(t)[j] = direction[j] + (t == 0 ? into.start()[j] : 0) +
                      (t == row.length - 1 ? into.end()[j] : 0);
        prefix(t)[j] = local(t)[j] + (t == 0 ? 0 : mean_before(engine, t, j));
        mean += marginals[j] * prefix(t)[j];
      }
      for (int j = 0; j < lanes.tags; ++j) prefix(t)[j] -= mean, local(t)[j] -= mean;
      expected += mean;
    }
    return expected;
  }

  template <class Engine>
  double mean_before(const Engine& engine, int64_t t, int j) const {
    const double norm = predecessors(engine, t, j);
    const double *before = prefix(t - 1), *transition = into[j];
    X::V sum{};
    lanes.each(
        [&](int i) { sum += X::load(&weights[i]) * (X::load(before + i) + X::load(transition + i)); });
    return X::sum(sum) * norm;
  }

  template <class Engine>
  void backward(const Engine& engine, const Row& row) const {
    const Table<double>& product = products[task];
    const double w = weight(row);
    std::fill_n(suffix.data(), lanes.size(), 0.0);
    for (int64_t t = row.length - 1; t >= 0; --t) {
      const double* marginals = engine.marginals(t);
      std::fill_n(earlier.data(), lanes.size(), 0.0);
      for (int j = 0; j < lanes.tags; ++j) {
        const double p = marginals[j], covariance = w * (p * prefix(t)[j] + suffix[j]);
        row.at<IO>(args.product.emissions, t)[j] = IO(covariance);
        if (t == 0) product.start()[j] += covariance;
        if (t == row.length - 1) product.end()[j] += covariance;
        if (t == 0 || p == 0) continue;
        const double norm = predecessors(engine, t, j), from_here = suffix[j] + p * local(t)[j];
        const double *before = prefix(t - 1), *transition = into[j];
        double* pairs = product[j];
        lanes.each([&](int i) {
          const X::V q = X::load(&weights[i]) * norm,
                     onward = q * (from_here + p * X::load(transition + i));
          X::store(&earlier[i], X::load(&earlier[i]) + onward);
          X::store(pairs + i, X::load(pairs + i) + w * (onward + q * p * X::load(before + i)));
        });
      }
      std::copy_n(earlier.data(), lanes.size(), suffix.data());
    }
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_expectation(const Chain* chain, const ExpectationArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    Batch batch(*chain);
    run_query<decltype(io), Expectation<decltype(io)>>(batch, *chain, *args);
    return batch.status();
  });
}

int64_t chaincrf_covariance(const Chain* chain, const CovarianceArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    Batch batch(*chain);
    const auto products = zero_tables(batch, chain->tags);
    run_query<decltype(io), Covariance<decltype(io)>>(batch, *chain, *args, products);
    std::vector<Table<double>> upright;
    for (const auto& product : products) upright.push_back(product.transposed(0));
    write_sum<decltype(io)>(upright, args->product);
    return batch.status();
  });
}
