// The C interface of the tagger's built-in models. The structs are filled in
// src/chaincrf/tagger/predict/native_weights.py. The caller owns all that they point to, and the
// library keeps nothing between calls.
#pragma once

#include "../api.h"

namespace chaincrf {

// An n-gram feature: one attribute of up to three units, and the hash table that numbers it.
struct Gram {
  int64_t column;         // the attribute's column in the table of units
  int64_t second, third;  // how far these units lie from the first; 0 if there is none
  int64_t bits;           // the table has 2^bits slots
  const int32_t* slots;   // a feature's number, or 0 if free. Null: the value is the number
  const int64_t* keys;    // each number's key
};

// A list of terms, as the trie of src/chaincrf/tagger/terms/matcher.py.
struct Trie {
  Gram edges;            // from a node and a unit's number to the next node
  const int32_t* kinds;  // for each node, the kind of the term that ends there, or 0
};

// A user's words: see src/chaincrf/tagger/terms/dictionary.py. A banned word's kind is negative.
struct Dictionary {
  Trie trie;
  const int32_t* numbers;     // each code point's number in the trie
  double per_word, per_unit;  // a listed word's bonus, and what each of its units adds
};

// An embedding table for one gram. Numbers from `size` on are unknown, and take row 0.
struct Lookup {
  int64_t gram, offset, size;
  const void* rows;    // floats, or with `scale` signed bytes
  const float* scale;  // null, or each column's factor
  int64_t stride, width;
  int64_t column;  // the output column from which its vectors are added
};

// A matrix (depth, panels * width), stored panel by panel. The width is a multiple of 16.
struct Dense {
  const float* weights;
  int64_t depth, panels, width;
};

// dense(the sum of the first `inner` lookups) + the sum of the others.
struct Embedding {
  const Lookup* lookups;
  int64_t inner, count;
  Dense dense;
};

// x += relu(dense(norm(x) at -gap, 0 and +gap) + bias)
struct Convolution {
  int64_t gap;
  const float *gain, *shift, *bias;
  Dense dense;
};

// The emissions are the mean of two scores: one from the window features, and one from the
// network's vectors. A model with no network has only the first. For nested entities, the outputs
// are the emissions of one layer after another.
struct Head {
  Embedding window;
  Dense network;
  int64_t outputs, tags;
  Scores scores;  // with no emissions, and -inf for what is forbidden
};

struct Tagger {
  int64_t by_character;
  int64_t columns;  // of the table of units
  const Gram* grams;
  int64_t gram_count, margin;  // no lookup reaches further than the margin
  const Trie* lexicon;         // or null. Its attributes follow the last column
  Embedding entry;             // the LSTM's gates, or the first convolution's input
  int64_t width;               // of the encoder's vectors; 0 with no network
  const Dense* recurrent;      // one for each direction, or null
  const Dense* paired;         // or null: the same, with two bfloat16 weights in each float
  const Convolution* layers;
  int64_t layer_count;
  const Head *cws, *pos, *ner;  // null for a head that is not wanted
};

// Sentences laid end to end. Each of `units` is a row of `table`, which holds the unit's allowed
// tags, then its attributes' values and last the code point of its normal form, each plus 1. A row
// that holds a 0 is not yet filled in.
struct TagArgs {
  const int32_t* table;
  const uint32_t* units;
  const uint16_t* limits;  // each unit's allowed tags, or null for those of the table
  const int64_t* bounds;   // (rows + 1,)
  int64_t rows;
  const Dictionary* dictionary;  // or null
  int64_t top_k, entropy;        // how many alternatives, and whether the entropy, are wanted
  // The results, with `room` numbers for each unit of a sentence and for kSpareUnits more. Each
  // head writes its best result; any entropy; and any alternatives, as their count and each one's
  // log-probability and result. A result is a count of numbers, and then each word's start and
  // stop, each POS tag, or each entity's start, stop, label and log-probability. Entropies and
  // log-probabilities are floats.
  int32_t* found;
  int64_t room;
  float* emissions;  // if not null, all heads' emissions are written here instead
  Threads threads;
};

constexpr int64_t kSpareUnits = 2;

// A unit's place in a word or an entity. Its allowed tags (`limits`) are a bit for each place that
// it may take in a word, the same four for an entity, and these flags: see allowed_tags.py.
enum Place { kBegin, kMiddle, kEnd, kSingle };
enum UnitFlags { kSpace = 1 << 8, kUnusual = 1 << 9, kListed = 1 << 10 };

// More values of Status: a unit's row is not filled in; a sentence is left to the reference
// decoder, since it holds a banned word or its scores are not finite.
enum TaggerStatus : int64_t { kUnknownUnit = 4, kNotDecoded = 8 };

}  // namespace chaincrf

CHAINCRF_API int64_t chaincrf_tag(const chaincrf::Tagger*, const chaincrf::TagArgs*);

// Segments one sentence. Writes its code points to `out`, which has room for twice as many, with a
// line feed between words. Returns how many it wrote, or 0 if the sentence needs chaincrf_tag.
CHAINCRF_API int chaincrf_segment(const chaincrf::Tagger*, const chaincrf::Dictionary*,
                                  const int32_t* table, const uint32_t* points, int count,
                                  uint32_t* out);

// Finds the terms among these units' numbers, shortest first. Writes the start, stop and kind of
// the first `room` to `out`, and returns how many there are, or -1 if it ran out of memory.
CHAINCRF_API int chaincrf_match(const chaincrf::Trie*, const int32_t* numbers, int count,
                                int32_t* out, int room);
