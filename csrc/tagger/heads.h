// Decodes a sentence's best words, POS tags and entities. The reference for this is
// src/chaincrf/tagger/predict/decoding.py, which also gives alternatives and entropy.
#pragma once

#include <cmath>
#include <cstring>

#include "tagger/layers.h"

namespace chaincrf::tagger {

struct Emissions {
  int64_t length, pitch;
  Buffer<float> values;

  float* operator[](int64_t t) const { return &values[t * pitch]; }
};

inline Emissions emit(const Head& head, const Features& features, const float* vectors,
                      int64_t length) {
  const bool has_products = head.network.depth || head.window.inner;
  const int64_t pitch = has_products ? outputs_of(head.network) : head.outputs;
  Emissions emissions{length, pitch, Buffer<float>(length * pitch)};
  float* const out = emissions[0];
  features.embed(head.window, out, pitch);
  if (!head.network.depth) return emissions;
  const Buffer<float> network(length * pitch);
  multiply(head.network, vectors, head.network.depth, length, &network[0], pitch);
  // The mean of the two experts.
  for (int64_t j = 0; j < length * pitch; j += X::kWidth) {
    X::store(out + j, (X::load(out + j) + X::load(&network[j])) / 2);
  }
  return emissions;
}

inline Chain chain_of(const Head& head, const Emissions& emissions, int64_t length) {
  Chain chain{0, 1, length, head.tags, head.scores, {}, nullptr, {nullptr, 1}};
  chain.scores.emissions = {emissions[0], 0, emissions.pitch};
  return chain;
}

// Whether a kernel's results are finite. Throws if it ran out of memory.
inline bool succeeded(int64_t status) {
  if (status == kFailed) throw std::bad_alloc();
  return !(status & kNotFinite);
}

inline bool best_path(const Chain& chain, int32_t* tags) {
  int64_t length;
  const DecodeArgs args{tags, &length};
  return succeeded(chaincrf_decode(&chain, &args));
}

// Viterbi for the four places of BMES, each of which has two predecessors. On a short sentence,
// setting up the engine's Viterbi would take longer than this does.
struct PlaceScores {
  double arriving[4], delta[4];  // of the best path to each place, before and after its emission

  CHAINCRF_INLINE void emit(const float* scores, int allowed) {
    constexpr double kPenalty[] = {-kInf, 0};
    CHAINCRF_UNROLL for (int j = 0; j < 4; ++j) {
      delta[j] = arriving[j] + (scores[j] + kPenalty[allowed >> j & 1]);
    }
  }

  // Goes on to the next unit. Returns the best predecessor of each place, in two bits.
  CHAINCRF_INLINE int32_t move(const float* moves) {
    constexpr int kBefore[4][2] = {
        {kEnd, kSingle}, {kBegin, kMiddle}, {kBegin, kMiddle}, {kEnd, kSingle}};
    int32_t choices = 0;
    CHAINCRF_UNROLL for (int j = 0; j < 4; ++j) {
      const auto [a, b] = kBefore[j];
      const double first = delta[a] + moves[4 * a + j], second = delta[b] + moves[4 * b + j];
      arriving[j] = first > second ? first : second;
      choices |= (a + (second > first)) << 2 * j;
    }
    return choices;
  }
};

struct Moves {
  const float *between, *start, *end;
};

// A dictionary's words in one sentence, as further paths for Viterbi. A word scores as the best way
// to cut its units, plus a bonus. The reference is src/chaincrf/tagger/predict/word_chain.py.
class ListedWords {
 public:
  ListedWords(const Dictionary& dictionary, const int32_t* table, int64_t columns,
              const uint32_t* units, int64_t length)
      : dictionary_(dictionary), newest_(length, -1), begins_(length) {
    const auto point = [=](int32_t t) { return table[(units[t] + 1) * columns - 1] - 1; };
    const auto splits_run = [=](int32_t at) {
      if (at == 0 || at == length) return false;
      const uint32_t a = point(at - 1), b = point(at);
      return ((a | 32) - 'a' < 26 && (b | 32) - 'a' < 26) || (a - '0' < 10 && b - '0' < 10);
    };
    matches_.reserve(length);
    const auto number_at = [&](int32_t t) { return dictionary.numbers[point(t)]; };
    walk(dictionary.trie, length, number_at, [&](int32_t first, int32_t last, int32_t kind) {
      has_banned |= kind < 0;
      if (kind <= 0 || splits_run(first) || splits_run(last + 1)) return;
      matches_.push_back({first, std::exchange(newest_[last], int32_t(matches_.size())),
                          (kind & kInLexicon) != 0});
    });
    // Each unit's list starts with its longest match.
    for (int32_t t = int32_t(length) - 1, earliest = int32_t(length); t >= 0; --t) {
      if (newest_[t] < 0) continue;
      Match& longest = matches_[newest_[t]];
      longest.has_full_bonus = longest.first < earliest && !longest.is_in_lexicon;
      earliest = std::min(earliest, longest.first);
    }
  }

  // Lets each word that ends at unit t compete with the paths in `best`. Returns the length of the
  // one that wins the place kEnd, or 0.
  CHAINCRF_INLINE int32_t compete(int32_t t, PlaceScores& best, const Emissions& emissions,
                                  const uint16_t* allowed, const Moves& moves) const {
    const auto move = [&](int a, int b) { return double{moves.between[4 * a + b]}; };
    int32_t winner = 0;
    begins_[t] = best.arriving[kBegin];
    for (int32_t n = newest_[t]; n >= 0; n = matches_[n].next) {
      const int32_t first = matches_[n].first, size = t - first + 1;
      const bool is_full = matches_[n].has_full_bonus;
      const double bonus = is_full ? dictionary_.per_word + dictionary_.per_unit * size
                                   : kSmallBonus * (size - 1);
      if (size == 1) {
        best.delta[kSingle] += bonus;
        continue;
      }
      // The most that the moves around the word gain if it starts, or ends, with a single unit.
      const double entering = first == 0 ? double{moves.start[kSingle]} - moves.start[kBegin]
                                         : std::max(move(kEnd, kSingle) - move(kEnd, kBegin),
                                                    move(kSingle, kSingle) - move(kSingle, kBegin));
      const double leaving = t + 1 == emissions.length
                                 ? double{moves.end[kSingle]} - moves.end[kEnd]
                                 : std::max(move(kSingle, kBegin) - move(kEnd, kBegin),
                                            move(kSingle, kSingle) - move(kEnd, kSingle));
      PlaceScores inner{{0, -kInf, -kInf, entering}, {}};
      double whole = 0;
      for (int32_t at = first, place = kBegin; at <= t; ++at) {
        const int32_t next = at + 1 == t ? kEnd : kMiddle;
        inner.emit(emissions[at], allowed[at]);
        whole += allowed[at] >> place & 1 ? emissions[at][place] : -kInf;
        if (at < t) inner.move(moves.between), whole += move(place, next), place = next;
      }
      const double cut = std::max(inner.delta[kEnd], inner.delta[kSingle] + leaving);
      const double cost = std::min(kMostCost, cut - whole);
      const double doubt = is_full ? kDoubt * cost / (cost + kDoubt) : 0;
      const double score = begins_[first] + cut + bonus - doubt;
      if (score > best.delta[kEnd]) best.delta[kEnd] = score, winner = size;
    }
    return winner;
  }

  bool has_banned = false;

 private:
  static constexpr double kSmallBonus = 0.2, kDoubt = 3, kMostCost = 25;  // as in word_chain.py
  static constexpr int32_t kInLexicon = 1 << 30;                          // as in dictionary.py

  struct Match {
    int32_t first, next;  // its first unit; another match with the same last unit, or -1
    bool is_in_lexicon, has_full_bonus = false;
  };

  const Dictionary& dictionary_;
  std::vector<Match> matches_;
  const Buffer<int32_t> newest_;  // for each unit, a match that ends there, or -1
  const Buffer<double> begins_;   // for each unit, the score of arriving at the place kBegin
};

// Writes each unit's place on the best path. `listed` may be null.
CHAINCRF_HOT bool best_places(const Head& head, const Emissions& emissions, const uint16_t* allowed,
                              const ListedWords* listed, int32_t* places) {
  const auto *moves = static_cast<const float*>(head.scores.transitions.data),
             *start = static_cast<const float*>(head.scores.start),
             *end = static_cast<const float*>(head.scores.end);
  PlaceScores best{{start[0], start[1], start[2], start[3]}, {}};
  float nan_check = 0;  // becomes NaN if any score is not finite
  for (int32_t t = 0; t < emissions.length; ++t) {
    const float* scores = emissions[t];
    nan_check += 0 * (scores[0] + scores[1] + scores[2] + scores[3]);
    best.emit(scores, allowed[t]);
    const int32_t size =
        listed ? listed->compete(t, best, emissions, allowed, {moves, start, end}) : 0;
    places[t] = size << 8 | best.move(moves);  // until the path is traced back
  }
  const double by_end = best.delta[kEnd] + end[kEnd];
  const double by_single = best.delta[kSingle] + end[kSingle];
  int32_t place = by_single > by_end ? kSingle : kEnd;
  for (int64_t t = emissions.length - 1; t >= 0; --t) {
    if (const int32_t size = places[t] >> 8; size && place == kEnd) {
      places[t] = kEnd, t -= size - 1, place = kBegin;
      std::fill_n(places + t + 1, size - 2, kMiddle);
    }
    places[t] = std::exchange(place, t ? places[t - 1] >> 2 * place & 3 : 0);
  }
  return std::isfinite(std::max(by_end, by_single) + nan_check);
}

// Writes one sentence's part of TagArgs::found.
class ResultWriter {
 public:
  explicit ResultWriter(int32_t* numbers) : numbers_(numbers) { numbers[0] = numbers[1] = 0; }

  void add_words(const int32_t* places, const uint16_t* allowed, int64_t length) {
    for (int32_t t = 0, start = 0; t < length; ++t) {
      if (places[t] < kEnd) continue;
      if (places[t] != kSingle || !(allowed[t] & kSpace)) add_word(start, t + 1);
      start = t + 1;
    }
  }

  void add_word(int32_t start, int32_t stop) {
    int32_t* const added = word(numbers_[0]++);
    added[0] = start, added[1] = stop, added[2] = 0;
  }

  // A word's score for a tag is the sum of its characters' scores for that tag at their places.
  void sum_by_word(const Emissions& emissions, const int32_t* places, int64_t tags) const {
    for (int64_t w = 0; w < numbers_[0]; ++w) {
      // In place: no later word reads this row, and no later tag this column.
      for (int64_t tag = 0; tag < tags; ++tag) {
        float sum = 0;
        for (int64_t t = word(w)[0]; t < word(w)[1]; ++t) sum += emissions[t][4 * tag + places[t]];
        emissions[w][tag] = sum;
      }
    }
  }

  bool tag_words(const Head& head, const Emissions& emissions) {
    const Buffer<int32_t> tags(numbers_[0]);
    if (!best_path(chain_of(head, emissions, numbers_[0]), tags.data())) return false;
    for (int64_t w = 0; w < numbers_[0]; ++w) word(w)[2] = tags[w];
    return true;
  }

  // Finds the outermost entities, and then those of each further layer inside the one before.
  bool find_entities(const Head& head, const Emissions& emissions, const uint16_t* allowed) {
    constexpr int kPlacesInside[] = {1 << kBegin | 1 << kSingle, 15, 1 << kEnd | 1 << kSingle,
                                     1 << kSingle};
    int64_t length = emissions.length;
    // For each position of a layer's chain: its unit, its best tag, and that of the layer before.
    const Buffer<int32_t> units(length), path(length), outer(length, 0);
    for (int32_t t = 0; t < length; ++t) {
      units[t] = t;
      keep_places(emissions[t], head.tags, allowed[t] >> 4);
    }
    for (int64_t column = head.tags;; column += head.tags) {
      const Chain chain = chain_of(head, emissions, length);
      if (!best_path(chain, path.data())) return false;
      if (!add_entities(chain, units.data(), path.data(), outer.data())) return false;
      if (column == head.outputs) return true;
      // The next chain takes the first rows and columns of the emissions. Between entities it can
      // only stay in O, so one unit stands for each such run.
      int64_t kept = 0;
      for (int64_t t = 0; t < length; ++t) {
        if (t && !path[t] && !path[t - 1]) continue;
        const int32_t unit = units[kept] = units[t];
        std::copy_n(emissions[unit] + column, head.tags, emissions[kept]);
        const int places = path[t] ? kPlacesInside[(path[t] - 1) % 4] : 0;
        keep_places(emissions[kept], head.tags, allowed[unit] >> 4 & places);
        outer[kept++] = path[t];
      }
      length = kept;
    }
  }

 private:
  // Forbids the tags whose place has no bit. Tag 0 is O, and the others are 1 + 4 * label + place.
  static void keep_places(float* scores, int64_t tags, int places) {
    for (int place = 0; (places & 15) != 15 && place < 4; ++place) {
      if (places >> place & 1) continue;
      for (int64_t tag = 1 + place; tag < tags; tag += 4) scores[tag] += float(-kInf);
    }
  }

  // Appends the entities of a chain's path, except those that the `outer` path has too.
  bool add_entities(const Chain& chain, const int32_t* units, const int32_t* path,
                    const int32_t* outer) {
    const Buffer<int64_t> tags(chain.length), bounds(3 * chain.length);
    int64_t count = 0;
    for (int64_t t = 0, start = 0; t < chain.length; ++t) {
      if ((tags[t] = path[t]) && (path[t] - 1) % 4 < kEnd) continue;
      if (path[t] && (path[start] != outer[start] || path[t] != outer[t]))
        bounds[3 * count] = 0, bounds[3 * count + 1] = start, bounds[3 * count++ + 2] = t + 1;
      start = t + 1;
    }
    if (!count) return true;
    // BIOES marks both ends, so the probability of a span's tags is that of the entity.
    const Buffer<float> log_probs(count);
    const SpansArgs args{{tags.data(), 0, 1}, count, bounds.data(), nullptr, nullptr,
                         log_probs.data()};
    if (!succeeded(chaincrf_spans(&chain, &args))) return false;
    int32_t* entity = word(numbers_[0]) + 4 * numbers_[1];
    for (int64_t n = 0; n < count; ++n, entity += 4) {
      const int64_t first = bounds[3 * n + 1], last = bounds[3 * n + 2] - 1;
      entity[0] = units[first], entity[1] = units[last] + 1;
      entity[2] = (path[first] - 1) / 4, entity[3] = bit_cast<int32_t>(log_probs[n]);
    }
    numbers_[1] += int32_t(count);
    return true;
  }

  int32_t* word(int64_t index) const { return numbers_ + 2 + 3 * index; }

  int32_t* const numbers_;
};

}  // namespace chaincrf::tagger
