// The probability of a span: the paths up to it, times the span, times the paths after it
// (Culotta and McCallum 2004).
#include "crf/posterior.h"

namespace chaincrf {
namespace {

// The spans that lie inside the batch, as one linked list for each row.
struct SpansByRow {
  static constexpr int64_t kNone = -1;
  Buffer<int64_t> first, next;

  SpansByRow(const Chain& chain, const SpansArgs& args)
      : first(chain.batch, kNone), next(args.count) {
    for (int64_t n = args.count - 1; n >= 0; --n) {
      const int64_t row = args.bounds[3 * n], start = args.bounds[3 * n + 1];
      const int64_t stop = args.bounds[3 * n + 2];
      if (row < 0 || row >= chain.batch || start < 0 || start > stop || stop > chain.length)
        continue;
      next[n] = first[row];
      first[row] = n;
    }
  }
};

template <class IO>
struct Spans : Context<IO> {
  static constexpr bool kFollowsPaths = true;
  using Context<IO>::chain;

  struct Span {
    int64_t start, stop;  // in steps
    const uint8_t *before, *after;
    IO& value;
  };

  const SpansArgs& args;
  const SpansByRow& spans;

  template <class Engine>
  bool answer(Engine& engine, const Row& row) const {
    if constexpr (std::is_same_v<Engine, LogDomain<IO>>) {
      engine.sweep_from_the_end();
      if (this->totals) return differentiate(engine, row), true;
    }
    const double least = engine.least_exact_log();
    bool exact = true;
    each_span(row, [&](const Span& span) {
      const double value = log_prob(engine, row, span);
      exact &= value >= least;
      span.value = IO(std::min(value, 0.0));
    });
    return exact;
  }

  void answer_degenerate(const Row& row, double log_z) const {
    if (!this->totals) return each_span(row, [&](const Span& span) { span.value = IO(log_z); });
    bool is_used = false;
    each_span(row, [&](const Span& span) { is_used |= span.value != 0; });
    this->degenerate_gradient(row, std::isnan(log_z) && is_used, args.gradient.emissions);
  }

  // Each span adds its gradient at its two ends. One pass each way then backpropagates them all.
  void differentiate(LogDomain<IO>& engine, const Row& row) const {
    const Buffer<double> emitted(row.length, 0), crossed(row.length, 0);
    double total = 0;
    engine.clear_mass(kInto);
    each_span(row, [&](const Span& span) {
      const double weight = span.value, value = weight != 0 ? log_prob(engine, row, span) : -kInf;
      if (value == -kInf) return;
      total += weight;
      if (span.start == span.stop) {
        return each_in_gap(engine, row, span, [&](int64_t t, int64_t j, auto* before, double term) {
          const double share = weight * std::exp(term - value);
          engine.add_log_mass(kFrom, t, j, before, share);
          engine.mass(kInto, t)[j] += share;
        });
      }
      engine.add_log_mass(kFrom, span.start, tag(row, span.start), span.before, weight);
      engine.add_log_mass(kInto, span.stop - 1, tag(row, span.stop - 1), span.after, weight);
      for (int64_t t = span.start; t < span.stop; ++t) {
        emitted[t] += weight;
        if (t > span.start) crossed[t] += weight;
      }
    });
    engine.add_partition(-total, true);
    for (const Side side : {kFrom, kInto}) engine.count_flow(side);
    for (int64_t t = 0; t < row.length; ++t) {
      if (emitted[t] != 0) engine.mass(kFrom, t)[tag(row, t)] += emitted[t];
      if (crossed[t] == 0) continue;
      this->own_totals()->add(t, tag(row, t - 1) * chain.tags + tag(row, t), crossed[t]);
    }
    this->write_mass(engine, row, args.gradient.emissions, [&](int64_t t, int j) {
      return Simd<double>::load(engine.mass(kInto, t) + j);
    });
  }

  int64_t tag(const Row& row, int64_t t) const { return *row.at<int64_t>(args.tags, t); }

  // body(span) for each span of the row whose tags are in range.
  template <class Body>
  void each_span(const Row& row, Body body) const {
    const Buffer<int64_t> steps_before(chain.length + 1);
    for (int64_t p = 0, t = 0; p <= chain.length; ++p) {
      steps_before[p] = t;
      t += t < row.length && row.positions[t] == p;
    }
    for (int64_t n = spans.first[row.index]; n != SpansByRow::kNone; n = spans.next[n]) {
      const int64_t start = steps_before[args.bounds[3 * n + 1]];
      const int64_t stop = steps_before[args.bounds[3 * n + 2]];
      bool in_range = true;
      for (int64_t t = start; t < stop; ++t)
        in_range &= uint64_t(tag(row, t)) < uint64_t(chain.tags);
      const auto own = [&](const uint8_t* all) { return all ? all + n * chain.tags : nullptr; };
      IO& value = static_cast<IO*>(args.values)[n];
      if (in_range) body(Span{start, stop, own(args.before), own(args.after), value});
    }
  }

  template <class Engine>
  double emission(const Engine& engine, const Row& row, int64_t t, int64_t j) const {
    return row.at<IO>(chain.scores.emissions, t)[j] - engine.shift(t);
  }

  template <class Engine>
  double log_prob(const Engine& engine, const Row& row, const Span& span) const {
    if (span.start == span.stop) {
      double total = -kInf;
      each_in_gap(engine, row, span, [&](int64_t, int64_t, const uint8_t*, double term) {
        total = std::max(total, term) + std::log1p(std::exp(-std::abs(total - term)));
      });
      return total;
    }
    int64_t t = span.start, j = tag(row, t);
    double total = engine.log_enter(t, j, span.before) + emission(engine, row, t, j);
    for (++t; t < span.stop; ++t) {
      const int64_t i = std::exchange(j, tag(row, t));
      total += engine.transition(t, i, j) + emission(engine, row, t, j);
    }
    return total + engine.log_leave(t - 1, j, span.after);
  }

  // A span with no steps restricts only its neighbours, t - 1 and t. This calls
  // body(t, j, before, log-probability) for each tag j that t can then have.
  template <class Engine, class Body>
  void each_in_gap(const Engine& engine, const Row& row, const Span& span, Body body) const {
    const bool at_end = span.start == row.length;
    const int64_t t = span.start - at_end;
    const uint8_t* const before = at_end ? nullptr : span.before;
    const uint8_t* const after = at_end ? span.before : span.after;
    for (int64_t j = 0; j < chain.tags; ++j) {
      if (after && !after[j]) continue;
      const double term = engine.log_enter(t, j, before) + emission(engine, row, t, j) +
                          engine.log_leave(t, j, nullptr);
      if (term > -kInf) body(t, j, before, term);
    }
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_spans(const Chain* chain, const SpansArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    using IO = decltype(io);
    Batch batch(*chain);
    const SpansByRow spans(*chain, *args);
    const Transitions transitions(*chain, io);
    Spans<IO> query{{*chain, transitions}, *args, spans};
    if (args->gradient.start) {
      query.with_gradient(batch, args->gradient, [&] { in_log_domain<IO>(batch, query); });
      return batch.status();
    }
    IO* log_probs = static_cast<IO*>(args->values);
    std::fill_n(log_probs, args->count, IO(kNaN));
    for_each_posterior<IO>(batch, query);
    if (std::any_of(log_probs, log_probs + args->count, [](IO x) { return std::isnan(x); })) {
      batch.report(kNotFinite);
    }
    return batch.status();
  });
}
