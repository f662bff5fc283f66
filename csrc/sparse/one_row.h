// Viterbi and forward-backward on one sequence.
//
// An online algorithm changes the transitions after each sequence, so it cannot batch them. The
// engine in csrc/crf/ prepares for a batch, which takes longer than a sentence's whole recursion.
#pragma once

#include <cmath>

#include "simd/buffer.h"
#include "simd/denormals.h"
#include "simd/product.h"
#include "sparse/api.h"

namespace chaincrf::sparse {

// Its methods take transitions (T, T) and emissions (length, pitch), for a length of at least 1.
class OneRow {
 public:
  explicit OneRow(const Features& features)
      : features_(features),
        lanes_(int(features.labels)),
        labels_(features.labels),
        size_(lanes_.size()),
        from_(labels_ * size_) {}

  // Write the best path; of equal ones, that with the lowest labels from the end back. Returns
  // kNotFinite if there is none, or if a score is NaN or +inf.
  //
  //   arriving[t, j] = max_i (delta[t - 1, i] + transitions[i, j])
  //   delta[t, j] = arriving[t, j] + emissions[t, j]
  CHAINCRF_HOT int64_t best_path(const double* transitions, const double* emissions, int64_t length,
                                 int32_t* path) {
    const L lanes = lanes_;
    const int64_t labels = labels_, size = size_;
    lines_.reserve(2 * length * size);
    double *const delta = &lines_[0], *const arriving = delta + length * size;
    double *const last = delta + (length - 1) * size, *const from = &from_[0];
    if (!read_transitions(transitions) || !read_emissions(emissions, length, delta)) {
      return kNotFinite;
    }
    if (const uint8_t* const allowed = features_.constraints) {
      for (int64_t i = 0; i < labels; ++i) forbid(allowed + i * labels, from + i * size);
      forbid(allowed + labels * labels, delta), forbid(allowed + (labels + 1) * labels, last);
    }
    for (int64_t at = size; at < length * size; at += size) {
      step<MaxSum>(delta + at - size, from, arriving + at);
      lanes.each([&](int j) {
        L::store(delta + at + j, L::load(delta + at + j) + L::load(arriving + at + j));
      });
    }
    int64_t label = std::max_element(last, last + labels) - last;
    if (!std::isfinite(last[label])) return kNotFinite;
    for (int64_t t = length - 1; t > 0; --t) {
      path[t] = int32_t(label);
      const double best = arriving[t * size + label];
      const double *const before = delta + (t - 1) * size, *const into = from + label;
      for (label = 0; label < labels - 1 && before[label] + into[label * size] != best;) ++label;
    }
    path[0] = int32_t(label);
    return 0;
  }

  // Minus the log-likelihood of the `gold` path, with its gradients, all times `weight`. Returns
  // NaN, and leaves the row to the engine, if there are constraints or underflow could matter.
  //
  // With E = exp(transitions) and x = exp(emissions), and alpha and gain each scaled to sum to 1:
  //
  //   alpha[t] = (alpha[t - 1] E) * x[t]      beta[t] = E gain[t + 1]      gain[t] = beta[t] * x[t]
  CHAINCRF_HOT double likelihood(const double* transitions, const double* emissions, int64_t length,
                                 const int32_t* gold, double weight, double* by_emission,
                                 double* by_transition) {
    const FlushDenormals mode;
    const L lanes = lanes_;
    const int64_t labels = labels_, size = size_, cells = length * size, pitch = features_.pitch;
    if (features_.constraints) return kNaN;
    lines_.reserve(4 * cells), into_.reserve(labels * size);
    double *const x = &lines_[0], *const alpha = x + cells, *const beta = alpha + cells;
    double *const gain = beta + cells, *const from = &from_[0], *const into = &into_[0];
    if (!read_transitions(transitions) || largest_ > kLargestTransition ||
        !read_emissions(emissions, length, x)) {
      return kNaN;
    }
    double loss = -x[gold[0]];
    for (int64_t t = 1; t < length; ++t) {
      loss -= from[gold[t - 1] * size + gold[t]] + x[t * size + gold[t]];
    }
    exponentiate(x, cells), exponentiate(from, labels * size);
    std::copy_n(from, labels * size, into);  // for the zeros of its padding
    for (int64_t i = 0; i < labels; ++i) {
      for (int64_t j = 0; j < labels; ++j) into[i * size + j] = from[j * size + i];
    }

    // The two sweeps share a loop, so that each hides the other's latency.
    std::fill_n(alpha, size, 1.0), std::fill_n(beta + cells - size, size, 1.0);
    double partition = 1;
    for (int64_t at = 0, back = cells - size; at < cells; at += size, back -= size) {
      if (at > 0) {
        step<SumProduct>(alpha + at - size, from, alpha + at);
        step<SumProduct>(gain + back + size, into, beta + back);
      }
      partition *= normalise(alpha + at, x + at, alpha + at);
      normalise(beta + back, x + back, gain + back);
      if (partition < 1e-100 || partition > 1e100) loss += std::log(std::exchange(partition, 1));
    }
    loss += std::log(partition);

    // Scale alpha so that alpha[t] * beta[t] is the marginal, times the weight.
    for (int64_t t = 0; t < length; ++t) {
      double *const a = alpha + t * size, *const b = beta + t * size;
      const double scale = weight / dot(a, b);
      lanes.each([&](int j) { L::store(a + j, L::load(a + j) * scale); });
      lanes.write(by_emission + t * pitch, [&](int j) { return L::load(a + j) * L::load(b + j); });
      by_emission[t * pitch + gold[t]] -= weight;
    }
    // The expected count of i -> j is E[i, j] times the sum over t of alpha[t - 1, i] gain[t, j].
    double* const sums = into;
    if (length == 1) std::fill_n(sums, labels * size, 0.0);
    else multiply<SumProduct>(labels, {alpha, 1, size, gain + size, size, sums, size, length - 1});
    for (int64_t i = 0; i < labels; ++i) {
      const double *const factor = from + i * size, *const sum = sums + i * size;
      lanes.write(by_transition + i * labels,
                  [&](int j) { return L::load(factor + j) * L::load(sum + j); });
    }
    for (int64_t t = 1; t < length; ++t) by_transition[gold[t - 1] * labels + gold[t]] -= weight;
    return weight * loss;
  }

 private:
  using L = Lanes<double>;

  // A state underflows when it is 708 nats behind. The transitions into it and out of it can make
  // up four times this much.
  static constexpr double kLargestTransition = 150;

  // Copy the transitions, with -inf for padding. False if one is not finite.
  bool read_transitions(const double* transitions) {
    const L lanes = lanes_;
    const int64_t labels = labels_, size = size_;
    double* const from = &from_[0];
    double largest = 0, zero = 0;
    CHAINCRF_VECTORISE(reduction(max : largest) reduction(+ : zero))
    for (int64_t at = 0; at < labels * labels; ++at) {
      const double magnitude = std::abs(transitions[at]);
      largest = magnitude > largest ? magnitude : largest, zero += 0 * magnitude;
    }
    for (int64_t i = 0; i < labels; ++i) {
      lanes.read(transitions + i * labels, -kInf,
                 [&](int j, L::V v) { L::store(from + i * size + j, v); });
    }
    largest_ = largest;
    return zero == 0;
  }

  // Copy each token's emissions less their maximum, with -inf for padding. False if that gives NaN.
  bool read_emissions(const double* emissions, int64_t length, double* to) const {
    const L lanes = lanes_;
    L::V invalid{};
    for (int64_t t = 0; t < length; ++t, emissions += features_.pitch, to += lanes.size()) {
      L::V top = L::splat(-kInf);
      lanes.read(emissions, -kInf, [&](int, L::V v) { top = L::max(v, top); });
      const double highest = L::highest(top);
      lanes.read(emissions, -kInf, [&](int j, L::V v) {
        L::store(to + j, v -= highest);
        invalid = v <= 0 ? invalid : L::splat(1);
      });
    }
    return L::sum(invalid) == 0;
  }

  void forbid(const uint8_t* allowed, double* line) const {
    CHAINCRF_VECTORISE()
    for (int64_t j = 0; j < lanes_.tags; ++j) line[j] += allowed[j] ? 0 : -kInf;
  }

  static void exponentiate(double* values, int64_t count) {
    for (int64_t at = 0; at < count; at += L::kWidth) {
      L::store(values + at, L::exp(L::load(values + at)));
    }
  }

  template <class Ring>
  void multiply(int64_t rows, const Operands<double>& operands) const {
    product<Ring, double, L::kWidth>(rows, size_ / L::kWidth, operands);
  }

  // out = line times table
  template <class Ring>
  void step(const double* line, const double* table, double* out) const {
    multiply<Ring>(1, {line, 0, 1, table, size_, out, 0, labels_});
  }

  double dot(const double* a, const double* b) const {
    L::V sum{};
    lanes_.each([&](int j) { sum += L::load(a + j) * L::load(b + j); });
    return L::sum(sum);
  }

  // out = a * b, divided by its sum. Returns that sum.
  double normalise(const double* a, const double* b, double* out) const {
    const double sum = dot(a, b), scale = 1 / sum;
    lanes_.each([&](int j) { L::store(out + j, L::load(a + j) * L::load(b + j) * scale); });
    return sum;
  }

  const Features& features_;
  const L lanes_;
  const int64_t labels_, size_;  // a line has `size_` values, with its padding
  Buffer<double> from_, into_, lines_;
  double largest_ = 0;  // of the transitions' magnitudes
};

}  // namespace chaincrf::sparse
