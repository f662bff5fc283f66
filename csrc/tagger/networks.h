// The BiLSTM and the dilated CNN of src/chaincrf/tagger/network/encoders/bilstm_cnn.py.
#pragma once

#include <cmath>

#include "tagger/layers.h"

namespace chaincrf::tagger {

// exp(-x), clamped so that the product of two results fits in a float. NaN stays NaN.
CHAINCRF_INLINE V exp_negated(V x) {
  return X::exp(X::max(X::splat(-40), -X::max(X::splat(-40), x)));
}

// With the gates i, f, g, o side by side, and sigmoid and tanh each written with one exponential:
//
//   c = sigmoid(f) c + sigmoid(i) tanh(g)        h = sigmoid(o) tanh(c)
//
// Each loop's body is short, so that the CPU overlaps several iterations.
CHAINCRF_HOT void activate(int64_t size, const float* input, float* gates, float* c, float* h) {
  for (int gate = 0; gate < 4; ++gate) {
    const float factor = gate == 2 ? 2 : 1;
    for (int64_t j = gate * size; j < (gate + 1) * size; j += X::kWidth) {
      X::store(gates + j, exp_negated((X::load(gates + j) + X::load(input + j)) * factor));
    }
  }
  const auto gate = [=](int which, int64_t j) { return X::load(gates + which * size + j); };
  for (int64_t j = 0; j < size; j += X::kWidth) {
    const V added = (1 - gate(2, j)) / ((1 + gate(0, j)) * (1 + gate(2, j)));
    X::store(c + j, X::load(c + j) / (1 + gate(1, j)) + added);
  }
  for (int64_t j = 0; j < size; j += X::kWidth) X::store(h + j, exp_negated(2 * X::load(c + j)));
  for (int64_t j = 0; j < size; j += X::kWidth) {
    const V e = X::load(h + j);
    X::store(h + j, (1 - e) / ((1 + gate(3, j)) * (1 + e)));
  }
}

// out = in @ weights, for one row. Each float of `paired` holds a weight of the first half of the
// columns in its low 16 bits, and one of the second half in its high ones. So it fits the L1 cache.
CHAINCRF_HOT void multiply_paired(const Dense& paired, const float* in, float* out) {
  using Bits = Vec<uint32_t, X::kWidth>;
  constexpr int kVectors = 4;
  const int64_t half = outputs_of(paired), width = paired.width, depth = paired.depth;
  for (int64_t j = 0; j < half; j += kVectors * X::kWidth) {
    const float* weights = paired.weights + j / width * depth * width + j % width;
    V low[kVectors] = {}, high[kVectors] = {};
    for (int64_t k = 0; k < depth; ++k, weights += width) {
      CHAINCRF_UNROLL for (int n = 0; n < kVectors; ++n) {
        const Bits both = Bits(X::load(weights + n * X::kWidth));
        low[n] += in[k] * V(both << 16);
        high[n] += in[k] * V(both & 0xFFFF0000);
      }
    }
    CHAINCRF_UNROLL for (int n = 0; n < kVectors; ++n) {
      X::store(out + j + n * X::kWidth, low[n]);
      X::store(out + half + j + n * X::kWidth, high[n]);
    }
  }
}

// One sentence of a group: the first layer's output, and room for the encoder's vectors.
struct Sequence {
  int64_t length;
  float *inputs, *vectors;
};

// The sentences come longest first, and share each load of the weights.
inline void bilstm(const Tagger& model, const Sequence* rows, int64_t count) {
  const int64_t size = model.width / 2, pitch = 4 * size + 16;  // 16 avoids cache conflicts
  const Buffer<float> memory(count * (2 * size + pitch));
  float *const states = &memory[0], *const cells = states + count * size;
  float* const gates = cells + count * size;
  for (int64_t direction = 0; direction < 2; ++direction) {
    std::fill_n(states, 2 * count * size, 0.0f);
    for (int64_t t = 0, running = count; t < rows[0].length; ++t) {
      while (rows[running - 1].length <= t) --running;
      if (running == 1 && model.paired) {
        multiply_paired(model.paired[direction], states, gates);
      } else {
        // The weights exceed the L1 cache, so each step starts with the panel that was used last.
        multiply(model.recurrent[direction], states, size, running, gates, pitch, t % 2);
      }
      for (int64_t r = 0; r < running; ++r) {
        const int64_t at = (2 * (direction ? rows[r].length - 1 - t : t) + direction) * size;
        activate(size, rows[r].inputs + 4 * at, gates + r * pitch, cells + r * size,
                 states + r * size);
        std::copy_n(states + r * size, size, rows[r].vectors + at);
      }
    }
  }
}

inline void layer_norm(const Convolution& layer, const float* x, int64_t width, float* out) {
  float mean = 0, variance = 0;
  CHAINCRF_VECTORISE(reduction(+ : mean))
  for (int64_t j = 0; j < width; ++j) mean += x[j];
  mean /= float(width);
  CHAINCRF_VECTORISE(reduction(+ : variance))
  for (int64_t j = 0; j < width; ++j) variance += (x[j] - mean) * (x[j] - mean);
  const float scale = 1 / std::sqrt(variance / float(width) + 1e-5f);
  CHAINCRF_VECTORISE()
  for (int64_t j = 0; j < width; ++j)
    out[j] = (x[j] - mean) * scale * layer.gain[j] + layer.shift[j];
}

inline void cnn(const Tagger& model, const Sequence& row) {
  const int64_t width = model.width, pitch = outputs_of(model.entry.dense), length = row.length;
  const Buffer<float> taps(length * 3 * width), sums(length * pitch);
  for (int64_t t = 0; t < length; ++t)
    std::copy_n(row.inputs + t * pitch, width, row.vectors + t * width);
  for (const Convolution* layer = model.layers; layer < model.layers + model.layer_count; ++layer) {
    std::fill_n(&taps[0], length * 3 * width, 0.0f);
    for (int64_t t = 0; t < length; ++t) {
      float* const own = &taps[(3 * t + 1) * width];
      layer_norm(*layer, row.vectors + t * width, width, own);
      if (t + layer->gap < length) std::copy_n(own, width, own + (3 * layer->gap - 1) * width);
      if (t >= layer->gap) std::copy_n(own, width, own - (3 * layer->gap - 1) * width);
    }
    multiply(layer->dense, &taps[0], 3 * width, length, &sums[0], pitch);
    for (int64_t t = 0; t < length; ++t) {
      CHAINCRF_VECTORISE()
      for (int64_t j = 0; j < width; ++j) {
        const float sum = sums[t * pitch + j] + layer->bias[j];
        row.vectors[t * width + j] += sum < 0 ? 0 : sum;
      }
    }
  }
}

}  // namespace chaincrf::tagger
