// Short vectors, on the vector extensions of GCC and Clang.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define CHAINCRF_INLINE inline __attribute__((always_inline))
// A hot loop: compiled on its own, with everything that it calls inlined.
#define CHAINCRF_HOT __attribute__((noinline, flatten))
#define CHAINCRF_UNROLL _Pragma("GCC unroll 16")
// For a loop with independent iterations. It needs -fopenmp-simd, and no OpenMP library.
#define CHAINCRF_PRAGMA(text) _Pragma(#text)
#define CHAINCRF_VECTORISE(clause) CHAINCRF_PRAGMA(omp simd clause)

namespace chaincrf {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kLn2 = 0.693147180559945309417;

template <class S, int W>
struct VecOf {
  typedef S type __attribute__((vector_size(sizeof(S) * W)));
};
template <class S, int W>
using Vec = typename VecOf<S, W>::type;

template <class To, class From>
CHAINCRF_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Add {
  template <class V>
  CHAINCRF_INLINE V operator()(V a, V b) const { return a + b; }
};
struct Max {
  template <class V>
  CHAINCRF_INLINE V operator()(V a, V b) const { return a > b ? a : b; }
};

// body(i) for i below both `count` and 4, unrolled.
template <class Body>
CHAINCRF_INLINE void up_to_four(int64_t count, Body body) {
  CHAINCRF_UNROLL for (int i = 0; i < 4; ++i) {
    if (i < count) body(i);
  }
}

// body(n) with n a compile-time constant: `count`, clamped to between kMin and kMax.
template <int kMin, int kMax, class Body>
CHAINCRF_INLINE void with_constant(int count, Body body) {
  if constexpr (kMin < kMax) {
    if (count < kMax) return with_constant<kMin, kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>());
}

// W lanes of S.
template <class S, int W = kVectorBytes / sizeof(S)>
struct Simd {
  using Scalar = S;
  using V = Vec<S, W>;
  using Quad = Vec<S, 4>;  // one value for each of four rows or steps
  using Bits = Vec<std::conditional_t<sizeof(S) == 4, uint32_t, uint64_t>, W>;
  static constexpr int kWidth = W;

  static CHAINCRF_INLINE V splat(S x) { return x - V{}; }
  static CHAINCRF_INLINE V max(V a, V b) { return a > b ? a : b; }
  static CHAINCRF_INLINE V abs(V a) { return max(a, -a); }

  // Bit i says whether a[i] >= b[i].
  static CHAINCRF_INLINE uint64_t at_least(V a, V b) {
#if defined(__x86_64__)
    if constexpr (W == 16 && sizeof(S) == 1) return _mm_movemask_epi8(__m128i(a >= b));
    if constexpr (W == 4 && sizeof(S) == 4) return _mm_movemask_ps(V(a >= b));
    if constexpr (W == 2 && sizeof(S) == 8) return _mm_movemask_pd(V(a >= b));
#endif
#if defined(__AVX2__)
    if constexpr (W == 8 && sizeof(S) == 4) return _mm256_movemask_ps(V(a >= b));
    if constexpr (W == 4 && sizeof(S) == 8) return _mm256_movemask_pd(V(a >= b));
#endif
#if defined(__AVX512F__)
    if constexpr (W == 16 && sizeof(S) == 4) return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
    if constexpr (W == 8 && sizeof(S) == 8) return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ);
#endif
    uint64_t bits = 0;
    CHAINCRF_UNROLL for (int i = 0; i < W; ++i) bits |= uint64_t(a[i] >= b[i]) << i;
    return bits;
  }

  // result[i] = v[lanes[i]]
  static CHAINCRF_INLINE V shuffle(V v, Bits lanes) {
#if defined(__clang__)
    V result;
    CHAINCRF_UNROLL for (int i = 0; i < W; ++i) result[i] = v[lanes[i]];
    return result;
#else
    return __builtin_shuffle(v, lanes);
#endif
  }

  static CHAINCRF_INLINE V lane_numbers() {
    V v;
    CHAINCRF_UNROLL for (int i = 0; i < W; ++i) v[i] = S(i);
    return v;
  }

  template <class From>
  static CHAINCRF_INLINE V load(const From* from) {
    Vec<From, W> v;
    std::memcpy(&v, from, sizeof v);
    // GCC 12 would widen each half apart.
    [[maybe_unused]] constexpr bool kWidens = std::is_same_v<From, float> && sizeof(S) == 8;
#if defined(__AVX512F__)
    if constexpr (kWidens && W == 8) return _mm512_maskz_cvtps_pd(255, v);
#endif
#if defined(__AVX2__)
    if constexpr (kWidens && W == 4) return _mm256_cvtps_pd(v);
#endif
    return __builtin_convertvector(v, V);
  }

  template <class To>
  static CHAINCRF_INLINE void store(To* to, V v) {
    // A typed store: after a memcpy the compiler would reload every pointer and size.
    typedef To Unaligned __attribute__((vector_size(sizeof(To) * W), aligned(sizeof(To))));
    *reinterpret_cast<Unaligned*>(to) = __builtin_convertvector(v, Vec<To, W>);
  }

  // The first `count` <= W values, then `fill`. No memory past them is touched.
  template <class From>
  static CHAINCRF_INLINE V load_first(const From* from, int count, S fill) {
    V v{};
    [[maybe_unused]] constexpr bool kFloat = std::is_same_v<From, float>;
#if defined(__AVX512F__)
    const unsigned on = (1u << count) - 1;
    if constexpr (!kFloat) v = _mm512_maskz_loadu_pd(on, from);
    else if constexpr (W == 16) v = _mm512_maskz_loadu_ps(on, from);
    else if constexpr (W == 8) v = __builtin_convertvector(_mm256_maskz_loadu_ps(on, from), V);
    else v = _mm_maskz_loadu_ps(on, from);
#elif defined(__AVX2__)
    const auto on = Simd<From, W>::lane_numbers() < From(count);
    if constexpr (!kFloat) v = _mm256_maskload_pd(from, __m256i(on));
    else if constexpr (W == 8) v = _mm256_maskload_ps(from, __m256i(on));
    else v = __builtin_convertvector(_mm_maskload_ps(from, __m128i(on)), V);
#else
    CHAINCRF_UNROLL for (int i = 0; i < W; ++i) v[i] = from[i < count ? i : 0];
#endif
    return lane_numbers() < S(count) ? v : splat(fill);
  }

  template <class To>
  static CHAINCRF_INLINE void store_first(To* to, V v, int count) {
#if defined(__AVX512F__)
    const unsigned on = (1u << count) - 1;
    if constexpr (std::is_same_v<To, double>) _mm512_mask_storeu_pd(to, on, v);
    else if constexpr (W == 16) _mm512_mask_storeu_ps(to, on, v);
    else if constexpr (W == 8) _mm256_mask_storeu_ps(to, on, __builtin_convertvector(v, __m256));
    else _mm_mask_storeu_ps(to, on, v);
#else
    // In pieces of falling size: AVX2's masked store is microcoded on AMD processors.
    if (count == W) return store(to, v);
    To lanes[W];
    store(lanes, v);
    int done = 0;
    CHAINCRF_UNROLL for (int piece = W / 2; piece > 0; piece /= 2) {
      if (!(count & piece)) continue;
      std::memcpy(to + done, lanes + done, piece * sizeof(To));
      done += piece;
    }
#endif
  }

  // columns[i][r] = lines[r][j + i], for W lines of floats and i below 4.
  static CHAINCRF_INLINE void load_columns(const S* const* lines, int j, V (&columns)[4]) {
    CHAINCRF_UNROLL for (int i = 0; i < 4; ++i) columns[i] = load_fours(lines + i, j);
    transpose_fours(columns);
  }

  // The inverse of load_columns. It overwrites `columns`.
  static CHAINCRF_INLINE void store_columns(S* const* lines, int j, V (&columns)[4]) {
    transpose_fours(columns);
    CHAINCRF_UNROLL for (int i = 0; i < 4; ++i) store_fours(lines + i, j, columns[i]);
  }

  static CHAINCRF_INLINE S sum(V v) { return fold(v, Add()); }
  static CHAINCRF_INLINE S highest(V v) { return fold(v, Max()); }

  // `sum` and `highest` of four vectors at once, at a third of the cost.
  static CHAINCRF_INLINE Quad sums(const V (&v)[4]) { return fold_four(v, Add()); }
  static CHAINCRF_INLINE Quad highests(const V (&v)[4]) { return fold_four(v, Max()); }

  template <class Op>
  static CHAINCRF_INLINE S fold(V v, Op op) {
    if constexpr (W == 2) {
      return op(v[0], v[1]);
    } else {
      Quad four = fold_to_four(v, op);
      four = op(four, Quad{four[2], four[3], four[2], four[3]});
      return op(four[0], four[1]);
    }
  }

  template <class Op>
  static CHAINCRF_INLINE Quad fold_four(const V (&v)[4], Op op) {
    if constexpr (W == 2) {
      return Quad{fold(v[0], op), fold(v[1], op), fold(v[2], op), fold(v[3], op)};
    } else {
      const auto pairs = [op](V a, V b) {
        constexpr auto kLanes = std::make_index_sequence<W>();
        return op(alternate<0>(a, b, kLanes), alternate<1>(a, b, kLanes));
      };
      return fold_to_four(pairs(pairs(v[0], v[1]), pairs(v[2], v[3])), op);
    }
  }

  template <class Op>
  static CHAINCRF_INLINE Quad fold_to_four(V v, Op op) {
    if constexpr (W == 4) {
      return v;
    } else {
      Vec<S, W / 2> low, high;
      CHAINCRF_UNROLL for (int i = 0; i < W / 2; ++i) low[i] = v[i], high[i] = v[W / 2 + i];
      return Simd<S, W / 2>::fold_to_four(op(low, high), op);
    }
  }

  // e = floor(log2(x)) and 2^-e, for normal x > 0.
  static CHAINCRF_INLINE V exponent(V x) {
    return V(Bits(splat(kRounder)) + (Bits(x) >> kFraction)) - (kRounder + kBias);
  }
  static CHAINCRF_INLINE V inverse_power(V x) {
    return V((2 * kBias - (Bits(x) >> kFraction)) << kFraction);
  }

  // The nearest whole number, for |x| < 2^22.
  static CHAINCRF_INLINE V nearest(V x) { return (x + kRounder) - kRounder; }

  // exp(x) / 2^k for a whole k, to about one rounding; 0 where that underflows; NaN for NaN.
  // Subtracting a maximum from x in place of k would make the error 30 times that at x = 30.
  // Needs |k| <= 2^12 and a result that does not overflow.
  // At the default degree, the Taylor series errs by less than one rounding on |r| <= ln(2) / 2.
  template <int kDegree = sizeof(S) == 4 ? 7 : 13>
  static CHAINCRF_INLINE V exp(V x, V k = V{}) {
    // Few enough bits that its product with any n here is exact.
    constexpr double kLn2High = sizeof(S) == 4 ? 355.0 / 512 : 2977044472.0 / 4294967296.0;
    constexpr double kLn2Low = sizeof(S) == 4 ? kLn2 - kLn2High : -4.2009150726810847e-11;
    // The low bits of `rounded` are the exponent field of 2^(n - k). Clamping x keeps that >= 0.
    const V clamped = max((k - S(kBias)) * S(kLn2), x), rounder = (kRounder + kBias) - k;
    const V rounded = clamped * S(1 / kLn2) + rounder, n = rounded - rounder;
    const V r = (clamped - n * S(kLn2High)) - n * S(kLn2Low);
    V series = splat(S(1 / factorial(kDegree)));
    CHAINCRF_UNROLL for (int i = kDegree - 1; i >= 0; --i) {
      series = series * r + S(1 / factorial(i));
    }
    return series * V(Bits(rounded) << kFraction);
  }

  // log(x) in double, to a few roundings. For 0, it is below the logarithm of any normal number.
  static CHAINCRF_INLINE V log(V x) {
    const V raised = x * S(1.4142135623730951), near_one = x * inverse_power(raised);
    // The series of 2 atanh(z), for |z| < 0.172.
    const V z = (near_one - 1) / (near_one + 1);
    V series{};
    CHAINCRF_UNROLL for (int i = 19; i > 0; i -= 2) series = series * (z * z) + S(2.0 / i);
    return exponent(raised) * S(kLn2) + series * z;
  }

 private:
  static constexpr int kFraction = std::numeric_limits<S>::digits - 1;
  static constexpr int kBias = std::numeric_limits<S>::max_exponent - 1;

  // Load the four values from j on, of every fourth line.
  static CHAINCRF_INLINE V load_fours(const S* const* lines, int j) {
    const auto four = [=](int r) { return Simd<S, 4>::load(lines[r] + j); };
#if defined(__AVX2__)
    if constexpr (W == 8) return _mm256_insertf128_ps(_mm256_castps128_ps256(four(0)), four(4), 1);
#endif
#if defined(__AVX512F__)
    if constexpr (W == 16) {
      const V half = _mm512_insertf32x4(_mm512_castps128_ps512(four(0)), four(4), 1);
      return _mm512_insertf32x4(_mm512_insertf32x4(half, four(8), 2), four(12), 3);
    }
#endif
    V v;
    CHAINCRF_UNROLL for (int i = 0; i < W; ++i) v[i] = four(i / 4 * 4)[i % 4];
    return v;
  }

  static CHAINCRF_INLINE void store_fours(S* const* lines, int j, V v) {
    const auto four = [=](int r, Quad values) { Simd<S, 4>::store(lines[r] + j, values); };
#if defined(__AVX2__)
    if constexpr (W == 8) {
      return four(0, _mm256_castps256_ps128(v)), four(4, _mm256_extractf128_ps(v, 1));
    }
#endif
#if defined(__AVX512F__)
    if constexpr (W == 16) {
      // With a full mask: GCC 12 warns about its own unmasked form.
      four(0, _mm512_maskz_extractf32x4_ps(15, v, 0));
      four(4, _mm512_maskz_extractf32x4_ps(15, v, 1));
      four(8, _mm512_maskz_extractf32x4_ps(15, v, 2));
      return four(12, _mm512_maskz_extractf32x4_ps(15, v, 3));
    }
#endif
    if constexpr (W == 4) return four(0, v);
    for (int r = 0; r < W; r += 4) four(r, Quad{v[r], v[r + 1], v[r + 2], v[r + 3]});
  }

  // Transpose the 4 x 4 values that the vectors have in each block of four lanes.
  static CHAINCRF_INLINE void transpose_fours(V (&v)[4]) {
    constexpr auto kLanes = std::make_index_sequence<W>();
    CHAINCRF_UNROLL for (int round = 0; round < 2; ++round) {
      const V a = v[0], b = v[1], c = v[2], d = v[3];
      v[0] = alternate<0>(a, b, kLanes), v[1] = alternate<0>(c, d, kLanes);
      v[2] = alternate<1>(a, b, kLanes), v[3] = alternate<1>(c, d, kLanes);
    }
  }

  // In each block of four lanes: two of a's and then two of b's, the even ones or the odd ones.
  template <int kOdd, size_t... I>
  static CHAINCRF_INLINE V alternate(V a, V b, std::index_sequence<I...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (I / 4 * 4 + I % 2 * 2 + kOdd + I % 4 / 2 * W)...);
#else
    return __builtin_shuffle(a, b, Bits{(I / 4 * 4 + I % 2 * 2 + kOdd + I % 4 / 2 * W)...});
#endif
  }

  // Adding this pushes every fractional bit out of the significand.
  static constexpr S kRounder = S(1.5) * S(uint64_t{1} << kFraction);

  static constexpr double factorial(int n) {
    constexpr double kTable[] = {1,    1,     2,      6,       24,       120,       720,
                                 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
    return kTable[n];
  }
};

}  // namespace chaincrf
