// The names of attributes: our table of them, and the hash that a model file has for each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace chaincrf::sparse {

// A hash table that numbers names in the order in which they are added.
class Attributes {
 public:
  explicit Attributes(uint64_t seed) : seed_(seed) {}

  // The seed is random, so that no file can be made whose names all collide.
  uint32_t hash(std::string_view name) const {
    uint64_t state = seed_ ^ name.size(), word = 0;
    const auto mix = [&] {
      state = (state ^ word) * 0x9E3779B97F4A7C15;
      state ^= state >> 29 ^ state >> 47;
    };
    size_t at = 0;
    for (; at + 8 <= name.size(); at += 8) std::memcpy(&word, &name[at], 8), mix();
    for (word = 0; at < name.size(); ++at) word = word << 8 | uint8_t(name[at]);
    return mix(), uint32_t(state * 0xD6E8FEB86659FD93 >> 32);
  }

  void prefetch(uint32_t hash) const { __builtin_prefetch(&slots_[hash & (slots_.size() - 1)]); }

  // The name's number, or -1 if it was never added.
  int32_t find(std::string_view name, uint32_t hash) const {
    return slots_[place(name, hash)].number;
  }

  // The name's number, which is new if the name is. Running out of memory changes nothing.
  int32_t add(std::string_view name, uint32_t hash) {
    if (2 * size_t(count()) >= slots_.size()) grow();
    Slot& slot = slots_[place(name, hash)];
    if (slot.number >= 0) return slot.number;
    if (count() == INT32_MAX) throw std::bad_alloc();
    if (bounds_.size() == bounds_.capacity()) bounds_.reserve(2 * bounds_.size());
    text_.append(name);
    bounds_.push_back(int64_t(text_.size()));
    slot = {hash, int32_t(count() - 1)};
    return slot.number;
  }

  int64_t count() const { return int64_t(bounds_.size()) - 1; }
  const char* text() const { return text_.data(); }
  const int64_t* bounds() const { return bounds_.data(); }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t number = -1;
  };

  size_t place(std::string_view name, uint32_t hash) const {
    for (size_t at = hash;; ++at) {
      const Slot slot = slots_[at &= slots_.size() - 1];
      if (slot.number < 0) return at;
      if (slot.hash != hash) continue;
      const int64_t* bounds = &bounds_[slot.number];
      if (name == std::string_view(text() + bounds[0], bounds[1] - bounds[0])) return at;
    }
  }

  void grow() {
    std::vector<Slot> larger(2 * slots_.size());
    for (const Slot slot : slots_) {
      if (slot.number < 0) continue;
      size_t at = slot.hash;
      while (larger[at &= larger.size() - 1].number >= 0) ++at;
      larger[at] = slot;
    }
    slots_.swap(larger);
  }

  const uint64_t seed_;
  std::string text_;
  std::vector<int64_t> bounds_{0};
  std::vector<Slot> slots_{std::vector<Slot>(64)};
};

// Jenkins's lookup3 hash of the name and its closing NUL.
inline uint32_t lookup3(std::string_view name) {
  const auto rotated = [](uint32_t x, int bits) { return x << bits | x >> (32 - bits); };
  const size_t size = name.size() + 1;
  uint32_t state[3];
  std::fill_n(state, 3, 0xDEADBEEF + uint32_t(size));
  for (size_t done = 0;; done += 12) {
    for (size_t n = 0; n < 12 && done + n < name.size(); ++n) {
      state[n / 4] += uint32_t(uint8_t(name[done + n])) << 8 * (n % 4);
    }
    if (size <= done + 12) break;
    int round = 0;
    for (const int bits : {4, 6, 8, 16, 19, 4}) {
      uint32_t &a = state[round % 3], &b = state[(round + 1) % 3], &c = state[(round + 2) % 3];
      a = (a - c) ^ rotated(c, bits), c += b, ++round;
    }
  }
  int round = 0;
  for (const int bits : {14, 11, 25, 16, 4, 14, 24}) {
    uint32_t &b = state[(round + 1) % 3], &c = state[(round + 2) % 3];
    c = (c ^ b) - rotated(b, bits), ++round;
  }
  return state[2];
}

}  // namespace chaincrf::sparse
