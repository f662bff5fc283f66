// Runs a query on each row, with the fastest engine that is accurate enough for that row.
#pragma once

#include "crf/forward_backward.h"
#include "crf/log_domain.h"

namespace chaincrf {

// The base of every query. A query adds two members, which write one row's results:
//
//   answer(engine, row)
//     Returns false if the engine is not accurate enough for what was asked. LogDomain always is,
//     and has done only its forward sweep.
//   answer_degenerate(row, log_z)
//     For a row with no distribution. log_z is 0 if the row is empty, -inf if it has no path, and
//     NaN if it holds NaN or +inf.
template <class IO>
struct Context {
  template <class L>
  using Engine = Scaled<L, IO>;
  // Whether the query calls `marginals`, and whether `predecessors`, `log_enter` or `log_leave`.
  static constexpr bool kReadsMarginals = false, kFollowsPaths = false;

  const Chain& chain;
  const Transitions& transitions;
  Grid marginals{};  // if given, a scaled engine writes them here, times the row's weight
  Weights weights{};
  std::vector<Totals<IO>>* totals = nullptr;  // if given, each task's share of the gradient
  int64_t task = 0;

  Totals<IO>* own_totals() const { return totals ? &(*totals)[task] : nullptr; }
  double* counts() const { return totals ? own_totals()->table.data() : nullptr; }

  // Call run(). If `gradient` is given, set up `totals` first, and write their sum to it after.
  template <class Run>
  void with_gradient(const Batch& batch, const Scores& gradient, Run run) {
    if (!gradient.start) return run();
    auto all = Totals<IO>::of(chain, batch, transitions.pattern, gradient.transitions);
    totals = &all;
    run();
    totals = nullptr;
    Totals<IO>::write(chain, all, gradient);
  }

  // A query that can use RowLanes answers here for the rows that suit it, and returns the others.
  template <class S>
  const Rows& answer_in_row_lanes(const Table<S>&, const Rows& rows) const {
    return rows;
  }

  // Write the gradient of a row with no distribution: NaN everywhere if `is_nan`, or else 0.
  void degenerate_gradient(const Row& row, bool is_nan, const Grid& emissions) const {
    clear_masked<IO>(chain, row, emissions);
    fill_unmasked<IO>(chain, row, emissions, is_nan ? kNaN : 0);
    if (!is_nan) return;
    std::fill_n(counts(), transitions.pattern.size, kNaN);
    for (int64_t t = 1; chain.varies && t < row.length; ++t) {
      for (int64_t k = 0; k < chain.tags * chain.tags; ++k) own_totals()->add(t, k, kNaN);
    }
  }

  // Write the forward sweep's mass plus more(t, j) to `out`, with 0 at masked positions.
  template <class More>
  void write_mass(const LogDomain<IO>& engine, const Row& row, const Grid& out, More more) const {
    clear_masked<IO>(chain, row, out);
    for (int64_t t = 0; t < row.length; ++t) {
      engine.lanes.write(row.at<IO>(out, t), [&](int j) {
        return Simd<double>::load(engine.mass(kFrom, t) + j) + more(t, j);
      });
    }
  }
  void write_mass(const LogDomain<IO>& engine, const Row& row, const Grid& out) const {
    write_mass(engine, row, out, [](int64_t, int) { return 0.0; });
  }
};

template <class Query>
Query in_task(Query query, int64_t task) {
  query.task = task;
  return query;
}

// Answer the batch's remaining rows with LogDomain.
template <class IO, class Query>
void in_log_domain(Batch& batch, const Query& query) {
  batch.run([&](int64_t task, const Rows& rows) {
    const Query own = in_task(query, task);
    LogDomain<IO> engine(own);
    for (const Row& row : rows) {
      if (own.totals) own.own_totals()->begin(row);
      if (!answer_degenerate_rows(own.transitions, {row}, own).empty()) {
        engine.sweep(row);
        engine.clear_mass(kFrom);
        if (std::isfinite(engine.log_partition())) own.answer(engine, row);
        else own.answer_degenerate(row, engine.log_partition());
      }
      if (own.totals) own.own_totals()->end();
    }
    return Rows();
  });
}

// Try each row with Scaled in float, then in double, and then with LogDomain. Only LogDomain can
// read transitions that vary.
template <class IO, class Query>
void for_each_posterior(Batch& batch, const Query& query) {
  const Chain& chain = query.chain;
  if (chain.varies) return in_log_domain<IO>(batch, query);
  const auto scaled = [&](auto lanes) {
    using Engine = typename Query::template Engine<decltype(lanes)>;
    const typename Engine::Shared shared(query);
    batch.run([&](int64_t task, const Rows& all) {
      const Query own = in_task(query, task);
      const Rows regular = answer_degenerate_rows(own.transitions, all, own);
      const Rows rows = own.answer_in_row_lanes(shared.table, regular);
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
  if (batch.rows_left()) in_log_domain<IO>(batch, query);
}

}  // namespace chaincrf
