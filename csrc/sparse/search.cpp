// The vector arithmetic of L-BFGS. src/chaincrf/crfsuite/training/lbfgs.py has the algorithm.
#include <cmath>
#include <vector>

#include "simd/simd.h"
#include "sparse/chains.h"
#include "threads.h"

namespace chaincrf::sparse {
namespace {

// Runs body(first, stop, sums) in parallel, on chunks that fit the cache. Its `count` sums go to
// search.sums, added in a fixed order so that they repeat bit for bit.
template <class Body>
int64_t sum_in_chunks(const Search& search, int64_t count, Body body) {
  constexpr int64_t kChunk = 1024;
  return guarded([&] {
    const int64_t tasks =
        std::clamp<int64_t>(search.size / (16 * kChunk), 1, search.threads.count);
    const int64_t pitch = count + 8;  // no two tasks share a line of the cache
    std::vector<double> sums(tasks * pitch);
    parallel(search.threads, tasks, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        const int64_t stop = search.size * (task + 1) / tasks;
        for (int64_t at = search.size * task / tasks; at < stop; at += kChunk) {
          body(at, std::min(at + kChunk, stop), &sums[task * pitch]);
        }
      }
    });
    for (int64_t n = 0; n < count; ++n) {
      search.sums[n] = 0;
      for (int64_t task = 0; task < tasks; ++task) search.sums[n] += sums[task * pitch + n];
    }
    return 0;
  });
}

using D = Simd<double>;

// body(read, write) for each vector of a chunk. Both take an array. Values past its end are 0.
template <class Body>
CHAINCRF_INLINE void by_vector(int64_t at, int64_t stop, Body body) {
  for (; at + D::kWidth <= stop; at += D::kWidth) {
    body([=](const auto* from) { return D::load(from + at); },
         [=](auto* to, D::V v) { D::store(to + at, v); });
  }
  if (const int rest = int(stop - at)) {
    body([=](const auto* from) { return D::load_first(from + at, rest, 0); },
         [=](auto* to, D::V v) { D::store_first(to + at, v, rest); });
  }
}

}  // namespace
}  // namespace chaincrf::sparse

using namespace chaincrf;
using sparse::by_vector, sparse::D, sparse::sum_in_chunks;

int64_t chaincrf_search_accept(const Search* search, int64_t slot) {
  const Search s = *search;
  const int64_t lines = 2 * s.memories;
  float *const step = s.history + slot * s.size, *const change = step + s.memories * s.size;
  return sum_in_chunks(s, 2 + 2 * lines, [=](int64_t first, int64_t stop, double* sums) {
    D::V points{}, slopes{};
    by_vector(first, stop, [&](auto read, auto write) {
      const D::V x = read(s.point), g = read(s.gradient), up = g + s.c1, down = g - s.c1, zero{};
      write(step, x - read(s.origin)), write(change, g - read(s.origin_gradient));
      // At 0 the L1 term has two one-sided slopes. Take the one that leads down, if either does.
      const D::V steepest = x > 0 ? up : x < 0 ? down : up < 0 ? up : down > 0 ? down : zero;
      write(s.origin, x), write(s.origin_gradient, g), write(s.steepest, steepest);
      points += x * x, slopes += steepest * steepest;
    });
    sums[0] += D::sum(points), sums[1] += D::sum(slopes);
    for (int64_t line = 0; line < lines; ++line) {
      D::V by_change{}, by_steepest{};
      by_vector(first, stop, [&](auto read, auto) {
        const D::V v = read(s.history + line * s.size);
        by_change += v * read(change), by_steepest += v * read(s.steepest);
      });
      sums[2 + line] += D::sum(by_change), sums[2 + lines + line] += D::sum(by_steepest);
    }
  });
}

int64_t chaincrf_search_direction(const Search* search, const double* factors) {
  const Search s = *search;
  return sum_in_chunks(s, 1, [=](int64_t first, int64_t stop, double* sums) {
    D::V slope{};
    by_vector(first, stop, [&](auto read, auto write) {
      const D::V steepest = read(s.steepest);
      D::V sum = factors[2 * s.memories] * steepest;
      for (int64_t n = 0; n < 2 * s.memories; ++n) sum += factors[n] * read(s.history + n * s.size);
      if (s.c1 > 0) sum = sum * steepest < 0 ? sum : D::V{};
      write(s.direction, sum);
      slope += sum * steepest;
    });
    sums[0] += D::sum(slope);
  });
}

int64_t chaincrf_search_move(const Search* search, double step) {
  const Search s = *search;
  return sum_in_chunks(s, 2, [=](int64_t first, int64_t stop, double* sums) {
    D::V norm{}, gain{};
    by_vector(first, stop, [&](auto read, auto write) {
      const D::V origin = read(s.origin);
      D::V x = origin + step * read(s.direction);
      if (s.c1 > 0) x = x * origin < 0 ? D::V{} : x;
      write(s.point, x);
      norm += D::abs(x), gain += (x - origin) * read(s.steepest);
    });
    sums[0] += D::sum(norm), sums[1] += D::sum(gain);
  });
}

int64_t chaincrf_search_slope(const Search* search) {
  const Search s = *search;
  return sum_in_chunks(s, 1, [=](int64_t first, int64_t stop, double* sums) {
    D::V slope{};
    by_vector(first, stop, [&](auto read, auto) { slope += read(s.gradient) * read(s.direction); });
    sums[0] += D::sum(slope);
  });
}
