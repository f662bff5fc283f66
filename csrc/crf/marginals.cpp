// The marginals, the log-marginals, and the gradient of the log-marginals.
#include "crf/posterior.h"

namespace chaincrf {
namespace {

template <class IO>
struct Marginals : Context<IO> {
  template <class Engine>
  bool answer(const Engine& engine, const Row& row) const {
    clear_masked<IO>(this->chain, row, this->marginals);
    // Users take logarithms of marginals, so tiny ones must be accurate, unlike in a gradient.
    return engine.least_marginal() < 1e-20;
  }

  void answer(LogDomain<IO>& engine, const Row& row) const {
    engine.add_partition(1);
    engine.flow(kFrom);
    this->write_mass(engine, row, this->marginals);
  }

  void answer_degenerate(const Row& row, double log_z) const {
    clear_masked<IO>(this->chain, row, this->marginals);
    fill_unmasked<IO>(this->chain, row, this->marginals, std::isnan(log_z) ? kNaN : 0);
  }
};

template <class IO>
struct LogMarginals : Context<IO> {
  using Context<IO>::chain;
  using L = Lanes<double>;

  const LogMarginalsArgs& args;

  void answer(LogDomain<IO>& engine, const Row& row) const {
    engine.sweep_from_the_end();
    if (this->totals) return differentiate(engine, row);
    const Buffer<double> logs(engine.lanes.size());
    fill_masked(row);
    for (int64_t t = 0; t < row.length; ++t) {
      engine.log_marginals(t, logs.data());
      engine.lanes.write(row.at<IO>(args.values, t), [&](int j) { return L::load(&logs[j]); });
    }
  }

  // A log-marginal is alpha + beta - emission, less the logsumexp of that over the step's tags.
  void differentiate(LogDomain<IO>& engine, const Row& row) const {
    const L lanes = engine.lanes;
    const Buffer<double> logs(lanes.size()), own(row.length * lanes.size());
    engine.clear_mass(kInto);
    for (int64_t t = 0; t < row.length; ++t) {
      double* const mass = &own[t * lanes.size()];
      engine.log_marginals(t, logs.data());
      L::V total{};
      lanes.read(row.at<IO>(args.values, t), 0, [&](int j, L::V weight) {
        L::store(mass + j, weight);
        total += weight;
      });
      lanes.each([&, sum = L::sum(total)](int j) {
        L::store(mass + j, L::load(mass + j) - sum * L::exp(L::load(&logs[j])));
      });
      for (const Side side : {kFrom, kInto}) std::copy_n(mass, lanes.size(), engine.mass(side, t));
    }
    for (const Side side : {kFrom, kInto}) engine.count_flow(side);
    this->write_mass(engine, row, args.gradient.emissions, [&](int64_t t, int j) {
      return L::load(engine.mass(kInto, t) + j) - L::load(&own[t * lanes.size() + j]);
    });
  }

  void answer_degenerate(const Row& row, double log_z) const {
    if (!this->totals) {
      fill_masked(row);
      return fill_unmasked<IO>(chain, row, args.values, std::isnan(log_z) ? kNaN : -kInf);
    }
    bool is_used = false;
    for (int64_t t = 0; t < row.length; ++t) {
      const IO* const weights = row.at<IO>(args.values, t);
      is_used |= std::any_of(weights, weights + chain.tags, [](IO weight) { return weight != 0; });
    }
    this->degenerate_gradient(row, std::isnan(log_z) && is_used, args.gradient.emissions);
  }

  void fill_masked(const Row& row) const {
    each_masked(row, chain.length, [&](int64_t p) {
      std::fill_n(args.values.at<IO>(row.index, p), chain.tags, IO(-kInf));
    });
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_marginals(const Chain* chain, const MarginalsArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    using IO = decltype(io);
    Batch batch(*chain);
    const Transitions transitions(*chain, io);
    for_each_posterior<IO>(batch, Marginals<IO>{{*chain, transitions, args->marginals}});
    return batch.status();
  });
}

int64_t chaincrf_log_marginals(const Chain* chain, const LogMarginalsArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    using IO = decltype(io);
    Batch batch(*chain);
    const Transitions transitions(*chain, io);
    LogMarginals<IO> query{{*chain, transitions}, *args};
    query.with_gradient(batch, args->gradient, [&] { in_log_domain<IO>(batch, query); });
    return batch.status();
  });
}
