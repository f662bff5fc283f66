// For a second set of scores, the direction: the expected score of a path, and its covariance with
// the count of every emission and transition.
#include "crf/posterior.h"
#include "crf/tangent.h"

namespace chaincrf {
namespace {

using X = Simd<double>;

// probability * value, where a value that cannot occur or is -inf counts as 0.
CHAINCRF_INLINE X::V weigh(X::V probability, X::V value) {
  return ((probability != 0) & (value > -kInf)) ? probability * value : X::V{};
}

// The log-partition minus the expected score. The transitions' shifts have been subtracted from
// `direction` too, so that huge scores do not have to cancel.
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

  void answer(LogDomain<IO>& engine, const Row& row) const {
    const int64_t tags = this->chain.tags;
    X::V sum{};
    engine.add_partition(1);
    engine.flow(kFrom, [&](int64_t t, const double* pairs) {
      const double shift = engine.transitions_shift(t);
      each_vector(row.at<IO>(args.direction.transitions, t), tags * tags, -kInf,
                  [&](int64_t k, X::V value) { sum += weigh(X::load(pairs + k), value - shift); });
    });
    engine.lanes.each([&](int j) {
      sum += weigh(X::load(engine.marginals(0) + j), X::load(direction.start() + j));
      sum += weigh(X::load(engine.marginals(row.length - 1) + j), X::load(direction.end() + j));
    });
    double expected = X::sum(sum);
    for (int64_t t = 0; t < row.length; ++t) expected += mean_emission(engine, row, t);
    args.values[row.index] = engine.log_partition() - expected;
  }

  void answer_degenerate(const Row& row, double log_z) const {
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

  // The recursions of tangent.h, one transition at a time, with q = P(i at t - 1 | j at t).
  void answer(LogDomain<IO>& engine, const Row& row) const {
    using L = Lanes<double>;
    const L lanes = engine.lanes;
    const int64_t tags = lanes.tags, size = lanes.size(), last = row.length - 1;
    const Buffer<double> local(row.length * size, 0), prefix(row.length * size, 0);
    const Buffer<double> suffix(row.length * size, 0), pairs(tags * tags + L::kWidth);
    // body(j, q, q times the direction) along the transitions from tag i. Padding has q = 0.
    const auto each_transition = [&](int64_t t, const double* conditionals, int64_t i, auto body) {
      lanes.read(row.at<IO>(args.direction.transitions, t) + i * tags, 0, [&](int j, L::V along) {
        const L::V q = L::load_first(conditionals + i * tags + j,
                                     int(std::min<int64_t>(tags - j, L::kWidth)), 0);
        body(j, q, q != 0 ? q * along : L::V{});
      });
    };
    engine.add_partition(1);
    engine.flow(kFrom);

    double expected = 0;
    for (int64_t t = 0; t <= last; ++t) {
      double mean = 0, *const own = &local[t * size], *const total = &prefix[t * size];
      const double *const p = engine.marginals(t), *const q = t ? engine.conditionals(t) : nullptr;
      for (int64_t i = 0; q && i < tags; ++i) {
        each_transition(t, q, i, [&, before = total[i - size]](int j, L::V q, L::V along) {
          L::store(total + j, L::load(total + j) + (q * before + along));
        });
      }
      for (int64_t j = 0; j < tags; ++j) {
        if (p[j] == 0) continue;
        total[j] += own[j] = row.at<IO>(args.direction.emissions, t)[j] +
                             (t ? 0 : direction.start()[j]) + (t < last ? 0 : direction.end()[j]);
        mean += p[j] * total[j];
      }
      for (int64_t j = 0; j < tags; ++j) total[j] -= mean, own[j] -= mean;
      expected += mean;
    }

    const Totals<IO>& totals = *this->own_totals();
    const double factor = weight(row);
    for (int64_t t = last; t >= 0; --t) {
      const double *const p = engine.marginals(t), *const q = t ? engine.conditionals(t) : nullptr;
      const int64_t at = t * size;
      for (int64_t j = 0; j < tags; ++j) {
        const double covariance = factor * (p[j] * prefix[at + j] + suffix[at + j]);
        row.at<IO>(args.product.emissions, t)[j] = IO(covariance);
        if (t == 0) totals.table.start()[j] += covariance;
        if (t == last) totals.table.end()[j] += covariance;
      }
      for (int64_t i = 0; q && i < tags; ++i) {
        L::V sum{};
        each_transition(t, q, i, [&, before = prefix[at - size + i]](int j, L::V q, L::V along) {
          const L::V chance = L::load(p + j);
          const L::V onward =
              q * L::load(&suffix[at + j]) + chance * (q * L::load(&local[at + j]) + along);
          L::store(&pairs[i * tags + j], factor * (onward + q * chance * before));
          sum += onward;
        });
        suffix[at - size + i] = L::sum(sum);
      }
      if (q) totals.add(t, pairs.data());
    }
    finish(row, expected);
  }

  bool finish(const Row& row, double expected) const {
    static_cast<IO*>(args.expected)[row.index] = IO(expected);
    clear_masked<IO>(this->chain, row, args.product.emissions);
    return true;
  }

  void answer_degenerate(const Row& row, double log_z) const {
    static_cast<IO*>(args.expected)[row.index] = IO(std::isnan(log_z) ? kNaN : 0);
    this->degenerate_gradient(row, std::isnan(log_z) && weight(row) != 0, args.product.emissions);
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
    auto counts = Totals<IO>::of(*chain, batch, transitions.pattern, {});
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
    Covariance<IO> query{{*chain, transitions, {}, {args->weights}}, *args, direction};
    query.with_gradient(batch, args->product, [&] { for_each_posterior<IO>(batch, query); });
    return batch.status();
  });
}
