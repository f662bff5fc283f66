// The C interface of the sparse linear model. src/chaincrf/crfsuite/ fills these structs.
//
// A token is a list of attributes, each with a value. A feature pairs an attribute with a label.
#pragma once

#include "../api.h"

namespace chaincrf {

// What reading Python's lists and dicts takes, from its stable interface. With these passed in, the
// library links to no Python. The caller holds the GIL.
struct Python {
  int64_t type_offset;  // of the type's address, in an object
  const void *dict, *list, *str, *real, *integer, *boolean;
  int (*dict_next)(void* dict, int64_t* place, void** key, void** value);
  int64_t (*list_size)(void* list);
  void* (*list_item)(void* list, int64_t index);
  int64_t (*str_length)(void* str);
  uint32_t* (*as_code_points)(void* str, uint32_t* out, int64_t room, int add_zero);
  const char* (*as_utf8)(void* str, int64_t* size);
  double (*as_double)(void* number);
};

// The attributes' names, numbered in the order in which they were added.
class Attributes;

// What one call of chaincrf_loss works out for later ones on the same rows and features.
struct Matrices;

// Sequences end to end.
struct Sequences {
  int64_t count;
  const int64_t* bounds;  // (count + 1,): each sequence's first token
  const int64_t* firsts;  // (tokens + 1,): each token's first attribute
  const int32_t* attributes;
  const double* values;
  const int32_t* labels;  // one a token; -1 for one that is unknown
  const double* weights;  // one a sequence
};

// The layout of a vector of weights: the transitions (T, T), and then each attribute's features.
struct Features {
  int64_t labels, size;
  const int64_t* starts;    // (attributes + 1,)
  const int32_t* label_of;  // by weight, rising within an attribute
  // An attribute with this many weights, T rounded up to a multiple of 4, has one for each label.
  int64_t pitch;
  const uint8_t* is_used;      // by weight. The others only fill a place, and stay 0
  const uint8_t* constraints;  // as in Chain
};

// The pairs of attribute and label in some sequences, and the weighted sums of their values.
struct PairsArgs {
  Sequences sequences;
  const int64_t* rows;
  int64_t count, attributes;
  int64_t* pairs;  // attribute << 32 | label
  double* sums;
};

// Minus the log-likelihood of the `rows`, which come longest first, plus c2 |weights|^2.
struct LossArgs {
  Sequences sequences;
  const int64_t* rows;
  int64_t count;
  const double* weights;
  double c2;
  Matrices* matrices;
  double* gradients;  // one for each thread. Their sum is left in the first
  double* loss;
  Threads threads;
};

enum Algorithm : int64_t { kSgd, kPerceptron, kPassiveAggressive, kArow };

// One pass of an online algorithm over the `rows`, in order.
struct EpochArgs {
  Sequences sequences;
  const int64_t* rows;
  int64_t count, algorithm;
  int64_t step;  // how many sequences have been seen
  double* weights;
  double* extra;         // the sum of each update times its step; or for AROW the variances
  double rate, shrink;   // SGD's rate is rate / (1 + rate shrink step)
  double most, slack;    // PA's and AROW's step is min(most, cost / (norm + slack))
  int64_t is_sensitive;  // whether PA's cost grows with the count of errors
  double* loss;
};

// The vectors of L-BFGS (Nocedal 1980), and with c1 > 0 of OWL-QN (Andrew and Gao 2007).
struct Search {
  int64_t size, memories;
  double c1;
  double *point, *gradient;          // where the line search is now
  double *origin, *origin_gradient;  // where it started
  double *steepest, *direction;      // the pseudo-gradient at the origin, and the way to go
  float* history;                    // (2 memories, size): the steps, and the gradient's changes
  double* sums;                      // what a call has summed
  Threads threads;
};

}  // namespace chaincrf

CHAINCRF_API chaincrf::Attributes* chaincrf_attributes_new(uint64_t seed);
CHAINCRF_API void chaincrf_attributes_free(chaincrf::Attributes*);
// Add the names text[starts[n]:stops[n]]. Returns how many names there are then.
CHAINCRF_API int64_t chaincrf_attributes_add(chaincrf::Attributes*, const char* text,
                                             const int64_t* starts, const int64_t* stops,
                                             int64_t count);
// Returns the count. `out` gets the address of the names end to end, and of their (count + 1)
// bounds.
CHAINCRF_API int64_t chaincrf_attributes_text(const chaincrf::Attributes*, const void** out);

// The hash that a model file has for each of the names text[starts[n]:stops[n]].
CHAINCRF_API int64_t chaincrf_name_hashes(const char* text, const int64_t* starts,
                                          const int64_t* stops, int64_t count, int64_t* hashes);

// These two take a Python list of tokens, and return kUnread if it holds a type that they do not
// know. The first adds any new names. It returns how many attributes the tokens have, and writes
// them if there is room; `firsts` gets where each token's end, counted from `before`.
CHAINCRF_API int64_t chaincrf_read_tokens(const chaincrf::Python*, chaincrf::Attributes*,
                                          void* list, int64_t room, int64_t before, int64_t* firsts,
                                          int32_t* attributes, double* values);
// The emissions (length, pitch), and the best path.
CHAINCRF_API int64_t chaincrf_tag_tokens(const chaincrf::Python*, const chaincrf::Attributes*,
                                         void* list, int64_t length, const chaincrf::Features*,
                                         const double* weights, double* emissions, int32_t* path);
constexpr int64_t kUnread = -2;

// Returns the count of the pairs.
CHAINCRF_API int64_t chaincrf_pairs(const chaincrf::PairsArgs*);
CHAINCRF_API chaincrf::Matrices* chaincrf_matrices_new();
CHAINCRF_API void chaincrf_matrices_free(chaincrf::Matrices*);
CHAINCRF_API int64_t chaincrf_loss(const chaincrf::Features*, const chaincrf::LossArgs*);
CHAINCRF_API int64_t chaincrf_epoch(const chaincrf::Features*, const chaincrf::EpochArgs*);
// The best path of each of the `rows`, at its tokens' places in `paths`.
CHAINCRF_API int64_t chaincrf_best_paths(const chaincrf::Features*, const chaincrf::Sequences*,
                                         const int64_t* rows, int64_t count, const double* weights,
                                         int32_t* paths);

// Make the point the origin, and remember the step to it in `slot`. The sums are |point|^2,
// |steepest|^2, and the products of each line of the history with the new change and with steepest.
CHAINCRF_API int64_t chaincrf_search_accept(const chaincrf::Search*, int64_t slot);
// direction = factors @ (history, steepest). The sum is direction . steepest.
CHAINCRF_API int64_t chaincrf_search_turn(const chaincrf::Search*, const double* factors);
// point = origin + step direction, within the origin's orthant if c1 > 0. The sums are the L1 norm
// of the point, and (point - origin) . steepest.
CHAINCRF_API int64_t chaincrf_search_move(const chaincrf::Search*, double step);
// The sum is gradient . direction.
CHAINCRF_API int64_t chaincrf_search_slope(const chaincrf::Search*);
