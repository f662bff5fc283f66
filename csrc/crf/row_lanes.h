// The recursions of forward_backward.h with one row in each lane, for a training step on few tags.
#pragma once

#include "crf/forward_backward.h"

namespace chaincrf {

// With the lanes across tags, 17 tags fill 24 lanes, and each step needs sums across a vector.
// Here a vector holds one tag of kRows rows, so nothing is padded or summed across lanes. The price
// is that the scores are transposed on their way in and out, and the lane of a row that has ended
// idles. The scaling and the bound on what underflow lost are those of Scaled, in float.
class RowLanes {
 public:
  using X = Simd<float>;
  using V = X::V;
  static constexpr int kRows = X::kWidth;

  // Whether these rows, longest first, run faster here than in Scaled. They do if they take a tenth
  // fewer lanes in all, counting padded and idle ones.
  static bool suits(int tags, const Row* rows, int count) {
    if (tags <= 4 || tags > kMaxTags) return false;
    if (rows[0].length > kMaxLength || rows[count - 1].length == 0) return false;
    int64_t tokens = 0, padded = 0;
    for (int r = 0; r < count; ++r) tokens += rows[r].length;
    with_float_lanes(tags, [&](auto lanes) { padded = lanes.size(); });
    return 10 * tags * kRows * rows[0].length <= 9 * padded * tokens;
  }

  template <class Query>
  RowLanes(const Table<float>& factors, const Query& query)
      : tags_(int(query.chain.tags)),
        pitch_(tags_ | 1),  // odd, to spread a tag's steps over the cache sets
        emissions_(query.chain.scores.emissions),
        marginals_(query.marginals),
        factors_(factors),
        from_(factors, kFrom, 0),
        into_(factors, kInto, 0),
        counts_((tags_ + 2) * tags_) {
    from_.write_all();
    into_.write_all();
  }

  void sweep(const Row* rows, int count, V weights) {
    rows_ = rows;
    count_ = count;
    longest_ = rows[0].length;
    weights_ = weights;
    lengths_ = V{};
    for (int r = 0; r < count; ++r) lengths_[r] = float(rows[r].length);
    for (Buffer<V>* table : {&alpha_, &gain_}) table->reserve(longest_ * pitch_);
    scales_.reserve(longest_);
    if (marginals_.data) std::fill_n(counts_.data(), (tags_ + 2) * tags_, V{});
    forward();
    backward();
    if (longest_ <= kShortRow) return;
    for (int64_t t = Probe::kEvery; t < longest_; t += Probe::kEvery) probe(t);
  }

  // See Scaled::select.
  bool select(int slot) {
    slot_ = slot;
    return risk_[slot] < kTolerated<float>;
  }

  double log_partition() const { return log_partition_[slot_]; }
  double shift(int64_t) const { return 0; }

  // Add the weighted expected count of each transition, over all rows that `select` accepts.
  void add_counts(double* counts) const {
    const auto trusted = (risk_ < kTolerated<float>) & (lengths_ > 0);
    for (int line = 0; line < tags_ + 2; ++line) {
      float sums[kMaxTags + 3];
      for (int j = 0; j < tags_; j += 4) {
        V parts[4] = {};
        up_to_four(tags_ - j, [&](int i) {
          const float factor = line < tags_ ? from_[line][j + i] : 1;
          parts[i] = trusted ? counts_[line * tags_ + j + i] * factor * weights_ : V{};
        });
        Simd<float, 4>::store(sums + j, X::sums(parts));
      }
      factors_.pattern.each_cell(line, [&](int64_t j, int64_t cell) { counts[cell] += sums[j]; });
    }
  }

 private:
  static constexpr int kMaxTags = 33;
  // Float holds the sum of this many exponents exactly, and the tables stay near the cache.
  static constexpr int64_t kMaxLength = 1024;

  // Write the address of step t in the grid, for each of the first `running` rows.
  CHAINCRF_INLINE void locate(const Grid grid, int running, int64_t t, float** lines) const {
    for (int r = 0; r < running; ++r) lines[r] = rows_[r].at<float>(grid, t);
  }

  // body(j) for the first of each four tags to transpose. The last four may overlap the others.
  template <class Body>
  CHAINCRF_INLINE void each_four(Body body) const {
    for (int j = 0; j < tags_; j += 4) body(std::min(j, tags_ - 4));
  }

  // body(j, count) for runs of about four tags, with `count` a constant.
  template <class Body>
  CHAINCRF_INLINE void by_fours(Body body) const {
    const int tags = tags_;
    int j = 0;
    for (; tags - j > 5; j += 4) body(j, std::integral_constant<int, 4>());
    with_constant<2, 5>(tags - j, [&](auto count) { body(j, count); });
  }

  template <class Body>
  CHAINCRF_INLINE void each_tag(Body body) const {
    by_fours([&](int j, auto count) {
      CHAINCRF_UNROLL for (int i = 0; i < count.value; ++i) body(j + i);
    });
  }

  // out[j] = the sum over i of in[i] * table[i][j], for R tags j. It sums in blocks, so that no
  // term is rounded more often than in KahanSumProduct.
  template <int R>
  static CHAINCRF_HOT void multiply(int tags, const V* in, const float* table, int64_t pitch,
                                    V* out) {
    const int block = tags <= 13 ? tags : 11;
    for (int first = 0; first < tags; first += block) {
      V sums[R];
      CHAINCRF_UNROLL for (int j = 0; j < R; ++j) sums[j] = in[first] * table[j];
      table += pitch;
      for (int i = first + 1, stop = std::min(tags, first + block); i < stop; ++i, table += pitch) {
        CHAINCRF_UNROLL for (int j = 0; j < R; ++j) sums[j] += in[i] * table[j];
      }
      if (first) {
        CHAINCRF_UNROLL for (int j = 0; j < R; ++j) sums[j] += out[j];
      }
      CHAINCRF_UNROLL for (int j = 0; j < R; ++j) out[j] = sums[j];
    }
  }

  // out = in times the table. The tags go in up to three runs of similar size, because it takes
  // about eight independent sums to hide their latency.
  CHAINCRF_INLINE void advance(const V* in, const Lines<float>& table, V* out) const {
    constexpr int kMaxSums = 13;
    for (int j = 0; j < tags_;) {
      const int left = tags_ - j;
      const int count = left <= kMaxSums ? left : left <= 2 * kMaxSums ? left / 2 : left / 3;
      with_constant<4, kMaxSums>(count, [&](auto sums) {
        multiply<sums>(tags_, in, table[0] + j, table.pitch(), out + j);
      });
      j += count;
    }
  }

  // Store emissions[t] in gain[t]. Returns the k that brings the largest exponential near 1.
  CHAINCRF_INLINE V read_step(int64_t t, float* const* lines, V& risk) const {
    V *x = &gain_[t * pitch_], highest = X::splat(-kInf);
    each_four([&](int j) {
      V four[4];
      X::load_columns(lines, j, four);
      CHAINCRF_UNROLL for (int i = 0; i < 4; ++i) x[j + i] = four[i];
      highest = X::max(highest, X::max(X::max(four[0], four[1]), X::max(four[2], four[3])));
    });
    risk = X::abs(highest) <= kLargestEmission ? risk : X::splat(kInf);
    return X::nearest(highest * float(1 / kLn2));
  }

  // See Scaled::forward. A lane whose row has ended goes on with emissions of 0.
  CHAINCRF_HOT void forward() {
    float zeros[kMaxTags] = {}, *lines[kRows];
    std::fill_n(lines, kRows, &zeros[0]);
    V risk{}, exponents{};
    int running = count_;
    for (int64_t t = 0; t < longest_; ++t) {
      V *x = &gain_[t * pitch_], *alpha = &alpha_[t * pitch_];
      while (rows_[running - 1].length <= t) lines[--running] = zeros;
      locate(emissions_, running, t, lines);
      const V k = read_step(t, lines, risk);
      if (t > 0) advance(alpha - pitch_, from_, alpha);
      else std::transform(factors_.start(), factors_.start() + tags_, alpha, X::splat);
      V sum{};
      by_fours([&](int j, auto count) {
        CHAINCRF_UNROLL for (int i = 0; i < count.value; ++i) x[j + i] = X::exp(x[j + i], k);
        V part = alpha[j] *= x[j];
        CHAINCRF_UNROLL for (int i = 1; i < count.value; ++i) part += alpha[j + i] *= x[j + i];
        sum += part;
      });
      const V scale = scales_[t] = X::inverse_power(sum);
      each_tag([&](int j) { alpha[j] *= scale; });
      exponents += float(t) < lengths_ ? k + X::exponent(sum) : V{};
    }
    risk_ = risk;
    exponents_ = exponents;
  }

  // See Scaled::backward. Until the sweep reaches a row's last step, its b and its gain are 0.
  CHAINCRF_HOT void backward() {
    constexpr int64_t kSteps = 32;  // counted at a time, while they are still in the cache
    const int tags = tags_;
    const float lost = lost_to_underflow<float>(tags);
    float spare[kMaxTags], *lines[kRows];
    std::fill_n(lines, kRows, &spare[0]);
    V onward[kMaxTags] = {}, slack{}, risk = risk_;
    int running = 0;
    for (int64_t t = longest_ - 1, counted = longest_; t >= 0; --t) {
      V* gain = &gain_[t * pitch_];
      const V* alpha = &alpha_[t * pitch_];
      const int ran = running;
      for (; running < count_ && rows_[running].length > t; ++running) {
        const int r = running;
        double closing = 0;
        for (int j = 0; j < tags; ++j) closing += alpha[j][r] * factors_.end()[j];
        log_partition_[r] = std::log(closing) + kLn2 * exponents_[r];
        for (int j = 0; j < tags; ++j) onward[j][r] = factors_.end()[j] / float(closing);
        const V added = X::lane_numbers() == float(r) ? X::splat(lost / float(closing)) : V{};
        slack += added;
        risk += added * float(tags);
      }
      const auto b = [&onward, slack](int j) { return onward[j] + slack; };
      V mass{}, worth{};
      by_fours([&](int j, auto count) {
        V masses = alpha[j] * b(j), worths = b(j);
        CHAINCRF_UNROLL for (int i = 1; i < count.value; ++i) {
          masses += alpha[j + i] * b(j + i);
          worths += b(j + i);
        }
        mass += masses, worth += worths;
      });
      const auto on = float(t) < lengths_;
      const V norm = on ? 1 / mass : V{}, scale = scales_[t] * norm, noise = 4 * risk;
      slack = on ? lost * (worth * scale + 1) : V{};
      risk += slack;
      each_tag([&](int j) { gain[j] *= b(j) * scale; });

      if (marginals_.data) {
        const auto marginal = [&](int j, V factor) {
          const V part = alpha[j] * b(j);
          return (part > noise ? part : V{}) * factor;
        };
        const V factor = norm * weights_;
        locate(marginals_, running, t, lines);
        each_four([&](int j) {
          V four[4];
          CHAINCRF_UNROLL for (int i = 0; i < 4; ++i) four[i] = marginal(j + i, factor);
          X::store_columns(lines, j, four);
        });
        V *start = &counts_[tags * tags], *end = start + tags;
        for (int j = 0; j < tags && running > ran; ++j) {
          end[j] = float(t + 1) == lengths_ ? marginal(j, norm) : end[j];
        }
        for (int j = 0; j < tags && t == 0; ++j) start[j] = marginal(j, norm);
        if (t % kSteps == 1) {
          count_transitions(t, counted - t);
          counted = t;
        }
      }
      if (t > 0) advance(gain, into_, onward);
    }
    risk_ = risk;
  }

  // See Scaled::probe.
  void probe(int64_t t) {
    auto open = lengths_ > float(std::max(t, kShortRow));
    V h[kMaxTags], b[kMaxTags], in[kMaxTags];
    std::generate_n(h, tags_, [probe = Probe(t)]() mutable { return X::splat(probe.draw()); });
    for (const int64_t last = t - Probe::kWithin; t > last && X::sum(open ? lengths_ : V{}); --t) {
      const V *gain = &gain_[t * pitch_], *alpha = &alpha_[(t - 1) * pitch_];
      for (int j = 0; j < tags_; ++j) in[j] = gain[j] * h[j];
      advance(gain, into_, b);
      advance(in, into_, h);
      V mean{}, distance{};
      for (int j = 0; j < tags_; ++j) mean += alpha[j] * h[j];
      for (int j = 0; j < tags_; ++j) {
        const V off = h[j] - mean * b[j];
        distance += alpha[j] * X::abs(off);
        h[j] = b[j] > 0 ? off / b[j] : V{};
      }
      open &= ~(distance * lengths_ < 1);
    }
    risk_ = open ? X::splat(kInf) : risk_;
  }

  // counts_[i, j] += the sum over `steps` from t of alpha[t - 1, i] gain[t, j].
  void count_transitions(int64_t t, int64_t steps) {
    for (int i = 0; i < tags_; i += 3) {
      for (int j = 0; j < tags_; j += 4) {
        with_constant<1, 3>(tags_ - i, [&](auto from) {
          with_constant<1, 4>(tags_ - j, [&](auto to) { count_tile<from, to>(t, steps, i, j); });
        });
      }
    }
  }

  template <int I, int J>
  CHAINCRF_HOT void count_tile(int64_t t, int64_t steps, int first_i, int first_j) {
    const int64_t pitch = pitch_, tags = tags_;
    const V *alpha = &alpha_[(t - 1) * pitch + first_i], *gain = &gain_[t * pitch + first_j];
    V* const counts = &counts_[first_i * tags + first_j];
    V sums[I][J] = {};
    const auto each_sum = [](auto body) {
      CHAINCRF_UNROLL for (int j = 0; j < J; ++j) {
        CHAINCRF_UNROLL for (int i = 0; i < I; ++i) body(i, j);
      }
    };
    for (; steps > 0; --steps, alpha += pitch, gain += pitch) {
      each_sum([&](int i, int j) { sums[i][j] += alpha[i] * gain[j]; });
    }
    each_sum([&](int i, int j) { counts[i * tags + j] += sums[i][j]; });
  }

  const int tags_;
  const int64_t pitch_;
  const Grid emissions_, marginals_;
  const Table<float>& factors_;
  const Lines<float> from_, into_;
  Buffer<V> counts_, alpha_, gain_, scales_;
  const Row* rows_ = nullptr;
  int count_ = 0, slot_ = 0;
  int64_t longest_ = 0;
  V weights_, lengths_, risk_, exponents_;
  double log_partition_[kRows];
};

}  // namespace chaincrf
