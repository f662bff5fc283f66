// Runs a query on each row with the fastest engine that is exact for it.
#pragma once

#include "crf/log_domain.h"
#include "crf/forward_backward.h"

namespace chaincrf {

// The tiers are scaled float, scaled double and the log domain. A query has:
//
//   kInFloat                 whether float arithmetic may serve it
//   answer(engine, row)      false if the engine is not exact enough for what was asked
//   settle(row, log_z)       for a row with no distribution: log_z is 0 if the row is empty, -inf
//                            if it has no path, and NaN if it holds NaN or +inf
template <class IO, class Query>
void for_each_posterior(const Chain& chain, const Transitions& transitions, const Rows& rows, Query& query) {
  const int tags = int(chain.tags);
  constexpr bool kInFloat = Query::kInFloat && std::is_same_v<IO, float>;
  Rows in_float, in_double;
  split_by_precision(transitions, rows, query, kInFloat ? in_float : in_double, in_double);

  const auto scaled = [&](auto lanes, const Rows& some) {
    Scaled<decltype(lanes), IO> engine(lanes, chain, transitions);
    return in_groups(engine, some, [&](const Row& row) { return query.answer(engine, row); });
  };
  if constexpr (kInFloat) {
    if (!in_float.empty()) {
      with_float_lanes(tags, [&](auto lanes) {
        for (const Row& row : scaled(lanes, in_float)) in_double.push_back(row);
      });
    }
    rows_in_double += int64_t(in_double.size());
  }
  if (in_double.empty()) return;
  const Rows in_logs = scaled(Lanes<double>(tags), in_double);
  if (in_logs.empty()) return;
  LogDomain<IO> engine(chain, transitions);
  for (const Row& row : in_logs) {
    engine.sweep(row);
    if (std::isfinite(engine.log_partition())) query.answer(engine, row);
    else query.settle(row, engine.log_partition());
  }
}

// The whole of a kernel whose query is built as Query(chain, args, transitions, more...).
template <class IO, class Query, class Args, class... More>
void run_query(Batch& batch, const Chain& chain, const Args& args, More&... more) {
  batch.run([&](int64_t task, const Rows& rows) {
    const Transitions transitions(chain, IO());
    Query query{{chain, transitions, task}, args, more...};
    for_each_posterior<IO>(chain, transitions, query.answer_in_row_lanes(rows), query);
  });
}

// What every query knows.
struct Context {
  const Chain& chain;
  const Transitions& transitions;
  int64_t task;

  // A query that can use RowLanes answers here for the rows that suit it, and returns the others.
  const Rows& answer_in_row_lanes(const Rows& rows) const { return rows; }
};

// out[t] = factor * marginals[t], for each step of the selected row.
template <class IO, class Engine>
void write_marginals(const Engine& engine, const Row& row, const Grid& out, double factor) {
  const auto lanes = engine.lanes;
  const auto scale = typename Engine::S(factor);
  const auto* marginals = engine.marginals(0);
  IO* to = out.at<IO>(row.index);
  const int64_t stride = out.position_stride;
  for (int64_t t = 0; t < row.length; ++t, marginals += lanes.size()) {
    lanes.write(to + row.positions[t] * stride,
                [&](int j) { return lanes.load(marginals + j) * scale; });
  }
}

// Add `weight` times the expected count of each transition in the selected row.
template <class Engine>
void add_counts(Engine& engine, const Row& row, double weight, const Table<double>& counts) {
  engine.add_transition_counts(weight, counts);
  const auto *first = engine.marginals(0), *last = engine.marginals(row.length - 1);
  for (int64_t j = 0; j < counts.tags(); ++j) {
    counts.start()[j] += weight * first[j];
    counts.end()[j] += weight * last[j];
  }
}

// One table of zeros for each task to add its rows' gradients to.
inline std::vector<Table<double>> zero_tables(const Batch& batch, int64_t tags) {
  std::vector<Table<double>> tables;
  for (int64_t task = 0; task < batch.tasks(); ++task) tables.emplace_back(tags, 0.0);
  return tables;
}

// The gradient of a row with no distribution: NaN everywhere if `spoilt`, or else 0.
template <class IO>
void settle_gradient(const Chain& chain, const Row& row, bool spoilt, const Grid& emissions,
                     const Table<double>& transitions) {
  clear_positions_off<IO>(chain, row, emissions);
  fill_positions_on<IO>(chain, row, emissions, spoilt ? kNaN : 0);
  if (spoilt) std::fill_n(transitions[0], transitions.size(), kNaN);
}

}  // namespace chaincrf
