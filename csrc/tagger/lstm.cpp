// The tagger's bidirectional LSTM, without gradient.
#include <numeric>

#include "api.h"
#include "simd/buffer.h"
#include "simd/product.h"
#include "threads.h"

namespace chaincrf::lstm {
namespace {

using X = Simd<float>;
using V = X::V;

// Rows that share each load of the weights.
constexpr int64_t kGroup = 16;

// exp(-x), held where the product of two still fits in float. NaN stays NaN.
CHAINCRF_INLINE V decay(V x) { return X::exp(X::max(X::splat(-40), -X::max(X::splat(-40), x))); }

// With the gates i, f, g, o side by side, and sigmoid and tanh each written with one exponential:
//
//   c = sigmoid(f) c + sigmoid(i) tanh(g)        h = sigmoid(o) tanh(c)
//
// Each loop is short, so that several of its rounds are in flight at once.
CHAINCRF_HOT void activate(int64_t size, const float* own, float* gates, float* c, float* h) {
  for (int gate = 0; gate < 4; ++gate) {
    const float factor = gate == 2 ? 2 : 1;
    for (int64_t j = gate * size; j < (gate + 1) * size; j += X::kWidth) {
      X::store(gates + j, decay((X::load(gates + j) + X::load(own + j)) * factor));
    }
  }
  const auto gate = [=](int which, int64_t j) { return X::load(gates + which * size + j); };
  for (int64_t j = 0; j < size; j += X::kWidth) {
    const V fresh = (1 - gate(2, j)) / ((1 + gate(0, j)) * (1 + gate(2, j)));
    X::store(c + j, X::load(c + j) / (1 + gate(1, j)) + fresh);
  }
  for (int64_t j = 0; j < size; j += X::kWidth) X::store(h + j, decay(2 * X::load(c + j)));
  for (int64_t j = 0; j < size; j += X::kWidth) {
    const V e = X::load(h + j);
    X::store(h + j, (1 - e) / ((1 + gate(3, j)) * (1 + e)));
  }
}

// One direction, for rows that come longest first.
class Sweep {
 public:
  Sweep(const LstmArgs& args, int64_t direction)
      : args_(args),
        direction_(direction),
        depth_(args.rest_size + args.size),
        pitch_(4 * args.size + 16),  // a power of two would crowd the lines into few cache sets
        weights_(depth_ * pitch_),
        inputs_(kGroup * depth_),
        gates_(kGroup * pitch_),
        cells_(kGroup * args.size) {
    const int64_t width = 4 * args.size;
    for (int64_t k = 0; k < depth_; ++k) {
      std::copy_n(args.weights + (direction * depth_ + k) * width, width, &weights_[k * pitch_]);
    }
  }

  void run(const int64_t* rows, int64_t running) {
    const int64_t size = args_.size, rest = args_.rest_size, *lengths = args_.lengths;
    const float* own = args_.own_gates + direction_ * args_.distinct * 4 * size;
    std::fill_n(inputs_.data(), running * depth_, 0.0f);
    std::fill_n(cells_.data(), running * size, 0.0f);
    for (int64_t t = 0; t < lengths[rows[0]]; ++t) {
      while (lengths[rows[running - 1]] <= t) --running;
      const auto position = [&](int64_t r) {
        return rows[r] * args_.length + (direction_ ? lengths[rows[r]] - 1 - t : t);
      };
      for (int64_t r = 0; r < running; ++r) {
        std::copy_n(args_.rest + position(r) * rest, rest, &inputs_[r * depth_]);
        const float* line = own + args_.which[position(r)] * 4 * size;
        for (int64_t j = 0; j < 4 * size; j += 16) __builtin_prefetch(line + j, 0, 2);
      }
      product<SumProduct, float, X::kWidth>(
          running, 4 * size / X::kWidth,
          {inputs_.data(), depth_, 1, weights_.data(), pitch_, gates_.data(), pitch_, depth_});
      for (int64_t r = 0; r < running; ++r) {
        float* h = &inputs_[r * depth_ + rest];
        const float* line = own + args_.which[position(r)] * 4 * size;
        activate(size, line, &gates_[r * pitch_], &cells_[r * size], h);
        std::copy_n(h, size, args_.states + (2 * position(r) + direction_) * size);
      }
    }
  }

 private:
  const LstmArgs& args_;
  const int64_t direction_, depth_, pitch_;
  Buffer<float> weights_, inputs_, gates_, cells_;
};

// A task is one direction of one group of rows. Those of a direction are numbered together, so that
// two threads get equal work and each needs only its own weights.
void run(const LstmArgs& args) {
  std::vector<int64_t> rows(args.batch);
  std::iota(rows.begin(), rows.end(), int64_t{0});
  std::sort(rows.begin(), rows.end(),
            [&](int64_t a, int64_t b) { return args.lengths[a] > args.lengths[b]; });
  const int64_t groups = (args.batch + kGroup - 1) / kGroup;
  parallel(args.threads, 2 * groups, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t direction = begin / groups;
      Sweep sweep(args, direction);
      for (; begin < end && begin / groups == direction; ++begin) {
        const int64_t first = begin % groups * kGroup;
        sweep.run(&rows[first], std::min(kGroup, args.batch - first));
      }
    }
  });
}

}  // namespace
}  // namespace chaincrf::lstm

int64_t chaincrf_lstm(const chaincrf::LstmArgs* args) {
  try {
    return chaincrf::lstm::run(*args), 0;
  } catch (const std::exception&) {
    return chaincrf::kFailed;
  }
}
