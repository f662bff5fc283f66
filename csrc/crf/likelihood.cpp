// The log-likelihood or log-partition with its gradient, and the marginals.
#include <optional>

#include "crf/row_lanes.h"
#include "crf/posterior.h"

namespace chaincrf {
namespace {

template <class IO>
double weight_of(const LikelihoodArgs& args, int64_t row) {
  return args.weights ? static_cast<const IO*>(args.weights)[row] : 1;
}

template <class IO>
struct Likelihood : Context {
  static constexpr bool kInFloat = true;

  const LikelihoodArgs& args;
  const double& scale;
  const std::vector<Table<double>>& counts;  // empty if no gradient is asked for

  template <class Engine>
  bool answer(Engine& engine, const Row& row) {
    if (args.tags.data && !tags_in_range(row)) return settle(row, kNaN), true;
    if (!counts.empty()) {
      write_marginals<IO>(engine, row, args.gradient.emissions, expected_weight(row));
      add_counts(engine, row, expected_weight(row), counts[task]);
    }
    finish(engine, row);
    return true;
  }

  Rows answer_in_row_lanes(const Rows& rows) {
    if (!std::is_same_v<IO, float> || rows.empty() || transitions.broken()) return rows;
    const int64_t longest = transitions.longest_in_float(rows[0].length);
    std::optional<RowLanes> engine;
    Rows others;
    for (size_t first = 0; first < rows.size();) {
      const Row* group = &rows[first];
      const int count = int(std::min<size_t>(rows.size() - first, RowLanes::kRows));
      if (group->length > longest || !RowLanes::suits(int(chain.tags), group, count)) {
        others.push_back(rows[first++]);
        continue;
      }
      if (!engine) engine.emplace(chain, transitions, args.gradient.emissions);
      RowLanes::V weights{};
      bool in_range[RowLanes::kRows];
      for (int r = 0; r < count; ++r) {
        in_range[r] = !args.tags.data || tags_in_range(group[r]);
        if (in_range[r]) weights[r] = float(expected_weight(group[r]));
      }
      engine->sweep(group, count, weights);
      if (!counts.empty()) engine->add_counts(counts[task]);
      for (int r = 0; r < count; ++r) {
        if (in_range[r] && engine->select(r)) finish(*engine, group[r]);
        else others.push_back(group[r]);
      }
      first += count;
    }
    return others;
  }

  // The factor of the row's expected counts in the gradient.
  double expected_weight(const Row& row) const {
    return (args.tags.data ? -scale : scale) * weight_of<IO>(args, row.index);
  }

  // The row's value, and all of its gradient but the expected counts.
  template <class Engine>
  void finish(const Engine& engine, const Row& row) const {
    if (!counts.empty()) clear_positions_off<IO>(chain, row, args.gradient.emissions);
    // Rounding can take a log-likelihood above 0. The gradient is not cut with it.
    args.rows[row.index] = args.tags.data
                               ? std::min(follow_gold(engine, row) - engine.log_partition(), 0.0)
                               : engine.log_partition() + total_shift(engine, row);
  }

  void settle(const Row& row, double log_z) {
    if (args.tags.data && !tags_in_range(row)) log_z = kNaN;
    args.rows[row.index] = log_z;
    if (counts.empty()) return;
    const bool spoilt = std::isnan(log_z) && weight_of<IO>(args, row.index) != 0;
    settle_gradient<IO>(chain, row, spoilt, args.gradient.emissions, counts[task]);
  }

  int64_t tag(const Row& row, int64_t t) const { return *row.at<int64_t>(args.tags, t); }

  bool tags_in_range(const Row& row) const {
    bool in_range = true;
    for (int64_t t = 0; t < row.length; ++t)
      in_range &= uint64_t(tag(row, t)) < uint64_t(chain.tags);
    return in_range;
  }

  template <class Engine>
  double total_shift(const Engine& engine, const Row& row) const {
    double total = transitions.path_shift(row.length);
    for (int64_t t = 0; t < row.length; ++t) total += engine.shift(t);
    return total;
  }

  // The gold path's score. On the way its counts go into the gradient, if there is one.
  template <class Engine>
  CHAINCRF_HOT double follow_gold(const Engine& engine, const Row& row) const {
    const Grid emissions = chain.scores.emissions, gradient = args.gradient.emissions;
    double* const table = counts.empty() ? nullptr : counts[task][0];
    const double weight = -expected_weight(row), *scores = transitions[0];
    const int64_t pitch = transitions.pitch();
    double total = 0;
    int64_t previous = chain.tags;  // the start is the line after the transitions
    for (int64_t t = 0; t < row.length; ++t) {
      const int64_t j = tag(row, t), transition = previous * pitch + j;
      total += (row.at<IO>(emissions, t)[j] - engine.shift(t)) + scores[transition];
      if (table) row.at<IO>(gradient, t)[j] += IO(weight), table[transition] += weight;
      previous = j;
    }
    if (table) counts[task].end()[previous] += weight;
    return total + transitions.end()[previous];
  }
};

template <class IO>
int64_t likelihood(const Chain& chain, const LikelihoodArgs& args) {
  Batch batch(chain, args.tags.data && args.ignores ? &args.tags : nullptr, args.ignore_index);
  const double scale =
      args.scale / double(args.per_token ? std::max<int64_t>(batch.tokens(), 1) : 1);
  const bool with_gradient = args.gradient.transitions;
  const auto counts = with_gradient ? zero_tables(batch, chain.tags) : std::vector<Table<double>>();
  run_query<IO, Likelihood<IO>>(batch, chain, args, scale, counts);
  if (with_gradient) write_sum<IO>(counts, args.gradient);

  double total = 0;
  for (int64_t b = 0; b < chain.batch; ++b) {
    if (!std::isfinite(args.rows[b])) batch.report(kNotFinite);
    if (const double weight = weight_of<IO>(args, b); weight != 0) total += weight * args.rows[b];
  }
  *static_cast<IO*>(args.total) = IO(scale * total + 0.0);  // adding 0 turns -0 into 0
  return batch.status();
}

template <class IO>
struct Marginals : Context {
  static constexpr bool kInFloat = true;

  const MarginalsArgs& args;

  template <class Engine>
  bool answer(const Engine& engine, const Row& row) {
    clear_positions_off<IO>(chain, row, args.marginals);
    write_marginals<IO>(engine, row, args.marginals, 1);
    // People take their logarithm, so small ones matter here as they do not in a gradient.
    return engine.least_marginal() < 1e-30;
  }

  void settle(const Row& row, double log_z) {
    clear_positions_off<IO>(chain, row, args.marginals);
    fill_positions_on<IO>(chain, row, args.marginals, std::isnan(log_z) ? kNaN : 0);
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_likelihood(const Chain* chain, const LikelihoodArgs* args) {
  return with_dtype(*chain, [&](auto io) { return likelihood<decltype(io)>(*chain, *args); });
}

int64_t chaincrf_marginals(const Chain* chain, const MarginalsArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    Batch batch(*chain);
    run_query<decltype(io), Marginals<decltype(io)>>(batch, *chain, *args);
    return batch.status();
  });
}
