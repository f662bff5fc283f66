// Runs a query on each row with the fastest engine that is exact for it.
#pragma once

#include "crf/forward_backward.h"
#include "crf/log_domain.h"

namespace chaincrf {

// What every query knows. It adds:
//
//   answer(engine, row)      false if the engine is not exact enough for what was asked
//   settle(row, log_z)       for a row with no distribution: log_z is 0 if the row is empty, -inf
//                            if it has no path, and NaN if it holds NaN or +inf
template <class IO>
struct Context {
  template <class L>
  using Engine = Scaled<L, IO>;
  // Whether it calls the engine's marginals; and its predecessors, log_enter or log_leave.
  static constexpr bool kReadsMarginals = false, kFollowsPaths = false;

  const Chain& chain;
  const Transitions& transitions;
  Grid marginals{};  // if given, the engine writes them here, times the row's weight
  Weights weights{};
  std::vector<Table<double>>* tables = nullptr;  // if given, one for each task to count in
  int64_t task = 0;

  double* counts() const { return tables ? (*tables)[task].data() : nullptr; }

  // A query that can use RowLanes answers here for the rows that suit it, and returns the others.
  template <class S>
  const Rows& answer_in_row_lanes(const Table<S>&, const Rows& rows) const {
    return rows;
  }

  // The gradient of a row with no distribution: NaN everywhere if `spoilt`, or else 0.
  void settle_gradient(const Row& row, bool spoilt, const Grid& emissions) const {
    clear_positions_off<IO>(chain, row, emissions);
    fill_positions_on<IO>(chain, row, emissions, spoilt ? kNaN : 0);
    if (spoilt) std::fill_n(counts(), transitions.pattern.size, kNaN);
  }
};

// One table of zeros for each task to add its rows' gradients to.
inline std::vector<Table<double>> zero_tables(const Chain& chain, const Batch& batch,
                                              const Pattern& pattern) {
  std::vector<Table<double>> tables;
  for (int64_t task = 0; task < batch.tasks(); ++task) tables.emplace_back(pattern);
  in_parts(chain.threads, batch.tasks(), pattern.size, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) std::fill_n(tables[task].data(), pattern.size, 0.0);
  });
  return tables;
}

// The tiers are scaled float, scaled double and the log domain.
template <class IO, class Query>
void for_each_posterior(Batch& batch, const Query& query) {
  const Chain& chain = query.chain;
  const auto in_task = [&](int64_t task) {
    Query own = query;
    own.task = task;
    return own;
  };
  const auto scaled = [&](auto lanes) {
    using Engine = typename Query::template Engine<decltype(lanes)>;
    const typename Engine::Shared shared(query);
    batch.run([&](int64_t task, const Rows& all) {
      const Query own = in_task(task);
      const Rows rows = own.answer_in_row_lanes(shared.table, to_sweep(own.transitions, all, own));
      if (rows.empty()) return rows;
      Engine engine(lanes, shared, own);
      Rows left = in_groups(engine, rows, [&](const Row& row) { return own.answer(engine, row); });
      engine.flush();
      return left;
    });
  };
  if constexpr (std::is_same_v<IO, float>) {
    with_float_lanes(int(chain.tags), scaled);
    rows_in_double += batch.rows_left();
  }
  if (batch.rows_left()) scaled(Lanes<double>(int(chain.tags)));
  if (!batch.rows_left()) return;

  const typename LogDomain<IO>::Shared shared(chain.threads, query.transitions.scores);
  batch.run([&](int64_t task, const Rows& rows) {
    const Query own = in_task(task);
    LogDomain<IO> engine(shared, own);
    for (const Row& row : rows) {
      engine.sweep(row);
      if (!std::isfinite(engine.log_partition())) {
        own.settle(row, engine.log_partition());
        continue;
      }
      for (int64_t t = 0; t < row.length && own.marginals.data; ++t) {
        engine.lanes.write(row.at<IO>(own.marginals, t), [&](int j) {
          return Simd<double>::load(engine.marginals(t) + j) * own.weights.template of<IO>(row);
        });
      }
      own.answer(engine, row);
    }
    return Rows();
  });
}

}  // namespace chaincrf
