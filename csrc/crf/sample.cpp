// Exact samples: draw the last tag, then each tag given the one after it (Chib 1996).
#include "crf/posterior.h"

namespace chaincrf {
namespace {

template <class IO>
struct Sample : Context<IO> {
  static constexpr bool kReadsMarginals = true, kFollowsPaths = true;
  using Context<IO>::chain;

  const SampleArgs& args;

  template <class Engine>
  bool answer(Engine& engine, const Row& row) const {
    // Only the last step's marginals are read.
    if constexpr (std::is_same_v<Engine, LogDomain<IO>>) engine.add_partition(1);
    const Buffer<typename Engine::S> weights(engine.lanes.size());
    const Buffer<double> cumulative(chain.tags);
    answer_degenerate(row, 0);
    for (int64_t n = 0; n < args.count; ++n) {
      const int64_t offset = (row.index * args.count + n) * chain.length;
      int64_t tag = 0;
      for (int64_t t = row.length - 1; t >= 0; --t) {
        const bool last = t == row.length - 1;
        if (!last) engine.predecessors(t + 1, tag, weights.data());
        const int64_t at = offset + row.positions[t];
        const auto* chances = last ? engine.marginals(t) : weights.data();
        args.tags[at] = tag = draw(chances, args.uniforms[at], cumulative.data());
      }
    }
    return true;
  }

  void answer_degenerate(const Row& row, double) const {
    const int64_t size = args.count * chain.length;
    std::fill_n(args.tags + row.index * size, size, -1);
  }

  // Draw a tag in proportion to `weights`. One of weight 0 is never drawn, since uniform < 1.
  template <class S>
  int64_t draw(const S* weights, double uniform, double* cumulative) const {
    double total = 0;
    for (int64_t j = 0; j < chain.tags; ++j) cumulative[j] = total += weights[j];
    const double threshold = uniform * total;
    int64_t passed = 0;
    for (int64_t j = 0; j < chain.tags - 1; ++j) passed += cumulative[j] <= threshold;
    return passed;
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_sample(const Chain* chain, const SampleArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    Batch batch(*chain);
    const Transitions transitions(*chain, io);
    for_each_posterior<decltype(io)>(batch, Sample<decltype(io)>{{*chain, transitions}, *args});
    return batch.status();
  });
}
