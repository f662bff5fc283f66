// The loss and its gradient, and the online algorithms.
#include <cmath>
#include <numeric>

#include "sparse/chains.h"
#include "sparse/one_row.h"
#include "sparse/products.h"
#include "threads.h"

struct chaincrf::Matrices : std::vector<sparse::Matrix> {};

namespace chaincrf::sparse {
namespace {

// The emissions of a few sequences, padded to one length, and the queries on them.
class Block {
 public:
  Block(const Features& features, const Sequences& sequences)
      : features_(features),
        sequences_(sequences),
        one_row_(features),
        zeros_(features.labels, 0),
        by_transition_((features.labels + 2) * features.labels) {}

  // Compute the emissions. The first row must be the longest. `matrix` is filled on its first use.
  void score(const int64_t* rows, int64_t count, const double* weights, Matrix& matrix) {
    stop_if_cancelled(sequences_);
    rows_ = rows, count_ = count, length_ = length_of(sequences_, rows[0]);
    if (cells() > UINT32_MAX || features_.size > UINT32_MAX) throw std::bad_alloc();
    if (!matrix.is_filled()) matrix.fill(features_, sequences_, rows, count, length_);
    matrix_ = &matrix;
    emissions_.reserve(cells());
    std::fill_n(&emissions_[0], cells(), 0.0);
    matrix_->emit(weights, &emissions_[0]);
  }

  void scale(double factor) {
    double* const emissions = &emissions_[0];
    const int64_t count = cells();
    CHAINCRF_VECTORISE() for (int64_t cell = 0; cell < count; ++cell) emissions[cell] *= factor;
  }

  // Minus the log-likelihood. Adds `scale` times its gradient to `to`, as Matrix::gather does.
  double add_gradient(const double* transitions, double scale, const uint8_t* is_used, double* to) {
    by_emission_.reserve(cells());
    std::fill_n(&by_emission_[0], cells(), 0.0);
    double *const moves = &by_transition_[0], loss = kNaN;
    if (count_ == 1 && !has_unknown_label(0)) {
      loss = one_row_.likelihood(transitions, &emissions_[0], length_, labels_of(0),
                                 sequences_.weights[rows_[0]], &by_emission_[0], moves);
    }
    if (std::isnan(loss)) loss = loss_from_engine(transitions);
    matrix_->gather(&by_emission_[0], scale, is_used, to);
    const uint8_t* const has_weight = features_.is_used;
    const int64_t count = features_.labels * features_.labels;
    CHAINCRF_VECTORISE()
    for (int64_t cell = 0; cell < count; ++cell) to[cell] += has_weight[cell] * scale * moves[cell];
    return loss;
  }

  // Only for a block of one row.
  int64_t best_path(const double* transitions, int32_t* path) {
    return one_row_.best_path(transitions, &emissions_[0], length_, path);
  }

  const int32_t* labels_of(int64_t r) const {
    return sequences_.labels + sequences_.bounds[rows_[r]];
  }

  bool has_unknown_label(int64_t r) const {
    const int32_t* const end = labels_of(r) + length_of(sequences_, rows_[r]);
    return std::find(labels_of(r), end, -1) != end;
  }

  // Where a token's label is known, set the emissions of all other labels to -inf.
  void forbid_other_paths() {
    for (int64_t r = 0; r < count_; ++r) {
      for (int64_t t = 0, end = length_of(sequences_, rows_[r]); t < end; ++t) {
        const int32_t label = labels_of(r)[t];
        for (int64_t j = 0; label >= 0 && j < features_.labels; ++j) {
          if (j != label) emissions_[(r * length_ + t) * features_.pitch + j] = -kInf;
        }
      }
    }
  }

 private:
  int64_t cells() const { return count_ * length_ * features_.pitch; }
  Grid grid(double* values) const { return {values, length_ * features_.pitch, features_.pitch}; }

  // Minus the log-likelihood. Its gradient goes to `by_emission_` and `by_transition_`.
  double loss_from_engine(const double* transitions) {
    const int64_t labels = features_.labels;
    const Buffer<int64_t> tags(count_ * length_, 0);
    const Buffer<uint8_t> mask(count_ * length_, 0);
    bool is_partial = false;
    for (int64_t r = 0; r < count_; ++r) {
      std::copy_n(labels_of(r), length_of(sequences_, rows_[r]), &tags[r * length_]);
      std::fill_n(&mask[r * length_], length_of(sequences_, rows_[r]), 1);
      is_partial |= has_unknown_label(r);
    }
    // The model has no start or end scores.
    const Scores scores{grid(&emissions_[0]), {const_cast<double*>(transitions)}, &zeros_[0],
                        &zeros_[0]};
    const Chain chain{
        1, count_, length_, labels, scores, {&mask[0], length_, 1}, features_.constraints,
        {nullptr, 1}};
    double *const gradient = &by_emission_[0], *const moves = &by_transition_[0];
    if (!is_partial) return likelihood(chain, {&tags[0], length_, 1}, -1, gradient, moves);
    // The log-partition, less that of the paths that agree with the known labels.
    double loss = likelihood(chain, {}, 1, gradient, moves);
    forbid_other_paths();
    const Buffer<double> inside(cells(), 0), inside_moves((labels + 2) * labels);
    loss += likelihood(chain, {}, -1, &inside[0], &inside_moves[0]);
    for (int64_t cell = 0; cell < cells(); ++cell) gradient[cell] += inside[cell];
    for (int64_t cell = 0; cell < labels * labels; ++cell) moves[cell] += inside_moves[cell];
    return loss;
  }

  double likelihood(const Chain& chain, Grid tags, double scale, double* by_emission,
                    double* moves) {
    const Buffer<double> weights(count_), values(count_);
    for (int64_t r = 0; r < count_; ++r) weights[r] = sequences_.weights[rows_[r]];
    double total, *const ends = moves + features_.labels * features_.labels;
    const Scores gradient{grid(by_emission), {moves}, ends, ends + features_.labels};
    const LikelihoodArgs args{tags, 0, 0, &weights[0], scale, 0, &values[0], &total, gradient};
    if (chaincrf_likelihood(&chain, &args) == kFailed) throw std::bad_alloc();
    return total;
  }

  const Features& features_;
  const Sequences& sequences_;
  const Matrix* matrix_ = nullptr;
  OneRow one_row_;
  Buffer<double> zeros_, emissions_, by_emission_, by_transition_;
  const int64_t* rows_ = nullptr;
  int64_t count_ = 0, length_ = 0;
};

// The loss and its gradient. Rows go to threads in a fixed way, so the sums repeat bit for bit.
void loss(const Features& features, const LossArgs& args) {
  // A block's size: large enough for a call's fixed cost not to matter, and within the cache.
  constexpr int64_t kTokens = 768;
  const int64_t tasks = args.threads.count, size = features.size;
  std::vector<int64_t> firsts{0};
  while (firsts.back() < args.count) {
    const int64_t fitting = kTokens / length_of(args.sequences, args.rows[firsts.back()]);
    firsts.push_back(std::min(firsts.back() + (fitting ? (fitting | 7) + 1 : 1), args.count));
  }
  args.matrices->resize(firsts.size() - 1);
  std::vector<double> losses(tasks);
  parallel(args.threads, tasks, [&](int64_t task, int64_t end) {
    for (Block block(features, args.sequences); task < end; ++task) {
      double* const gradient = args.gradients + task * size;
      std::fill_n(gradient, size, 0.0);
      for (size_t n = task; n + 1 < firsts.size(); n += tasks) {
        const int64_t count = firsts[n + 1] - firsts[n];
        block.score(args.rows + firsts[n], count, args.weights, (*args.matrices)[n]);
        losses[task] += block.add_gradient(args.weights, 1, nullptr, gradient);
      }
    }
  });
  parallel(args.threads, tasks, [&](int64_t task, int64_t end) {
    for (double* const sum = args.gradients; task < end; ++task) {
      const int64_t first = size * task / tasks, stop = size * (task + 1) / tasks;
      for (const double* other = sum + size; other < sum + tasks * size; other += size) {
        CHAINCRF_VECTORISE()
        for (int64_t at = first; at < stop; ++at) sum[at] += other[at];
      }
      double squares = 0;
      CHAINCRF_VECTORISE(reduction(+ : squares))
      for (int64_t at = first; at < stop; ++at) {
        squares += args.weights[at] * args.weights[at];
        sum[at] = features.is_used[at] * (sum[at] + 2 * args.c2 * args.weights[at]);
      }
      losses[task] += args.c2 * squares;
    }
  });
  *args.loss = std::accumulate(losses.begin(), losses.end(), 0.0);
}

// The matrix of a pass's nth row. The rows come in a random order, so later ones are prefetched.
Matrix& matrix_of(const EpochArgs& args, Matrices& matrices, int64_t n) {
  if (n + 2 < args.count) {
    const int64_t next = args.rows[n + 1], later = args.rows[n + 2];
    __builtin_prefetch(&matrices[later]), __builtin_prefetch(&args.sequences.bounds[later]);
    __builtin_prefetch(&args.sequences.labels[args.sequences.bounds[next]]);
    matrices[next].prefetch();
  }
  return matrices[args.rows[n]];
}

// Stochastic gradient descent (Bottou 2010). The true weights are `decay` times the stored ones, so
// that a step touches only its own features.
void descend(const Features& features, const EpochArgs& args, Matrices& matrices) {
  Block block(features, args.sequences);
  const int64_t moves = features.labels * features.labels;
  const Buffer<double> scaled(moves);
  double *const weights = args.weights, *const transitions = &scaled[0], decay = 1;
  const auto apply_decay = [&] {
    for (int64_t at = 0; at < features.size; ++at) weights[at] *= decay;
    decay = 1;
  };
  for (int64_t n = 0; n < args.count; ++n) {
    const double rate = args.rate / (1 + args.rate * args.shrink * double(args.step + n));
    if ((decay *= std::max(1 - rate * args.shrink, 0.0)) < 1e-9) apply_decay();
    block.score(args.rows + n, 1, weights, matrix_of(args, matrices, n));
    block.scale(decay);
    CHAINCRF_VECTORISE()
    for (int64_t at = 0; at < moves; ++at) transitions[at] = decay * weights[at];
    *args.loss += block.add_gradient(transitions, -rate / decay, features.is_used, weights);
  }
  apply_decay();
}

// The feature counts of the right path minus those of a wrong one.
class Difference {
 public:
  explicit Difference(const Features& features) : features_(features), values_(features.size, 0) {}

  void add(const Sequences& sequences, int64_t row, const int32_t* path, const int32_t* other,
           double sign) {
    const Tokens tokens = tokens_of(sequences, row);
    for (int64_t t = 0; t < length_of(sequences, row); ++t) {
      if (t > 0) add(path[t - 1] * features_.labels + path[t], sign);
      for (int64_t n = tokens.firsts[t]; path[t] != other[t] && n < tokens.firsts[t + 1]; ++n) {
        const int64_t at = place_of(tokens.occurrences[n].attribute, path[t]);
        if (at >= 0) add(at, sign * tokens.values[n]);
      }
    }
  }

  // Returns the entries that are not 0, and resets them.
  const std::vector<std::pair<int64_t, double>>& take() {
    entries_.clear();
    for (const int64_t at : touched_) {
      if (values_[at] != 0) entries_.emplace_back(at, std::exchange(values_[at], 0));
    }
    touched_.clear();
    return entries_;
  }

 private:
  // The index of the weight for this attribute and label, or -1 if there is none.
  int64_t place_of(int64_t attribute, int32_t label) const {
    const int64_t start = features_.starts[attribute], stop = features_.starts[attribute + 1];
    if (stop - start == features_.pitch) return start + label;
    const int32_t* const labels = features_.label_of;
    const int64_t at = std::lower_bound(labels + start, labels + stop, label) - labels;
    return at < stop && labels[at] == label ? at : -1;
  }

  void add(int64_t at, double value) {
    if (features_.is_used[at]) values_[at] += value, touched_.push_back(at);
  }

  const Features& features_;
  Buffer<double> values_;
  std::vector<int64_t> touched_;
  std::vector<std::pair<int64_t, double>> entries_;
};

// The averaged perceptron (Collins 2002), passive-aggressive (Crammer et al. 2006) and AROW (Mejer
// and Crammer 2010) all move towards the right path when the best one is wrong.
int64_t learn_from_mistakes(const Features& features, const EpochArgs& args, Matrices& matrices) {
  Block block(features, args.sequences);
  Difference difference(features);
  Buffer<int32_t> best, right;
  for (int64_t n = 0; n < args.count; ++n) {
    const int64_t row = args.rows[n], length = length_of(args.sequences, row);
    best.reserve(length), right.reserve(length);
    block.score(&row, 1, args.weights, matrix_of(args, matrices, n));
    if (block.best_path(args.weights, &best[0])) return kNotFinite;
    std::copy_n(block.labels_of(0), length, &right[0]);
    // With unknown labels, the right path is the best that agrees with the known ones.
    if (block.has_unknown_label(0)) {
      block.forbid_other_paths();
      if (block.best_path(args.weights, &right[0])) return kNotFinite;
    }
    if (std::equal(&best[0], &best[length], &right[0])) continue;
    double errors = 0, margin = 0, norm = 0;
    for (int64_t t = 0; t < length; ++t) errors += best[t] != right[t];
    difference.add(args.sequences, row, &right[0], &best[0], 1);
    difference.add(args.sequences, row, &best[0], &right[0], -1);
    const auto& entries = difference.take();
    const bool is_arow = args.algorithm == kArow;
    for (const auto& [at, value] : entries) {
      margin += value * args.weights[at];
      norm += value * value * (is_arow ? args.extra[at] : 1);
    }
    // A sequence's weight multiplies its loss, so it scales the slack and the largest step.
    const double weight = args.sequences.weights[row], slack = args.slack / weight;
    double cost = errors / double(length), step = weight;
    if (args.algorithm != kPerceptron) {
      cost = (is_arow ? errors : args.is_sensitive ? std::sqrt(errors) : 1) - margin;
      step = std::min(args.max_step * weight, cost / (norm + slack));
    }
    *args.loss += weight * cost;
    for (const auto& [at, value] : entries) {
      args.weights[at] += step * value * (is_arow ? args.extra[at] : 1);
      if (is_arow) args.extra[at] = 1 / (1 / args.extra[at] + value * value / slack);
      else args.extra[at] += double(args.step + n + 1) * step * value;
    }
  }
  return 0;
}

// See PairsArgs. Each attribute has a linked list of its pairs, through `heads` and `next`.
int64_t count_pairs(const PairsArgs& args) {
  const Sequences& sequences = args.sequences;
  std::vector<int64_t> heads(args.attributes, -1), next;
  // The lists of frequent attributes are long, so a cache of recent pairs is tried first.
  int bits = 4;
  while (bits < 16 && int64_t{1} << bits < args.attributes) ++bits;
  std::vector<int64_t> recent(size_t{1} << bits, -1);
  for (const int64_t* row = args.rows; row < args.rows + args.count; ++row) {
    stop_if_cancelled(sequences);
    const Tokens tokens = tokens_of(sequences, *row);
    for (int64_t t = 0; t < length_of(sequences, *row); ++t) {
      const int32_t label = sequences.labels[sequences.bounds[*row] + t];
      for (int64_t n = tokens.firsts[t]; label >= 0 && n < tokens.firsts[t + 1]; ++n) {
        const Occurrence found = tokens.occurrences[n];
        const int64_t attribute = found.attribute, pair = attribute << 32 | label;
        int64_t &at = recent[uint64_t(pair) * 0x9E3779B97F4A7C15 >> (64 - bits)], last = -1;
        if (at < 0 || args.pairs[at] != pair) at = heads[attribute];
        while (at >= 0 && args.pairs[at] != pair) last = std::exchange(at, next[at]);
        if (at < 0) {
          at = (last < 0 ? heads[attribute] : next[last]) = int64_t(next.size());
          next.push_back(-1);
          args.pairs[at] = pair, args.sums[at] = 0;
        }
        const double value = found.is_in_vector ? std::abs(tokens.values[n]) : tokens.values[n];
        args.sums[at] += sequences.weights[*row] * value;
      }
    }
  }
  return int64_t(next.size());
}

}  // namespace
}  // namespace chaincrf::sparse

using namespace chaincrf;

int64_t chaincrf_pairs(const PairsArgs* args) {
  return sparse::guarded([&] { return sparse::count_pairs(*args); });
}

Matrices* chaincrf_matrices_new() { return new (std::nothrow) Matrices; }
void chaincrf_matrices_free(Matrices* matrices) { delete matrices; }

int64_t chaincrf_loss(const Features* features, const LossArgs* args) {
  return sparse::guarded([&] { return sparse::loss(*features, *args), 0; });
}

int64_t chaincrf_epoch(const Features* features, const EpochArgs* args, Matrices* matrices) {
  return sparse::guarded([&] {
    *args->loss = 0;
    const size_t rows = *std::max_element(args->rows, args->rows + args->count) + 1;
    if (rows > matrices->size()) matrices->resize(rows);
    if (args->algorithm != kSgd) return sparse::learn_from_mistakes(*features, *args, *matrices);
    return sparse::descend(*features, *args, *matrices), int64_t{0};
  });
}

int64_t chaincrf_best_paths(const Features* features, const Sequences* sequences,
                            const int64_t* rows, int64_t count, const double* weights,
                            int32_t* paths) {
  return sparse::guarded([&] {
    sparse::Block block(*features, *sequences);
    int64_t status = 0;
    for (const int64_t* row = rows; row < rows + count; ++row) {
      sparse::Matrix matrix;
      block.score(row, 1, weights, matrix);
      status |= block.best_path(weights, paths + sequences->bounds[*row]);
    }
    return status;
  });
}
