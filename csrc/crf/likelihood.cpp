// The log-likelihood or log-partition with its gradient.
#include "crf/posterior.h"
#include "crf/row_lanes.h"

namespace chaincrf {
namespace {

// A query, as posterior.h defines it. In the gradient, `weights` multiply the expected counts.
template <class IO>
struct Likelihood : Context<IO> {
  const LikelihoodArgs& args;

  template <class Engine>
  bool answer(Engine& engine, const Row& row) const {
    if (!tags_in_range(row)) return answer_degenerate(row, kNaN), true;
    if (this->totals) engine.add_counts(weight(row));
    finish(engine, row);
    return true;
  }

  void answer(LogDomain<IO>& engine, const Row& row) const {
    if (!tags_in_range(row)) return answer_degenerate(row, kNaN);
    if (this->totals) {
      engine.add_partition(weight(row), true);
      engine.count_flow(kFrom);
      this->write_mass(engine, row, args.gradient.emissions);
    }
    finish(engine, row);
  }

  using Context<IO>::answer_in_row_lanes;
  Rows answer_in_row_lanes(const Table<float>& factors, const Rows& rows) const {
    std::optional<RowLanes> engine;
    Rows others;
    for (size_t first = 0; first < rows.size();) {
      const Row* group = &rows[first];
      const int count = int(std::min<size_t>(rows.size() - first, RowLanes::kRows));
      if (!RowLanes::suits(factors.pattern.tags, group, count)) {
        others.push_back(rows[first++]);
        continue;
      }
      if (!engine) engine.emplace(factors, *this);
      RowLanes::V weights{};
      bool in_range[RowLanes::kRows];
      for (int r = 0; r < count; ++r) {
        in_range[r] = tags_in_range(group[r]);
        if (in_range[r]) weights[r] = float(weight(group[r]));
      }
      engine->sweep(group, count, weights);
      if (this->totals) engine->add_counts(this->counts());
      for (int r = 0; r < count; ++r) {
        if (in_range[r] && engine->select(r)) finish(*engine, group[r]);
        else others.push_back(group[r]);
      }
      first += count;
    }
    return others;
  }

  double weight(const Row& row) const { return this->weights.template of<IO>(row); }

  // Write the row's value, and add the gold path's part of the gradient.
  template <class Engine>
  void finish(const Engine& engine, const Row& row) const {
    if (this->totals) clear_masked<IO>(this->chain, row, args.gradient.emissions);
    // Rounding can take a log-likelihood above 0. Only the value is clamped, not the gradient.
    args.rows[row.index] = args.tags.data
                               ? std::min(follow_gold(engine, row) - engine.log_partition(), 0.0)
                               : engine.log_partition() + total_shift(engine, row);
  }

  void answer_degenerate(const Row& row, double log_z) const {
    if (!tags_in_range(row)) log_z = kNaN;
    args.rows[row.index] = log_z;
    if (!this->totals) return;
    this->degenerate_gradient(row, std::isnan(log_z) && weight(row) != 0, args.gradient.emissions);
  }

  bool tags_in_range(const Row& row) const {
    if (!args.tags.data) return true;
    uint64_t highest = 0;
    for (int64_t t = 0; t < row.length; ++t) {
      highest = std::max(highest, *row.at<uint64_t>(args.tags, t));
    }
    return highest < uint64_t(this->chain.tags);
  }

  template <class Engine>
  double total_shift(const Engine&, const Row& row) const {
    return this->transitions.path_shift(row.length);
  }
  double total_shift(const LogDomain<IO>& engine, const Row&) const { return engine.total_shift(); }

  // Returns the gold path's score, and adds its counts to the gradient, if there is one. A
  // forbidden transition gets no gradient.
  template <class Engine>
  CHAINCRF_HOT double follow_gold(const Engine& engine, const Row row) const {
    const Grid emissions = this->chain.scores.emissions, gradient = args.gradient.emissions;
    const Grid tags = args.tags;
    const Pattern& pattern = this->transitions.pattern;
    const double weight = -this->weight(row), *scores = this->transitions.scores.data();
    double* const counts = this->counts();
    const auto take = [=](int64_t cell) {
      if (cell == Pattern::kNoCell || scores[cell] == -kInf) return -kInf;
      if (counts) counts[cell] += weight;
      return scores[cell];
    };
    // The emissions miss the cache. In a loop of their own, many misses overlap.
    double emitted = 0;
    for (int64_t t = 0; t < row.length; ++t) {
      const int64_t j = *row.at<int64_t>(tags, t);
      emitted += row.at<IO>(emissions, t)[j] - engine.shift(t);
      if (counts) row.at<IO>(gradient, t)[j] += IO(weight);
    }
    int64_t i = *row.at<int64_t>(tags, 0);
    double total = take(pattern.start + i);
    for (int64_t t = 1; t < row.length; ++t) {
      const int64_t j = *row.at<int64_t>(tags, t);
      if constexpr (std::is_same_v<Engine, LogDomain<IO>>) {
        const double score = engine.transition(t, i, j);
        if (counts && score > -kInf) this->own_totals()->add(t, i * pattern.tags + j, weight);
        total += score;
      } else {
        total += take(pattern.cell(i, j));
      }
      i = j;
    }
    return emitted + total + take(pattern.end + i);
  }
};

template <class IO>
int64_t likelihood(const Chain& chain, const LikelihoodArgs& args) {
  Batch batch(chain, args.tags.data && args.ignores ? &args.tags : nullptr, args.ignore_index);
  const double scale =
      args.scale / double(args.per_token ? std::max<int64_t>(batch.tokens(), 1) : 1);
  const Transitions transitions(chain, IO());
  const Weights weights{args.weights, args.tags.data ? -scale : scale};
  Likelihood<IO> query{{chain, transitions, args.gradient.emissions, weights}, args};
  query.with_gradient(batch, args.gradient, [&] { for_each_posterior<IO>(batch, query); });

  double total = 0;
  for (int64_t b = 0; b < chain.batch; ++b) {
    if (!std::isfinite(args.rows[b])) batch.report(kNotFinite);
    const double weight = args.weights ? static_cast<const IO*>(args.weights)[b] : 1;
    if (weight != 0) total += weight * args.rows[b];
  }
  *static_cast<IO*>(args.total) = IO(scale * total + 0.0);  // adding 0 turns -0 into 0
  return batch.status();
}

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_likelihood(const Chain* chain, const LikelihoodArgs* args) {
  return with_dtype(*chain, [&](auto io) { return likelihood<decltype(io)>(*chain, *args); });
}
