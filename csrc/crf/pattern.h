// Which transitions can occur: one dense block, and a few edges beside it.
#pragma once

#include <array>
#include <numeric>

#include "api.h"
#include "simd/buffer.h"
#include "simd/lanes.h"

namespace chaincrf {

// `count` rounded up to whole vectors of any width. A long line gets an odd number of cache lines,
// which spreads a column over all the cache's sets.
inline int64_t pitch_for(int64_t count) { return ((count + 15) / 16 | (count > 64)) * 16; }

// Under BIOES, every tag that closes a span may be followed by every tag that opens one. That
// block is a quarter of the transitions, and each type has four edges outside it. Any mask is read
// the same way, in any order of tags: the block joins the tags that have many successors to those
// that have many predecessors. Where that saves little, the block is everything.
//
// Each transition that is kept has a cell, an index into a Table: the block line by line, then the
// edges, then the start and the end. Transitions that vary by row or position have no cells, and
// are read by steps.h.
class Pattern {
 public:
  struct Edge {
    int32_t from, to;
  };
  static constexpr int64_t kNoCell = -1;

  const int tags;
  std::vector<int32_t> sources, targets;  // the block's lines and columns
  std::vector<Edge> edges;                // in the order of their sources
  int64_t pitch, first_edge, start, end, size;

  template <class IO>
  Pattern(const Chain& chain, IO) : tags(int(chain.tags)) {
    if (!chain.varies && (tags <= kMinSaved + 2 * kMaxEdges || !find_block<IO>(chain))) {
      sources.resize(tags);
      std::iota(sources.begin(), sources.end(), 0);
      targets = sources;
      edges.clear();
    }
    pitch = pitch_for(int64_t(targets.size()));
    first_edge = int64_t(sources.size()) * pitch;
    start = first_edge + pitch_for(int64_t(edges.size()));
    end = start + pitch_for(tags);
    size = end + pitch_for(tags);
    places_.resize(tags + 1);
    for (size_t k = 0; k < sources.size(); ++k) places_[sources[k]].line = int64_t(k) * pitch;
    for (size_t k = 0; k < targets.size(); ++k) places_[targets[k]].column = int64_t(k);
    for (const Edge& edge : edges) {
      places_[edge.from].to[places_[edge.from + 1].edge++] = edge.to;
      places_[edge.to].from[places_[edge.to].edges_in++] = edge.from;
    }
    for (int i = 0; i < tags; ++i) places_[i + 1].edge += places_[i].edge;
  }

  bool is_dense() const { return int(sources.size()) == tags && int(targets.size()) == tags; }

  CHAINCRF_INLINE int64_t cell(int64_t from, int64_t to) const {
    const Place& place = places_[from];
    const int64_t cell = std::max(place.line + places_[to].column, kNoCell);
    if (edges.empty()) return cell;
    // Branch-free, since a path goes in and out of the block unpredictably.
    int64_t rank = 0;
    CHAINCRF_UNROLL for (int k = 0; k < kMaxEdges; ++k) rank += (place.to[k] == to) * (k + 1);
    return cell + (-int64_t(rank != 0) & (first_edge + place.edge + rank));
  }

  // body(j, cell) along one of T + 2 lines: the transitions from a tag, the start or the end.
  template <class Body>
  CHAINCRF_INLINE void each_cell(int64_t line, Body body) const {
    if (line >= tags || is_dense()) {
      const int64_t first = line < tags ? line * pitch : line == tags ? start : end, count = tags;
      CHAINCRF_VECTORISE() for (int64_t j = 0; j < count; ++j) body(j, first + j);
      return;
    }
    const int64_t first = places_[line].line, count = first < 0 ? 0 : int64_t(targets.size());
    const int32_t* const columns = targets.data();
    for (int64_t k = 0; k < count; ++k) body(columns[k], first + k);
    for (int64_t e = places_[line].edge; e < places_[line + 1].edge; ++e) {
      body(edges[e].to, first_edge + e);
    }
  }

  // body(i, cell) for each transition into a tag.
  template <class Body>
  CHAINCRF_INLINE void each_cell_into(int64_t tag, Body body) const {
    const Place& place = places_[tag];
    const int64_t count = place.column < 0 ? 0 : int64_t(sources.size());
    for (int64_t k = 0; k < count; ++k) body(sources[k], k * pitch + place.column);
    for (int k = 0; k < place.edges_in; ++k) body(place.from[k], cell(place.from[k], tag));
  }

 private:
  // The most edges from or into one tag. They are few enough to need no Kahan summation.
  static constexpr int kMaxEdges = 4;
  // A block is worth gathering its tags only if it leaves out this many transitions a tag.
  static constexpr int kMinSaved = 24;

  struct Place {
    static constexpr int64_t kOutside = -(int64_t{1} << 61);
    int64_t line = kOutside, column = kOutside, edge = 0;
    int32_t to[kMaxEdges] = {-1, -1, -1, -1}, from[kMaxEdges] = {}, edges_in = 0;
  };

  // Bit k says whether tag `first` + k may follow tag i, for up to 64 tags.
  template <class IO>
  CHAINCRF_INLINE uint64_t successors(const Chain& chain, int64_t i, int first) const {
    const int count = std::min(tags - first, 64);
    uint64_t forbidden = 0;
    if (chain.constraints) {
      using Bytes = Simd<uint8_t, 16>;
      const uint8_t* const allowed = chain.constraints + i * tags + first;
      // The last load may run on into the next line. Even the last tag's has one: the start's.
      for (int k = 0; k < count; k += 16) {
        forbidden |= Bytes::at_least(Bytes::V{}, Bytes::load(allowed + k)) << k;
      }
    } else {
      // Without constraints, -inf is what forbids a transition.
      using X = Simd<IO>;
      const IO* const scores = chain.scores.transitions.at<IO>(0) + i * tags + first;
      Lanes<IO>(count).read(scores, 0, [&](int k, auto v) {
        forbidden |= X::at_least(X::splat(-kInf), v) << k;
      });
    }
    return ~forbidden & ~uint64_t{0} >> (64 - count);
  }

  template <class IO>
  bool find_block(const Chain& chain) {
    const int count = tags, words = (count + 63) / 64;
    const Buffer<uint64_t> allowed(int64_t{count} * words);
    // over[w][n] has a bit for each of 64 tags that has more than n predecessors.
    std::vector<std::array<uint64_t, kMaxEdges + 1>> over(words);
    for (int64_t i = 0; i < count; ++i) {
      int total = 0;
      for (int w = 0; w < words; ++w) {
        const uint64_t bits = allowed[i * words + w] = successors<IO>(chain, i, 64 * w);
        total += __builtin_popcountll(bits);
        CHAINCRF_UNROLL for (int n = kMaxEdges; n > 0; --n) over[w][n] |= over[w][n - 1] & bits;
        over[w][0] |= bits;
      }
      if (total > kMaxEdges || (i == count - 1 && sources.empty())) sources.push_back(int32_t(i));
    }
    for (int j = 0; j < count; ++j) {
      uint64_t &is_target = over[j / 64][kMaxEdges], bit = uint64_t{1} << j % 64;
      if (j == count - 1 && targets.empty()) is_target |= bit;
      if (is_target & bit) targets.push_back(j);
    }
    if (int64_t(sources.size() * targets.size()) > int64_t(count) * (count - kMinSaved)) {
      return false;
    }
    const Buffer<int32_t> edges_in(count, 0);
    for (int64_t i = 0, next_source = 0; i < count; ++i) {
      const bool is_source = next_source < int64_t(sources.size()) && sources[next_source] == i;
      next_source += is_source;
      for (int w = 0, edges_out = 0; w < words; ++w) {
        uint64_t outside = allowed[i * words + w] & ~(is_source ? over[w][kMaxEdges] : 0);
        for (; outside; outside &= outside - 1) {
          const int32_t j = 64 * w + __builtin_ctzll(outside);
          if (++edges_out > kMaxEdges || ++edges_in[j] > kMaxEdges) return false;
          edges.push_back({int32_t(i), j});
        }
      }
    }
    return true;
  }

  std::vector<Place> places_;
};

}  // namespace chaincrf
