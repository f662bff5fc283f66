// Each head's emissions, and the segmenter's Viterbi with a dictionary's words.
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

// Viterbi for the four places of BMES, each of which has two predecessors. On a short sentence,
// setting up the engine's Viterbi would take longer than this does.
struct PlaceScores {
  double arriving[4], delta[4];  // of the best path to each place, before and after its emission

  CHAINCRF_INLINE void emit(const float* scores, int allowed) {
    constexpr double kAdded[] = {-kInf, 0};
    CHAINCRF_UNROLL for (int j = 0; j < 4; ++j) {
      delta[j] = arriving[j] + (scores[j] + kAdded[allowed >> j & 1]);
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
  explicit Moves(const Head& head)
      : between(static_cast<const float*>(head.scores.transitions.data)),
        start(static_cast<const float*>(head.scores.start)),
        end(static_cast<const float*>(head.scores.end)) {}

  const float *between, *start, *end;
};

// What a forbidden tag costs where a listed word may make up for it, as in word_chain.py.
constexpr float kPenalty = 1000;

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
      longest = last + 1 - first;
    });
    // Each unit's list starts with its longest match.
    for (int32_t t = int32_t(length) - 1, earliest = int32_t(length); t >= 0; --t) {
      if (newest_[t] < 0) continue;
      Match& match = matches_[newest_[t]];
      match.has_full_bonus = match.first < earliest && !match.is_in_lexicon;
      earliest = std::min(earliest, match.first);
    }
  }

  // Lets each word that ends at unit t compete with the paths in `best`. Returns the length of the
  // one that wins the place kEnd, or 0.
  CHAINCRF_INLINE int32_t compete(int32_t t, PlaceScores& best, const Emissions& emissions,
                                  const uint16_t* allowed, const Moves& moves) const {
    int32_t winner = 0;
    begins_[t] = best.arriving[kBegin];
    each_ending(t, emissions, allowed, moves, [&](int32_t size, double cut, double, double bonus) {
      if (size == 1) {
        best.delta[kSingle] += bonus;
        return;
      }
      const double score = begins_[t + 1 - size] + cut + bonus;
      if (score > best.delta[kEnd]) best.delta[kEnd] = score, winner = size;
    });
    return winner;
  }

  // Calls visit(size, cut, whole, bonus) for each word that ends at unit t. `cut` is the best score
  // of its units, and `whole` their score as one word.
  template <class Visit>
  CHAINCRF_INLINE void each_ending(int32_t t, const Emissions& emissions, const uint16_t* allowed,
                                   const Moves& moves, Visit visit) const {
    const auto move = [&](int a, int b) { return double{moves.between[4 * a + b]}; };
    for (int32_t n = newest_[t]; n >= 0; n = matches_[n].next) {
      const int32_t first = matches_[n].first, size = t - first + 1;
      const bool is_full = matches_[n].has_full_bonus;
      const double bonus = is_full ? dictionary_.per_word + dictionary_.per_unit * size
                                   : kSmallBonus * (size - 1);
      if (size == 1) {
        visit(size, 0, 0, bonus);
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
        whole += emissions[at][place] - (allowed[at] >> place & 1 ? 0.0 : kPenalty);
        if (at < t) inner.move(moves.between), whole += move(place, next), place = next;
      }
      const double cut = std::max(inner.delta[kEnd], inner.delta[kSingle] + leaving);
      if (cut == -kInf) continue;
      const double cost = std::clamp(cut - whole, 0.0, kMostCost);
      visit(size, cut, whole, bonus - (is_full ? kDoubt * cost / (cost + kDoubt) : 0));
    }
  }

  int32_t longest = 0;  // of the words that were found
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

// Writes each unit's place on the best path. `listed` may be null. Returns false if it has a banned
// word, or a score is not finite.
CHAINCRF_HOT bool best_places(const Head& head, const Emissions& emissions, const uint16_t* allowed,
                              const ListedWords* listed, int32_t* places) {
  const Moves moves(head);
  const float *start = moves.start, *end = moves.end;
  if (listed && listed->has_banned) return false;
  PlaceScores best{{start[0], start[1], start[2], start[3]}, {}};
  float nan_check = 0;  // becomes NaN if any score is not finite
  for (int32_t t = 0; t < emissions.length; ++t) {
    const float* scores = emissions[t];
    nan_check += 0 * (scores[0] + scores[1] + scores[2] + scores[3]);
    best.emit(scores, allowed[t]);
    const int32_t size = listed ? listed->compete(t, best, emissions, allowed, moves) : 0;
    places[t] = size << 8 | best.move(moves.between);  // until the path is traced back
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

// The scores that `best_places` maximises, as a linear chain. Each tag also counts its word's units
// so far, up to the longest match: tag 2n has n units before it, and tag 2n + 1 ends the word too.
class WordChain {
 public:
  WordChain(const Head& head, const Emissions& emissions, const uint16_t* allowed,
            const ListedWords* listed)
      : longest_(listed ? listed->longest : 0),
        tags_(2 + 2 * std::max(longest_, 1)),
        length_(emissions.length),
        scores_((length_ + tags_ + 2) * tags_, float(-kInf)) {
    const Moves moves(head);
    for (int32_t i = 0; i < tags_; ++i) {
      const int32_t place = place_of(i), next = i % 2 ? 0 : std::min(i + 2, tags_ - 2);
      for (int32_t j : {next, next + 1}) {
        row(length_ + i)[j] = moves.between[4 * place + place_of(j)];
      }
      if (i < 2) row(length_ + tags_)[i] = moves.start[place];
      row(length_ + tags_ + 1)[i] = moves.end[place];
    }
    for (int32_t t = 0; t < length_; ++t) {
      for (int32_t j = 0; j < tags_; ++j) {
        if (allowed[t] >> place_of(j) & 1) row(t)[j] = emissions[t][place_of(j)];
        else if (longest_) row(t)[j] = emissions[t][place_of(j)] - kPenalty;
      }
      const auto add = [&](int32_t size, double cut, double whole, double bonus) {
        row(t)[2 * size - 1] += float(cut - whole + bonus);
      };
      if (longest_) listed->each_ending(t, emissions, allowed, moves, add);
    }
  }

  static int32_t place_of(int32_t tag) {
    if (tag < 2) return tag ? kSingle : kBegin;
    return tag % 2 ? kEnd : kMiddle;
  }

  Chain chain() const {
    const Scores scores{{row(0), 0, tags_}, {row(length_), 0, 0}, row(length_ + tags_),
                        row(length_ + tags_ + 1)};
    return {0, 1, length_, tags_, scores, {}, nullptr, {nullptr, 1}};
  }

 private:
  // The rows of the emissions, then those of the transitions, then the start and the end.
  float* row(int64_t index) const { return &scores_[index * tags_]; }

  const int32_t longest_, tags_;
  const int64_t length_;
  const Buffer<float> scores_;
};

}  // namespace chaincrf::tagger
