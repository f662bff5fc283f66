// The best path as a list, and the k best paths as detours from it (Eppstein 1998).
#include <queue>

#include "crf/viterbi.h"

namespace chaincrf {
namespace {

struct Decode {
  const Chain& chain;
  const DecodeArgs& args;
  Batch& batch;

  template <class Engine>
  bool answer(const Engine& engine, const Row& row) const {
    args.lengths[row.index] = row.length;
    std::copy_n(engine.path(), row.length, args.tags + row.index * chain.length);
    return true;
  }

  void answer_degenerate(const Row& row, double score) const {
    args.lengths[row.index] = 0;
    if (score != 0) batch.report(kNotFinite);
  }
};

// Every path but the best is a Detour from a parent that was found before it: at one step it takes
// the next best tag, and from there back to the start it takes the best ones. A path has a detour
// at the step where it left its own parent and at each earlier one, so each path is a candidate
// exactly once. After the one Viterbi sweep, a path costs O(L T).
template <class IO>
struct TopK {
  struct Detour {
    double loss;  // how far its score is below the best path's
    int64_t parent, step;
    int32_t tag;
  };

  // The next best tag in place of `tag` before `next`. Each step keeps its latest, since the paths
  // agree at most steps.
  struct Fork {
    double loss;
    int32_t tag, next, other;
  };

  const Chain& chain;
  const TopKArgs& args;

  int64_t* tags(const Row& row, int64_t rank) const {
    return args.tags + (row.index * args.k + rank) * chain.length;
  }
  IO* scores(const Row& row) const { return static_cast<IO*>(args.scores) + row.index * args.k; }

  void answer_degenerate(const Row& row, double score) const {
    std::fill_n(tags(row, 0), args.k * chain.length, -1);
    std::fill_n(scores(row), args.k, IO(std::isnan(score) ? kNaN : -kInf));
    scores(row)[0] = IO(score);
  }

  template <class Engine>
  bool answer(const Engine& engine, const Row& row) const {
    const double best = engine.score();
    answer_degenerate(row, best);
    for (int64_t t = 0; t < row.length; ++t) tags(row, 0)[row.positions[t]] = engine.path()[t];

    const auto worse = [&](const Detour& a, const Detour& b) { return ranks_below(row, a, b); };
    std::vector<Detour> heap;
    std::priority_queue<double> least_losses;  // the k - 1 least so far; no greater one is taken
    const Buffer<Fork> forks(args.k > 1 ? row.length : 0);
    Detour taken{0, 0, row.length - 1, 0};
    for (int64_t rank = 1; rank < args.k; ++rank) {
      each_detour(engine, row, rank - 1, taken, forks.data(), [&](const Detour& detour) {
        if (int64_t(least_losses.size()) == args.k - 1) {
          if (detour.loss > least_losses.top()) return;
          least_losses.pop();
        }
        least_losses.push(detour.loss);
        heap.push_back(detour);
        std::push_heap(heap.begin(), heap.end(), worse);
      });
      // In float, the paths that seem to be missing may only have overflowed.
      if (heap.empty()) return Engine::kLargestExact == kInf;
      std::pop_heap(heap.begin(), heap.end(), worse);
      taken = heap.back();
      heap.pop_back();
      if (taken.loss > Engine::kLargestExact) return false;
      // Rounding errors add up for as long as a path differs from its parent.
      const int64_t apart = follow(engine, row, taken, tags(row, rank));
      if (apart > kShortRow && Engine::kLargestExact < kInf) return false;
      scores(row)[rank] = IO(best - taken.loss);
    }
    return true;
  }

  template <class Engine, class Offer>
  void each_detour(const Engine& engine, const Row& row, int64_t parent, const Detour& taken,
                   Fork* forks, Offer offer) const {
    const int64_t* path = tags(row, parent);
    for (int64_t t = 0; t <= taken.step; ++t) {
      const int32_t tag = int32_t(path[row.positions[t]]);
      const int32_t next = t + 1 < row.length ? int32_t(path[row.positions[t + 1]]) : Engine::kEnd;
      Fork& fork = forks[t];
      if (parent == 0 || fork.tag != tag || fork.next != next) {
        const auto own = engine.choice(t, next, tag), other = engine.runner_up(t, next, own);
        fork = {double(own.score) - double(other.score), tag, next, other.tag};
      }
      if (fork.loss < kInf) offer({taken.loss + fork.loss, parent, t, fork.other});
    }
  }

  // Write the detour's path. Returns at how many steps it differs from its parent.
  template <class Engine>
  int64_t follow(const Engine& engine, const Row& row, const Detour& detour, int64_t* path) const {
    const int64_t* parent = tags(row, detour.parent);
    std::copy_n(parent, chain.length, path);
    int32_t tag = detour.tag;
    // Once it meets the parent, it follows it, since the parent took the best tags too.
    int64_t t = detour.step;
    for (; t >= 0 && tag != parent[row.positions[t]]; --t) {
      path[row.positions[t]] = tag;
      if (t > 0) tag = engine.best(t - 1, tag).tag;
    }
    return detour.step - t;
  }

  // Orders by loss, and then by the tags from the last step back. Two detours always differ at or
  // after the later of their steps, where both paths are known without `follow`.
  bool ranks_below(const Row& row, const Detour& a, const Detour& b) const {
    if (a.loss != b.loss) return a.loss > b.loss;
    const auto tag = [&](const Detour& detour, int64_t t) {
      return t == detour.step ? detour.tag : tags(row, detour.parent)[row.positions[t]];
    };
    const int64_t fixed = std::max(a.step, b.step);
    for (int64_t t = a.parent == b.parent ? fixed : row.length - 1; t >= fixed; --t) {
      if (tag(a, t) != tag(b, t)) return tag(a, t) > tag(b, t);
    }
    return false;
  }
};

}  // namespace
}  // namespace chaincrf

using namespace chaincrf;

int64_t chaincrf_decode(const Chain* chain, const DecodeArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    Batch batch(*chain);
    return for_each_best_path<decltype(io)>(*chain, batch, Decode{*chain, *args, batch});
  });
}

int64_t chaincrf_top_k(const Chain* chain, const TopKArgs* args) {
  return with_dtype(*chain, [&](auto io) {
    Batch batch(*chain);
    return for_each_best_path<decltype(io)>(*chain, batch, TopK<decltype(io)>{*chain, *args});
  });
}
