// When float is not enough.
#pragma once

#include <cstdint>
#include <limits>
#include <random>

namespace chaincrf {

// The probability that a row may lose to underflow, and the most that one entry of a step loses.
template <class S>
constexpr S kTolerated = std::numeric_limits<S>::epsilon() / 8;
template <class S>
S lost_to_underflow(int tags) {
  return S(16 * tags) * std::numeric_limits<S>::min();
}

constexpr float kLargestEmission = 2048;  // within what Simd::exp reduces exactly

// Roundings add up over as many steps as the chain remembers, by at most 2e-7 of a marginal each.
// So a row this short is safe whatever it holds, and a longer one if it keeps forgetting.
constexpr int64_t kShortRow = 256;

// To see that, a probe gives each tag of one step a random value, and follows back its mean given
// the tag at each earlier step. The chain has forgotten when that hardly depends on the tag: when
// its mean distance from its average is below 1 / length. That usually takes a few steps.
struct Probe {
  static constexpr int64_t kEvery = 128, kWithin = 64;

  // New values for each probe, so that two tags are not alike in all of them.
  explicit Probe(int64_t t) : random_(uint32_t(t)) {}
  float draw() { return float(random_()) / float(std::minstd_rand::max()); }

 private:
  std::minstd_rand random_;
};

}  // namespace chaincrf
