// The attributes' names, and the reading of Python's tokens. src/chaincrf/crfsuite/items.py says
// which attributes a token has; this is the same for the types that nearly all tokens are made of.
#include <cstring>
#include <string>
#include <string_view>

#include "sparse/chains.h"
#include "sparse/products.h"

namespace chaincrf {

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

  // -1 for a name that is not there.
  int32_t find(std::string_view name, uint32_t hash) const {
    return slots_[place(name, hash)].number;
  }

  int32_t add(std::string_view name, uint32_t hash) {
    Slot& slot = slots_[place(name, hash)];
    if (slot.number >= 0) return slot.number;
    if (count() == INT32_MAX) throw std::bad_alloc();
    text_.append(name);
    bounds_.push_back(int64_t(text_.size()));
    slot = {hash, int32_t(count() - 1)};
    if (2 * size_t(count()) > slots_.size()) grow();
    return int32_t(count() - 1);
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

namespace sparse {
namespace {

// Jenkins's lookup3 of the name with its NUL.
uint32_t lookup3(std::string_view name) {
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

// All names are spelt before any is looked up, so that the look-ups' cache misses overlap.
class Tokens {
 public:
  struct Attribute {
    size_t start;
    uint32_t size, hash;
    int64_t token;
    double value;
  };

  Tokens(const Python& python, const Attributes& known) : python_(python), known_(known) {}

  // False if the list holds anything else than it knows.
  bool read(void* list) {
    const int64_t length = python_.list_size(list);
    attributes.reserve(24 * length);
    text_.resize(512 * length);
    for (token_ = 0; token_ < length; ++token_) {
      if (!read_group(python_.list_item(list, token_), 0)) return false;
    }
    return true;
  }

  std::string_view name(const Attribute& attribute) const {
    return {&text_[attribute.start], attribute.size};
  }

  std::vector<Attribute> attributes;

 private:
  static constexpr int kDeepest = 16;

  const void* type_of(void* object) const {
    return *reinterpret_cast<void**>(static_cast<char*>(object) + python_.type_offset);
  }

  // The names all start with `prefix_`.
  bool read_group(void* group, int depth) {
    if (type_of(group) == python_.list) {
      for (int64_t n = 0, count = python_.list_size(group); n < count; ++n) {
        void* const name = python_.list_item(group, n);
        begin({}, false);
        if (type_of(name) != python_.str || !spell(name)) return false;
        end(1);
      }
      return true;
    }
    if (type_of(group) != python_.dict || depth == kDeepest) return false;
    void *key, *value;
    for (int64_t place = 0, size; python_.dict_next(group, &place, &key, &value);) {
      const char* const bytes = type_of(key) == python_.str ? python_.as_utf8(key, &size) : nullptr;
      if (!bytes || !read_value({bytes, size_t(size)}, value, depth)) return false;
    }
    return true;
  }

  bool read_value(std::string_view key, void* value, int depth) {
    const void* const type = type_of(value);
    if (type == python_.str) return begin(key, true), spell(value) && (end(1), true);
    if (type == python_.real || type == python_.boolean || type == python_.integer) {
      return begin(key, false), end(python_.as_double(value)), true;
    }
    const size_t before = prefix_.size();
    prefix_.append(key).push_back(':');
    const bool is_read = read_group(value, depth + 1);
    prefix_.resize(before);
    return is_read;
  }

  void begin(std::string_view key, bool with_colon) {
    start_ = stop_;
    char* const out = room_for(prefix_.size() + key.size() + 1);
    *std::copy(key.begin(), key.end(), std::copy(prefix_.begin(), prefix_.end(), out)) = ':';
    stop_ += prefix_.size() + key.size() + with_colon;
  }

  // Not by Python's own UTF-8, which would stay in each of the caller's strings for good.
  bool spell(void* str) {
    const int64_t length = python_.str_length(str);
    points_.reserve(length + 16);
    python_.as_code_points(str, &points_[0], length, 0);
    char *const first = room_for(4 * length), *out = first;
    for (int64_t n = 0; n < length; ++n) {
      const uint32_t point = points_[n];
      if (point < 0x80) {
        *out++ = char(point);
        continue;
      }
      if (point >> 11 == 0xD800 >> 11) return false;
      int more = 1 + (point >= 0x800) + (point >= 0x10000);
      *out++ = char(0xFF80 >> more | point >> 6 * more);
      while (more--) *out++ = char(0x80 | (point >> 6 * more & 0x3F));
    }
    stop_ += out - first;
    return true;
  }

  // As in CRFsuite, a name ends at a NUL.
  void end(double value) {
    const std::string_view name(&text_[start_], strnlen(&text_[start_], stop_ - start_));
    attributes.push_back({start_, uint32_t(name.size()), known_.hash(name), token_, value});
    known_.prefetch(attributes.back().hash);
  }

  char* room_for(size_t bytes) {
    if (stop_ + bytes >= text_.size()) text_.resize(2 * (stop_ + bytes) + 1);
    return &text_[stop_];
  }

  const Python& python_;
  const Attributes& known_;
  std::string text_, prefix_;
  Buffer<uint32_t> points_;
  size_t start_ = 0, stop_ = 0;
  int64_t token_ = 0;
};

}  // namespace
}  // namespace sparse
}  // namespace chaincrf

using namespace chaincrf;

Attributes* chaincrf_attributes_new(uint64_t seed) {
  Attributes* made = nullptr;
  sparse::guarded([&] { return made = new Attributes(seed), 0; });
  return made;
}

void chaincrf_attributes_free(Attributes* attributes) { delete attributes; }

int64_t chaincrf_attributes_add(Attributes* attributes, const char* text, const int64_t* starts,
                                const int64_t* stops, int64_t count) {
  return sparse::guarded([&] {
    for (int64_t n = 0; n < count; ++n) {
      const std::string_view name(text + starts[n], stops[n] - starts[n]);
      attributes->add(name, attributes->hash(name));
    }
    return attributes->count();
  });
}

int64_t chaincrf_attributes_text(const Attributes* attributes, const void** out) {
  out[0] = attributes->text(), out[1] = attributes->bounds();
  return attributes->count();
}

int64_t chaincrf_name_hashes(const char* text, const int64_t* starts, const int64_t* stops,
                             int64_t count, int64_t* hashes) {
  for (int64_t n = 0; n < count; ++n) {
    hashes[n] = sparse::lookup3({text + starts[n], size_t(stops[n] - starts[n])});
  }
  return 0;
}

int64_t chaincrf_read_tokens(const Python* python, Attributes* known, void* list, int64_t room,
                             int64_t before, int64_t* firsts, int32_t* attributes, double* values) {
  return sparse::guarded([&] {
    sparse::Tokens tokens(*python, *known);
    if (!tokens.read(list)) return kUnread;
    const int64_t count = int64_t(tokens.attributes.size()), length = python->list_size(list);
    for (int64_t t = 0, n = 0; count <= room && t < length; firsts[t++] = before + n) {
      for (; n < count && tokens.attributes[n].token == t; ++n) {
        attributes[n] = known->add(tokens.name(tokens.attributes[n]), tokens.attributes[n].hash);
        values[n] = tokens.attributes[n].value;
      }
    }
    return count;
  });
}

int64_t chaincrf_tag_tokens(const Python* python, const Attributes* known, void* list,
                            int64_t length, const Features* features, const double* weights,
                            double* emissions, int32_t* path) {
  return sparse::guarded([&] {
    sparse::Tokens tokens(*python, *known);
    if (python->list_size(list) != length || !tokens.read(list)) return kUnread;
    std::vector<int32_t> numbers;
    numbers.reserve(tokens.attributes.size());
    for (const auto& x : tokens.attributes) numbers.push_back(known->find(tokens.name(x), x.hash));
    for (size_t n = 0; n < numbers.size(); ++n) {
      const double value = tokens.attributes[n].value;
      double* const line = emissions + tokens.attributes[n].token * features->pitch;
      if (numbers[n] < 0 || value == 0) continue;
      sparse::each_feature(*features, numbers[n],
                           [=](int64_t at, int32_t label) { line[label] += value * weights[at]; });
    }
    return sparse::Chains(*features).best_path(weights, emissions, length, path);
  });
}
