// The C interface of the sparse linear model. src/chaincrf/crfsuite/ fills these structs.
//
// A token is a list of attributes, each with a value. A feature pairs an attribute with a label.
// Unless it says otherwise, a function returns 0, or kFailed if it runs out of memory.
#pragma once

#include "../api.h"

namespace chaincrf {

// A PyObject. Its layout is never read.
struct Object;

// The types and functions of CPython's stable ABI that we use, under their own names. They are
// passed in so that the library links to no Python, and one build serves every version.
struct Python {
  Object *PyDict_Type, *PyList_Type, *PyUnicode_Type, *PyBytes_Type;
  Object *PyFloat_Type, *PyLong_Type, *PyBool_Type;
  Object* (*PyObject_Type)(Object*);
  void (*Py_DecRef)(Object*);
  int (*PyDict_Next)(Object*, int64_t* position, Object** key, Object** value);
  int64_t (*PyList_Size)(Object*);
  Object* (*PyList_GetItem)(Object*, int64_t index);
  int64_t (*PyUnicode_GetLength)(Object*);
  uint32_t* (*PyUnicode_AsUCS4)(Object*, uint32_t* out, int64_t size, int copy_null);
  const char* (*PyUnicode_AsUTF8AndSize)(Object*, int64_t* size);
  int (*PyBytes_AsStringAndSize)(Object*, char** bytes, int64_t* size);
  Object* (*PyBytes_FromStringAndSize)(const char* bytes, int64_t size);
  double (*PyFloat_AsDouble)(Object*);
  double (*PyLong_AsDouble)(Object*);
  Object* (*PyCapsule_New)(void* pointer, const char* name, void (*destroy)(Object*));
  void* (*PyCapsule_GetPointer)(Object*, const char* name);
  Object* (*PyErr_Occurred)();
  void (*PyErr_Clear)();
  Object* (*PyErr_NoMemory)();
};

// How the objects of one exact type are read. native.py lists the types beyond those of `Python`.
struct PlainType {
  enum Kind : int64_t { kAny, kStr, kBytes, kInt, kFloat, kDict, kList, kSet };

  Object* type;
  Kind kind;        // of the object, or of what `convert` makes of it; kAny if that varies
  Object* convert;  // null, or a callable that is written in C and runs no Python code
};

// The functions that call a `convert`, as in `Python`.
struct Converting {
  int (*PyGC_Disable)();
  int (*PyGC_Enable)();
  Object* (*PyObject_CallFunctionObjArgs)(Object* callable, ...);
};

// A cache for one training. Either chaincrf_loss or chaincrf_epoch fills it, for their later calls.
struct Matrices;

// One occurrence of an attribute.
struct Occurrence {
  uint32_t attribute : 31;
  uint32_t is_in_vector : 1;  // whether it is an element of a list of numbers
};

// The tokens of one sequence: a view of a record, which holds these three arrays end to end.
struct Tokens {
  Tokens(char* record, int64_t length, int64_t count)
      : firsts(reinterpret_cast<int64_t*>(record)),
        values(reinterpret_cast<double*>(firsts + length + 1)),
        occurrences(reinterpret_cast<Occurrence*>(values + count)) {}

  static int64_t bytes(int64_t length, int64_t count) {
    return (length + 1) * sizeof(int64_t) + count * (sizeof(double) + sizeof(Occurrence));
  }

  int64_t* firsts;          // (length + 1,): each token's first occurrence, and then their count
  double* values;           // (count,)
  Occurrence* occurrences;  // (count,)
};

// The training data. A sequence is called a row.
struct Sequences {
  char* const* records;         // one a row, from chaincrf_read_tokens
  const int64_t* bounds;        // (rows + 1,): each row's first label
  const int32_t* labels;        // one a token; -1 for one that is unknown
  const double* weights;        // one a row
  const int64_t* is_cancelled;  // once another thread sets this, a call soon returns kFailed
};

// The layout of a vector of weights: the transitions (T, T), and then each attribute's features.
struct Features {
  int64_t labels, size;
  const int64_t* starts;    // (attributes + 1,): the index of each attribute's first weight
  const int32_t* label_of;  // each weight's label, in rising order within an attribute
  // T rounded up to a multiple of 4. An attribute with this many weights has one for each label.
  int64_t pitch;
  const uint8_t* is_used;      // false for a weight that is only padding, and stays 0
  const uint8_t* constraints;  // as in Chain
};

// The pairs of attribute and label that occur in the `rows`, and the frequency of each: the sum of
// its values, times their rows' weights. An element of a vector counts by its absolute value.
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
  int64_t step;  // how many sequences earlier passes have seen
  double* weights;
  double* extra;           // for averaging, the sum of each update times its step; AROW's variances
  double rate, shrink;     // SGD's learning rate is rate / (1 + rate shrink step)
  double max_step, slack;  // PA's and AROW's step is min(max_step, cost / (norm + slack))
  int64_t is_sensitive;    // whether PA's cost grows with the count of errors
  double* loss;
};

// The vectors of L-BFGS (Nocedal 1980), and with c1 > 0 of OWL-QN (Andrew and Gao 2007).
struct Search {
  int64_t size, memories;
  double c1;
  double *point, *gradient;          // where the line search is now
  double *origin, *origin_gradient;  // where it started
  double *steepest, *direction;      // the pseudo-gradient at the origin, and the search direction
  float* history;                    // (2 memories, size): the steps, and the gradient's changes
  double* sums;                      // the results of a call
  Threads threads;
};

}  // namespace chaincrf

// The functions of this group need the GIL. They run no Python code while they work, so no other
// thread can change their arguments. Those that return an object return null if they have raised.
//
// Call this first.
CHAINCRF_API int64_t chaincrf_set_up(const chaincrf::Python*, const chaincrf::Converting*,
                                     const chaincrf::PlainType* types, int64_t count);
// A capsule with an empty table of attribute names, which are numbered as they are added.
CHAINCRF_API chaincrf::Object* chaincrf_attributes_new(uint64_t seed);
// Add the names text[starts[n]:stops[n]], and write the number of each.
CHAINCRF_API int64_t chaincrf_attributes_add(chaincrf::Object* attributes, const char* text,
                                             const int64_t* starts, const int64_t* stops,
                                             int64_t count, int64_t* numbers);
// Bytes that hold the count of the names, their (count + 1) bounds, and the names end to end.
CHAINCRF_API chaincrf::Object* chaincrf_attributes_names(chaincrf::Object* attributes);
// The record of a list of tokens, as bytes. New names are added to `attributes`. The bytes are
// empty if the list is not plain (see items.py), or if a value must be finite and is not.
CHAINCRF_API chaincrf::Object* chaincrf_read_tokens(chaincrf::Object* attributes,
                                                    chaincrf::Object* list, int64_t length,
                                                    int64_t must_be_finite);
// Write the emissions (length, pitch) of a list of tokens, and their best path. Returns kNotPlain
// if the list is not plain, and kNotFinite if there is no best path.
CHAINCRF_API int64_t chaincrf_tag_tokens(chaincrf::Object* attributes, chaincrf::Object* list,
                                         int64_t length, const chaincrf::Features*,
                                         const double* weights, double* emissions, int32_t* path);
constexpr int64_t kNotPlain = -2;

// Write the hash that a model file has for each of the names text[starts[n]:stops[n]].
CHAINCRF_API int64_t chaincrf_name_hashes(const char* text, const int64_t* starts,
                                          const int64_t* stops, int64_t count, int64_t* hashes);

// Returns the count of the pairs.
CHAINCRF_API int64_t chaincrf_pairs(const chaincrf::PairsArgs*);
CHAINCRF_API chaincrf::Matrices* chaincrf_matrices_new();
CHAINCRF_API void chaincrf_matrices_free(chaincrf::Matrices*);
CHAINCRF_API int64_t chaincrf_loss(const chaincrf::Features*, const chaincrf::LossArgs*);
CHAINCRF_API int64_t chaincrf_epoch(const chaincrf::Features*, const chaincrf::EpochArgs*,
                                    chaincrf::Matrices*);
// Write the best path of each of the `rows` to `paths`, which is indexed as Sequences::labels is.
CHAINCRF_API int64_t chaincrf_best_paths(const chaincrf::Features*, const chaincrf::Sequences*,
                                         const int64_t* rows, int64_t count, const double* weights,
                                         int32_t* paths);

// Make the point the origin, and store the step to it in `slot`. The sums are |point|^2,
// |steepest|^2, and the products of each line of the history with the new change and with steepest.
CHAINCRF_API int64_t chaincrf_search_accept(const chaincrf::Search*, int64_t slot);
// direction = factors @ (history, steepest). The sum is direction . steepest.
CHAINCRF_API int64_t chaincrf_search_direction(const chaincrf::Search*, const double* factors);
// point = origin + step direction, within the origin's orthant if c1 > 0. The sums are the L1 norm
// of the point, and (point - origin) . steepest.
CHAINCRF_API int64_t chaincrf_search_move(const chaincrf::Search*, double step);
// The sum is gradient . direction.
CHAINCRF_API int64_t chaincrf_search_slope(const chaincrf::Search*);
