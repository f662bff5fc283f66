// The loss and its gradient, and the online algorithms.
#include <cmath>
#include <numeric>
#include <optional>

#include "sparse/chains.h"
#include "sparse/products.h"
#include "threads.h"

struct chaincrf::Matrices : std::vector<std::optional<sparse::Matrix>> {};

namespace chaincrf::sparse {
namespace {

// The emissions of a few sequences, padded to one length, and the queries on them.
class Block {
 public:
  Block(const Features& features, const Sequences& sequences)
      : features_(features),
        sequences_(sequences),
        chains_(features),
        by_transition_(2 * (features.labels + 2) * features.labels) {}

  // Compute the emissions. The first row must be the longest. `kept`, if given, caches the matrix.
  void score(const int64_t* rows, int64_t count, const double* weights,
             std::optional<Matrix>* kept = nullptr) {
    stop_if_cancelled(sequences_);
    rows_ = rows, count_ = count, length_ = length_of(sequences_, rows[0]);
    if (cells() > UINT32_MAX || features_.size > UINT32_MAX) throw std::bad_alloc();
    if (!kept) own_.fill(features_, sequences_, rows, count, length_);
    else if (!*kept) kept->emplace().fill(features_, sequences_, rows, count, length_);
    matrix_ = kept ? &**kept : &own_;
    emissions_.reserve(cells());
    std::fill_n(&emissions_[0], cells(), 0.0);
    matrix_->emit(weights, &emissions_[0]);
  }

  void scale(double factor) {
    for (int64_t cell = 0; cell < cells(); ++cell) emissions_[cell] *= factor;
  }

  // Minus the log-likelihood. Adds `scale` times its gradient to `to`.
  double add_gradient(const double* transitions, double scale, double* to) {
    const int64_t labels = features_.labels;
    const Buffer<int64_t> tags(count_ * length_, 0);
    const Buffer<uint8_t> mask(count_ * length_, 0);
    bool is_partial = false;
    for (int64_t r = 0; r < count_; ++r) {
      for (int64_t t = 0, end = length_of(sequences_, rows_[r]); t < end; ++t) {
        is_partial |= (tags[r * length_ + t] = labels_of(r)[t]) < 0;
        mask[r * length_ + t] = 1;
      }
    }
    Chain chain = chains_.of(transitions, &emissions_[0], count_, length_);
    chain.mask = {&mask[0], length_, 1};
    const Buffer<double> gradient(cells(), 0);
    double *const moves = &by_transition_[0], loss;
    if (!is_partial) {
      loss = likelihood(chain, {&tags[0], length_, 1}, -1, &gradient[0], moves);
    } else {  // the log-partition, less that of the paths that agree with the known labels
      loss = likelihood(chain, {}, 1, &gradient[0], moves);
      forbid_other_paths();
      const Buffer<double> inside(cells(), 0);
      double* const inside_moves = moves + (labels + 2) * labels;
      loss += likelihood(chain, {}, -1, &inside[0], inside_moves);
      for (int64_t cell = 0; cell < cells(); ++cell) gradient[cell] += inside[cell];
      for (int64_t cell = 0; cell < labels * labels; ++cell) moves[cell] += inside_moves[cell];
    }
    matrix_->gather(&gradient[0], scale, to);
    for (int64_t cell = 0; cell < labels * labels; ++cell) {
      to[cell] += features_.is_used[cell] * scale * moves[cell];
    }
    return loss;
  }

  // Only for a block of one row.
  int64_t best_path(const double* transitions, int32_t* path) const {
    return chains_.best_path(transitions, &emissions_[0], length_, path);
  }
  const int32_t* labels_of(int64_t r) const {
    return sequences_.labels + sequences_.bounds[rows_[r]];
  }

  void forbid_other_paths() {
    for (int64_t r = 0; r < count_; ++r) {
      double* const emissions = &emissions_[r * length_ * features_.pitch];
      const int64_t length = length_of(sequences_, rows_[r]);
      forbid_other_labels(labels_of(r), length, features_.pitch, emissions);
    }
  }

 private:
  int64_t cells() const { return count_ * length_ * features_.pitch; }

  double likelihood(const Chain& chain, Grid tags, double scale, double* by_emission,
                    double* moves) {
    const Buffer<double> weights(count_), values(count_);
    for (int64_t r = 0; r < count_; ++r) weights[r] = sequences_.weights[rows_[r]];
    double total, *const ends = moves + features_.labels * features_.labels;
    const Scores gradient{chains_.grid(by_emission, length_), {moves}, ends,
                          ends + features_.labels};
    const LikelihoodArgs args{tags, 0, 0, &weights[0], scale, 0, &values[0], &total, gradient};
    Chains::checked(chaincrf_likelihood(&chain, &args));
    return total;
  }

  const Features& features_;
  const Sequences& sequences_;
  Matrix own_;
  const Matrix* matrix_ = nullptr;
  const Chains chains_;
  Buffer<double> emissions_, by_transition_;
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
        block.score(args.rows + firsts[n], count, args.weights, &(*args.matrices)[n]);
        losses[task] += block.add_gradient(args.weights, 1, gradient);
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

// Stochastic gradient descent (Bottou 2010). The true weights are `decay` times the stored ones, so
// that a step touches only its own features.
void descend(const Features& features, const EpochArgs& args) {
  Block block(features, args.sequences);
  const Buffer<double> transitions(features.labels * features.labels);
  double decay = 1;
  const auto apply_decay = [&] {
    for (int64_t at = 0; at < features.size; ++at) args.weights[at] *= decay;
    decay = 1;
  };
  for (int64_t n = 0; n < args.count; ++n) {
    const double rate = args.rate / (1 + args.rate * args.shrink * double(args.step + n));
    if ((decay *= std::max(1 - rate * args.shrink, 0.0)) < 1e-9) apply_decay();
    block.score(args.rows + n, 1, args.weights);
    block.scale(decay);
    for (int64_t at = 0; at < features.labels * features.labels; ++at) {
      transitions[at] = decay * args.weights[at];
    }
    *args.loss += block.add_gradient(&transitions[0], -rate / decay, args.weights);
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
        const int64_t* const starts = features_.starts + tokens.occurrences[n].attribute;
        const int32_t *first = features_.label_of + starts[0],
                      *end = features_.label_of + starts[1];
        const int32_t* found = std::lower_bound(first, end, path[t]);
        if (found < end && *found == path[t])
          add(found - features_.label_of, sign * tokens.values[n]);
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
int64_t learn_from_mistakes(const Features& features, const EpochArgs& args) {
  Block block(features, args.sequences);
  Difference difference(features);
  for (int64_t n = 0; n < args.count; ++n) {
    const int64_t row = args.rows[n], length = length_of(args.sequences, row);
    const Buffer<int32_t> best(length), right(length);
    block.score(&row, 1, args.weights);
    if (block.best_path(args.weights, &best[0])) return kNotFinite;
    std::copy_n(block.labels_of(0), length, &right[0]);
    // With unknown labels, the right path is the best that agrees with the known ones.
    if (std::count(&right[0], &right[0] + length, -1)) {
      block.forbid_other_paths();
      if (block.best_path(args.weights, &right[0])) return kNotFinite;
    }
    double errors = 0, margin = 0, norm = 0;
    for (int64_t t = 0; t < length; ++t) errors += best[t] != right[t];
    if (!errors) continue;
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

int64_t chaincrf_epoch(const Features* features, const EpochArgs* args) {
  return sparse::guarded([&] {
    *args->loss = 0;
    if (args->algorithm != kSgd) return sparse::learn_from_mistakes(*features, *args);
    return sparse::descend(*features, *args), int64_t{0};
  });
}

int64_t chaincrf_best_paths(const Features* features, const Sequences* sequences,
                            const int64_t* rows, int64_t count, const double* weights,
                            int32_t* paths) {
  return sparse::guarded([&] {
    sparse::Block block(*features, *sequences);
    int64_t status = 0;
    for (const int64_t* row = rows; row < rows + count; ++row) {
      block.score(row, 1, weights);
      status |= block.best_path(weights, paths + sequences->bounds[*row]);
    }
    return status;
  });
}
