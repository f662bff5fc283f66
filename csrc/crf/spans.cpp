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

  const SpansArgs& args;
  const SpansByRow& spans;

  template <class Engine>
  bool answer(const Engine& engine, const Row& row) const {
    const double least = engine.least_exact_log();
    bool exact = true;
    each_span(row, [&](int64_t n, int64_t start, int64_t stop) {
      const uint8_t* before = args.before ? args.before + n * chain.tags : nullptr;
      const uint8_t* after = args.after ? args.after + n * chain.tags : nullptr;
      const double log_prob = start < stop ? whole(engine, row, start, stop, before, after)
                                           : gap(engine, row, start, before, after);
      exact &= log_prob >= least;
      return std::min(log_prob, 0.0);
    });
    return exact;
  }

  void settle(const Row& row, double log_z) const {
    each_span(row, [&](int64_t, int64_t, int64_t) { return log_z; });
  }

  int64_t tag(const Row& row, int64_t t) const { return *row.at<int64_t>(args.tags, t); }

  // Store value(n, start, stop), in steps, for each span of the row whose tags are in range.
  template <class Value>
  void each_span(const Row& row, Value value) const {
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
      if (in_range) static_cast<IO*>(args.log_probs)[n] = IO(value(n, start, stop));
    }
  }

  template <class Engine>
  double emission(const Engine& engine, const Row& row, int64_t t, int64_t j) const {
    return row.at<IO>(chain.scores.emissions, t)[j] - engine.shift(t);
  }

  template <class Engine>
  double whole(const Engine& engine, const Row& row, int64_t start, int64_t stop,
               const uint8_t* before, const uint8_t* after) const {
    int64_t j = tag(row, start);
    double total = engine.log_enter(start, j, before) + emission(engine, row, start, j);
    for (int64_t t = start + 1; t < stop; ++t) {
      const int64_t i = j;
      j = tag(row, t);
      total += this->transitions.score(i, j) + emission(engine, row, t, j);
    }
    return total + engine.log_leave(stop - 1, j, after);
  }

  // For a span that holds no position: only its neighbours, t - 1 and t, are restricted.
  template <class Engine>
  double gap(const Engine& engine, const Row& row, int64_t t, const uint8_t* before,
             const uint8_t* after) const {
    if (t == row.length) return gap(engine, row, t - 1, nullptr, before);
    double total = -kInf;
    for (int64_t j = 0; j < chain.tags; ++j) {
      if (after && !after[j]) continue;
      const double term = engine.log_enter(t, j, before) + emission(engine, row, t, j) +
                          engine.log_leave(t, j, nullptr);
      if (term == -kInf) continue;
      total = std::max(total, term) + std::log1p(std::exp(-std::abs(total - term)));
    }
    return total;
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_spans(const Chain* chain, const SpansArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    using IO = decltype(io);
    IO* log_probs = static_cast<IO*>(args->log_probs);
    std::fill_n(log_probs, args->count, IO(kNaN));
    Batch batch(*chain);
    const SpansByRow spans(*chain, *args);
    const Transitions transitions(*chain, io);
    for_each_posterior<IO>(batch, Spans<IO>{{*chain, transitions}, *args, spans});
    if (std::any_of(log_probs, log_probs + args->count, [](IO x) { return std::isnan(x); })) {
      batch.report(kNotFinite);
    }
    return batch.status();
  });
}
