// Window features, and the layers that turn them into vectors.
#pragma once

#include "simd/buffer.h"
#include "simd/product.h"
#include "tagger/api.h"

namespace chaincrf::tagger {

using X = Simd<float>;
using V = X::V;

inline int64_t outputs_of(const Dense& dense) { return dense.panels * dense.width; }

// out = in @ dense, for `rows` rows of each.
inline void multiply(const Dense& dense, const float* in, int64_t in_pitch, int64_t rows,
                     float* out, int64_t out_pitch, bool last_panel_first = false) {
  for (int64_t n = 0; n < dense.panels; ++n) {
    const int64_t p = last_panel_first ? dense.panels - 1 - n : n;
    const Operands<float> m{in,          in_pitch,
                            1,           dense.weights + p * dense.depth * dense.width,
                            dense.width, out + p * dense.width,
                            out_pitch,   dense.depth};
    // One row needs this many sums at once to keep the multipliers busy.
    constexpr int kWide = 8;
    if (rows == 1 && dense.width % (kWide * X::kWidth) == 0) {
      for (int64_t j = 0; j < dense.width; j += kWide * X::kWidth) {
        tile<SumProduct, float, X::kWidth, 1, kWide>(m, 0, j);
      }
    } else {
      product<SumProduct, float, X::kWidth>(rows, dense.width / X::kWidth, m);
    }
  }
}

// to += scale * row, for the columns from `j` on that fill vectors of W. Returns the next column.
template <int W>
CHAINCRF_INLINE int add_bytes(float* to, const int8_t* row, const float* scale, int j, int width) {
  using Y = Simd<float, W>;
  for (; j + W <= width; j += W) {
    // GCC makes one instruction of this loop, and dozens of __builtin_convertvector on bytes.
    Vec<int32_t, W> wide;
    CHAINCRF_UNROLL for (int i = 0; i < W; ++i) wide[i] = row[j + i];
    const auto values = __builtin_convertvector(wide, typename Y::V);
    Y::store(to + j, Y::load(to + j) + values * Y::load(scale + j));
  }
  return j;
}

// Looks each key_at(n) up in the gram's hash table. A key that is not there gets the number 0.
template <typename Keys>
CHAINCRF_INLINE void look_up(const Gram gram, int64_t count, Keys key_at, int32_t* numbers) {
  const auto slot_of = [=](int64_t key) {
    return uint64_t(key) * 0x9E3779B97F4A7C15 >> (64 - gram.bits);
  };
  // Loops of their own for the first probe, so that its cache misses overlap.
  for (int64_t n = 0; n < count; ++n) numbers[n] = gram.slots[slot_of(key_at(n))];
  for (int64_t n = 0; n < count; ++n) __builtin_prefetch(gram.keys + numbers[n]);
  for (int64_t n = 0; n < count; ++n) {
    const int64_t key = key_at(n);
    // One branch covers both a hit and a free slot, as the CPU cannot predict which it is.
    for (uint64_t slot = slot_of(key); (gram.keys[numbers[n]] ^ key) & -int64_t(numbers[n] != 0);) {
      slot = (slot + 1) & ((uint64_t{1} << gram.bits) - 1);
      numbers[n] = gram.slots[slot];
    }
  }
}

// Calls visit(first, last, kind) for each term, shortest first, and with the kind 0 for other runs.
// A walk down the trie starts at each unit, and all walks take each step together.
template <typename Numbers, typename Visit>
CHAINCRF_INLINE void walk(const Trie& trie, int64_t length, Numbers number_at, Visit visit) {
  const Buffer<int32_t> memory(4 * length);
  int32_t *const numbers = memory.data(), *const starts = numbers + length;
  int32_t *const parents = starts + length, *const nodes = parents + length;
  for (int32_t t = 0; t < length; ++t) numbers[t] = number_at(t), starts[t] = t, parents[t] = 0;
  for (int64_t depth = 0, active = length; active; ++depth) {
    const auto key_at = [=](int64_t n) {
      return int64_t{parents[n]} << 32 | numbers[starts[n] + depth];
    };
    look_up(trie.edges, active, key_at, nodes);
    for (int64_t n = 0; n < active; ++n) __builtin_prefetch(trie.kinds + nodes[n]);
    for (int64_t n = 0, walks = std::exchange(active, 0); n < walks; ++n) {
      const int32_t first = starts[n], last = first + int32_t(depth);
      visit(first, last, trie.kinds[nodes[n]]);
      starts[active] = first, parents[active] = nodes[n];
      active += nodes[n] != 0 && last + 1 < length;
    }
  }
}

constexpr int64_t kTermAttributes = 4;

// Computes the lexicon's attributes (kTermAttributes, length), which must start as zeros, as
// src/chaincrf/tagger/terms/lexicon.py does.
CHAINCRF_HOT void match_terms(const Tagger& model, const int32_t* table, const uint32_t* units,
                              int64_t length, int32_t* attributes) {
  int32_t *const start = attributes, *const stop = start + length, *const inside = stop + length;
  int32_t* const bits = inside + length;
  const int64_t columns = model.columns, column = model.lexicon->edges.column;
  const auto number_at = [=](int32_t t) { return table[units[t] * columns + column] - 1; };
  walk(*model.lexicon, length, number_at, [=](int32_t first, int32_t last, int32_t kind) {
    const int32_t size = std::min(last - first + 1, 4);
    const int32_t is_term = -int32_t(kind != 0), value = (size << 16 | kind) & is_term;
    start[first] = std::max(start[first], value), stop[last] = std::max(stop[last], value);
    bits[first] |= 1 << (size - 1) & is_term, bits[last] |= 16 << (size - 1) & is_term;
    for (int32_t t = first + 1; t < last; ++t) {
      inside[t] = std::max(inside[t], value), bits[t] |= 256 & is_term;
    }
  });
}

// The feature numbers of one sentence and its margins, for each gram and place.
// src/chaincrf/tagger/features/templates.py computes the same for torch.
class Features {
 public:
  Features(const Tagger& model, const int32_t* table, const uint32_t* units, int64_t length)
      : length_(length),
        margin_(model.margin),
        places_(length + 2 * margin_),
        numbers_((model.gram_count + 1) * places_) {
    int32_t* const values = &numbers_[model.gram_count * places_];
    const Buffer<int32_t> attributes(model.lexicon ? kTermAttributes * length : 0, 0);
    if (model.lexicon) match_terms(model, table, units, length, attributes.data());
    for (int64_t g = 0, column = -1; g < model.gram_count; ++g) {
      const Gram& gram = model.grams[g];
      if (gram.column != column) {
        column = gram.column;
        std::fill_n(values, places_, kOutside);
        const int64_t which = column - model.columns;
        for (int64_t t = 0; t < length; ++t) {
          values[margin_ + t] = which < 0 ? table[units[t] * model.columns + column] - 1
                                          : attributes[which * length + t] + kFirstValue;
        }
      }
      find(gram, values, &numbers_[g * places_]);
    }
  }

  // Writes the sentence's vectors (length, outputs) to `out`.
  void embed(const Embedding& embedding, float* out, int64_t pitch) const {
    const Dense& dense = embedding.dense;
    if (embedding.inner) {
      const Buffer<float> inputs(length_ * dense.depth, 0);
      for (int64_t n = 0; n < embedding.inner; ++n)
        add(embedding.lookups[n], &inputs[0], dense.depth);
      multiply(dense, &inputs[0], dense.depth, length_, out, pitch);
    } else {
      std::fill_n(out, length_ * pitch, 0.0f);
    }
    for (int64_t n = embedding.inner; n < embedding.count; ++n)
      add(embedding.lookups[n], out, pitch);
  }

 private:
  static constexpr int32_t kOutside = 1, kFirstValue = 2;

  CHAINCRF_HOT void find(const Gram gram, const int32_t* values, int32_t* numbers) const {
    const int64_t count = places_ - std::max(gram.second, gram.third);
    if (!gram.slots) return (void)std::copy_n(values, count, numbers);
    const auto key_at = [=](int64_t p) {
      int64_t key = values[p];
      if (gram.second) key = key << 20 | values[p + gram.second];
      return gram.third ? key << 20 | values[p + gram.third] : key;
    };
    look_up(gram, count, key_at, numbers);
  }

  CHAINCRF_HOT void add(const Lookup lookup, float* out, int64_t pitch) const {
    const int32_t* numbers = &numbers_[lookup.gram * places_ + margin_ + lookup.offset];
    const auto each_row = [&, length = length_](auto* rows, auto body) {
      const auto row_at = [&](int64_t t) {
        return rows + (numbers[t] & -int64_t(numbers[t] < lookup.size)) * lookup.stride;
      };
      for (int64_t t = 0; t < length; ++t) __builtin_prefetch(row_at(t));
      for (int64_t t = 0; t < length; ++t) body(out + t * pitch + lookup.column, row_at(t));
    };
    if (const float* const scale = lookup.scale) {
      const auto* const bytes = static_cast<const int8_t*>(lookup.rows);
      const int width = int(lookup.width);
      if (width == 4) {
        return each_row(bytes, [=](float* to, auto* row) { add_bytes<4>(to, row, scale, 0, 4); });
      }
      return each_row(bytes, [=](float* to, const int8_t* row) {
        int j = add_bytes<X::kWidth>(to, row, scale, 0, width);
        for (j = add_bytes<4>(to, row, scale, j, width); j < width; ++j) to[j] += row[j] * scale[j];
      });
    }
    const auto* const floats = static_cast<const float*>(lookup.rows);
    using Four = Simd<float, 4>;
    if (lookup.width == 4) {
      return each_row(floats, [](float* to, const float* row) {
        Four::store(to, Four::load(to) + Four::load(row));
      });
    }
    const int whole = int(lookup.width / X::kWidth * X::kWidth), rest = int(lookup.width) - whole;
    each_row(floats, [=](float* to, const float* row) {
      for (int j = 0; j < whole; j += X::kWidth)
        X::store(to + j, X::load(to + j) + X::load(row + j));
      if (!rest) return;
      const V sum = X::load_first(to + whole, rest, 0) + X::load_first(row + whole, rest, 0);
      X::store_first(to + whole, sum, rest);
    });
  }

  const int64_t length_, margin_, places_;
  Buffer<int32_t> numbers_;
};

}  // namespace chaincrf::tagger
