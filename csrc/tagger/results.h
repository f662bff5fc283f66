// Decodes one sentence's heads, and writes its part of TagArgs::found. The reference for this is
// src/chaincrf/tagger/predict/decoding.py.
#pragma once

#include <numeric>

#include "tagger/heads.h"

namespace chaincrf::tagger {

// Thrown for a sentence that is left to the reference decoder.
struct NotDecoded {};

inline void check(int64_t status) {
  if (status == kFailed) throw std::bad_alloc();
  if (status & kNotFinite) throw NotDecoded();
}

inline Chain chain_of(const Head& head, const Emissions& emissions, int64_t length) {
  Chain chain{0, 1, length, head.tags, head.scores, {}, nullptr, {nullptr, 1}};
  chain.scores.emissions = {emissions[0], 0, emissions.pitch};
  return chain;
}

inline void best_path(const Chain& chain, int32_t* tags) {
  int64_t length;
  const DecodeArgs args{tags, &length};
  check(chaincrf_decode(&chain, &args));
}

inline double log_partition(const Chain& chain) {
  double value;
  float total;
  const LikelihoodArgs args{{}, 0, 0, nullptr, 1, 0, &value, &total};
  check(chaincrf_likelihood(&chain, &args));
  return value;
}

inline double entropy_of(const Chain& chain) {
  double value;
  const ExpectationArgs args{chain.scores, &value};
  check(chaincrf_expectation(&chain, &args));
  return std::max(value, 0.0);
}

// Forbids the tags whose place has no bit. Tag 0 is O, and the others are 1 + 4 * label + place.
inline void keep_places(float* scores, int64_t tags, int places) {
  for (int place = 0; (places & 15) != 15 && place < 4; ++place) {
    if (places >> place & 1) continue;
    for (int64_t tag = 1 + place; tag < tags; tag += 4) scores[tag] += float(-kInf);
  }
}

class ResultWriter {
 public:
  ResultWriter(const TagArgs& args, int32_t* out, const uint16_t* allowed, int64_t length)
      : args_(args), out_(out), allowed_(allowed), length_(length) {}

  // Also writes each unit's place on the best path. `listed` may be null.
  void put_words(const Head& head, const Emissions& emissions, const ListedWords* listed,
                 int32_t* places) {
    if (!best_places(head, emissions, allowed_, listed, places)) throw NotDecoded();
    const auto put = [&](const int32_t* path) {
      each_word(path, [&](int32_t start, int32_t stop) { *out_++ = start, *out_++ = stop; });
    };
    put_result([&] { put(places); });
    if (!args_.top_k && !args_.entropy) return;
    put_more(WordChain(head, emissions, allowed_, listed).chain(), 0, [&](int32_t* path) {
      std::transform(path, path + length_, path, WordChain::place_of);
      put(path);
    });
  }

  // `places` gives the words of a character model, and is null for a word model.
  void put_pos(const Head& head, const Emissions& emissions, const int32_t* places) {
    const int64_t words = places ? sum_by_word(emissions, places, head.tags) : length_;
    const Chain chain = chain_of(head, emissions, words);
    const Buffer<int32_t> best(words);
    best_path(chain, best.data());
    const auto put = [&](const int32_t* path) { out_ = std::copy_n(path, words, out_); };
    put_result([&] { put(best.data()); });
    put_more(chain, 0, put);
  }

  void put_entities(const Head& head, const Emissions& emissions) {
    int flags = 0;
    for (int64_t t = 0; t < length_; ++t) {
      keep_places(emissions[t], head.tags, allowed_[t] >> 4);
      flags |= allowed_[t];
    }
    const Chain chain = chain_of(head, emissions, length_);
    const Buffer<int32_t> best(length_);
    best_path(chain, best.data());
    for (int64_t t = 0; flags & kListed && t < length_; ++t) {
      for (int64_t tag = 0; allowed_[t] & kListed && tag < head.tags; ++tag) {
        if (tag != best[t]) emissions[t][tag] = float(-kInf);
      }
    }
    double inner = 0;
    put_result([&] { put_layers(head, emissions, best.data(), args_.entropy ? &inner : nullptr); });
    put_more(chain, inner, [&](int32_t* path) { put_layers(head, emissions, path, nullptr); });
  }

 private:
  // Writes the numbers that put() writes, after their count.
  template <class Put>
  void put_result(Put put) {
    int32_t* const size = out_++;
    put();
    *size = int32_t(out_ - size - 1);
  }

  // Writes any entropy and alternatives. put(path) writes the numbers of one path.
  template <class Put>
  void put_more(const Chain& chain, double inner_entropy, Put put) {
    if (args_.entropy) put_float(entropy_of(chain) + inner_entropy);
    if (!args_.top_k) return;
    const Buffer<int64_t> paths(args_.top_k * chain.length);
    const Buffer<int32_t> path(chain.length);
    const Buffer<float> scores(args_.top_k);
    const TopKArgs ranked{args_.top_k, paths.data(), scores.data()};
    check(chaincrf_top_k(&chain, &ranked));
    const double total = log_partition(chain);
    int32_t& count = *out_++;
    for (count = 0; count < args_.top_k; ++count) {
      if (scores[count] - total <= -kPenalty / 2) break;  // It is one that is forbidden.
      put_float(std::min(scores[count] - total, 0.0));
      std::copy_n(paths.data() + count * chain.length, chain.length, path.data());
      put_result([&] { put(path.data()); });
    }
  }

  void put_float(double value) { *out_++ = bit_cast<int32_t>(float(value)); }

  // visit(start, stop) for each word. White space between words is none.
  template <class Visit>
  void each_word(const int32_t* places, Visit visit) const {
    for (int32_t t = 0, start = 0; t < length_; ++t) {
      if (places[t] < kEnd) continue;
      if (places[t] != kSingle || !(allowed_[t] & kSpace)) visit(start, t + 1);
      start = t + 1;
    }
  }

  // A word's score for a tag is the sum of its characters' scores for that tag at their places.
  // Writes the sums over the first rows, and returns the number of words.
  int64_t sum_by_word(const Emissions& emissions, const int32_t* places, int64_t tags) const {
    int64_t words = 0;
    each_word(places, [&](int32_t start, int32_t stop) {
      // In place: no later word reads this row, and no later tag this column.
      for (int64_t tag = 0; tag < tags; ++tag) {
        float sum = 0;
        for (int64_t t = start; t < stop; ++t) sum += emissions[t][4 * tag + places[t]];
        emissions[words][tag] = sum;
      }
      ++words;
    });
    return words;
  }

  // Writes the entities of a path, and then the best of each further layer inside the one before.
  // Adds the further layers' entropy, unless that pointer is null.
  void put_layers(const Head& head, const Emissions& emissions, const int32_t* outermost,
                  double* entropy) {
    constexpr int kPlacesInside[] = {1 << kBegin | 1 << kSingle, 15, 1 << kEnd | 1 << kSingle,
                                     1 << kSingle};
    int64_t length = length_;
    // For each position of a layer's chain: its unit, its best tag, and that of the layer before.
    const Buffer<int32_t> units(length), path(length), outer(length, 0);
    std::iota(units.data(), units.data() + length, 0);
    std::copy_n(outermost, length, path.data());
    put_layer(chain_of(head, emissions, length), units.data(), path.data(), outer.data());
    for (int64_t column = head.tags; column < head.outputs; column += head.tags) {
      // Between entities the chain can only stay in O, so one unit stands for each such run.
      const Emissions inner{length, head.tags, Buffer<float>(length * head.tags)};
      int64_t kept = 0;
      for (int64_t t = 0; t < length; ++t) {
        if (t && !path[t] && !path[t - 1]) continue;
        const int32_t unit = units[kept] = units[t];
        std::copy_n(emissions[unit] + column, head.tags, inner[kept]);
        const int places = path[t] ? kPlacesInside[(path[t] - 1) % 4] : 0;
        keep_places(inner[kept], head.tags, allowed_[unit] >> 4 & places);
        outer[kept++] = path[t];
      }
      const Chain chain = chain_of(head, inner, length = kept);
      best_path(chain, path.data());
      put_layer(chain, units.data(), path.data(), outer.data());
      if (entropy) *entropy += entropy_of(chain);
    }
  }

  // Writes the entities of a chain's path, except those that the `outer` path has too.
  void put_layer(const Chain& chain, const int32_t* units, const int32_t* path,
                 const int32_t* outer) {
    const Buffer<int64_t> tags(chain.length), bounds(3 * chain.length);
    int64_t count = 0;
    for (int64_t t = 0, start = 0; t < chain.length; ++t) {
      if ((tags[t] = path[t]) && (path[t] - 1) % 4 < kEnd) continue;
      if (path[t] && (path[start] != outer[start] || path[t] != outer[t]))
        bounds[3 * count] = 0, bounds[3 * count + 1] = start, bounds[3 * count++ + 2] = t + 1;
      start = t + 1;
    }
    if (!count) return;
    // BIOES marks both ends, so the probability of a span's tags is that of the entity.
    const Buffer<float> log_probs(count);
    const SpansArgs args{{tags.data(), 0, 1}, count, bounds.data(), nullptr, nullptr,
                         log_probs.data()};
    check(chaincrf_spans(&chain, &args));
    for (int64_t n = 0; n < count; ++n) {
      const int64_t first = bounds[3 * n + 1], last = bounds[3 * n + 2] - 1;
      *out_++ = units[first], *out_++ = units[last] + 1, *out_++ = (path[first] - 1) / 4;
      put_float(log_probs[n]);
    }
  }

  const TagArgs& args_;
  int32_t* out_;
  const uint16_t* const allowed_;
  const int64_t length_;
};

}  // namespace chaincrf::tagger
