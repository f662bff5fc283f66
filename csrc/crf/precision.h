// The thresholds at which a row is recomputed in higher precision.
#pragma once

#include <cstdint>
#include <limits>
#include <random>

namespace chaincrf {

// The probability that a row is allowed to lose to underflow.
template <class S>
constexpr S kTolerated = std::numeric_limits<S>::epsilon() / 8;

// The most that one entry of a step can lose.
template <class S>
S lost_to_underflow(int tags) {
  return S(16 * tags) * std::numeric_limits<S>::min();
}

constexpr float kLargestEmission = 2048;  // within what Simd::exp reduces exactly

// Each step adds a relative error of at most 2e-7 to a marginal, and errors add up over as many
// steps as the tags stay correlated. So float is accurate enough for any row this short.
constexpr int64_t kShortRow = 256;

// Tests, every kEvery steps of a longer row, that the correlation dies out within kWithin steps. It
// gives each tag of one step a random value, and computes that value's mean given the tag at each
// earlier step. The test passes once this hardly depends on the earlier tag: when its mean absolute
// deviation is below 1 / length. That usually takes a few steps.
struct Probe {
  static constexpr int64_t kEvery = 128, kWithin = 64;

  // New values for each probe, so that two tags are not alike in all of them.
  explicit Probe(int64_t t) : random_(uint32_t(t)) {}
  float draw() { return float(random_()) / float(std::minstd_rand::max()); }

 private:
  std::minstd_rand random_;
};

}  // namespace chaincrf
