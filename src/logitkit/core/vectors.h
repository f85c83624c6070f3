// SIMD vectors, elementary functions of them, and scratch memory.
//
// Every sum has an order that the source fixes, so a result cannot depend on alignment.
#pragma once

#include <stdint.h>

#define INLINE inline __attribute__((always_inline))
// For a lambda, so that what it captures by reference can stay in registers.
#define INLINED __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")

using Size = int64_t;
static_assert(sizeof(void*) == sizeof(Size), "logitkit needs a 64-bit platform");

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int VECTOR_BYTES = 32, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int VECTOR_BYTES = 16, REGISTERS = 32;
#else
constexpr int VECTOR_BYTES = 16, REGISTERS = 16;
#endif
constexpr Size CACHE_LINE = 64;

template <class T>
constexpr int LANES = VECTOR_BYTES / sizeof(T);
constexpr int W = LANES<double>;

template <class T, int N = LANES<T>>
using Vector = T __attribute__((ext_vector_type(N)));
using Doubles = Vector<double>;
using Bits = Vector<uint64_t>;

INLINE Size min(Size a, Size b) { return a < b ? a : b; }
INLINE Size max(Size a, Size b) { return a > b ? a : b; }
INLINE Size round_up(Size count, Size unit) { return (count + unit - 1) / unit * unit; }

// Reads or writes a value at an address of any alignment.
template <class V>
INLINE V get(const void* address) {
  V value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}
template <class V>
INLINE void put(void* address, V value) {
  __builtin_memcpy(address, &value, sizeof value);
}

// W values in memory, of either floating type, as doubles.
struct AllLanes {
  template <class T>
  INLINE Doubles load(const T* from) const {
    return __builtin_convertvector(get<Vector<T, W>>(from), Doubles);
  }
  template <class T>
  INLINE void store(T* to, Doubles value) const {
    put(to, __builtin_convertvector(value, Vector<T, W>));
  }
};

// The first few of W values. The others load as zero, and their memory is not touched.
struct FirstLanes {
  Size count;
  INLINE Vector<bool, W> mask() const {
    constexpr double places[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return __builtin_convertvector(get<Doubles>(places) < double(count), Vector<bool, W>);
  }
  template <class T>
  INLINE Doubles load(const T* from) const {
    return __builtin_convertvector(__builtin_masked_load(mask(), from, Vector<T, W>{}), Doubles);
  }
  template <class T>
  INLINE void store(T* to, Doubles value) const {
    __builtin_masked_store(mask(), __builtin_convertvector(value, Vector<T, W>), to);
  }
};

// Calls body(first, lanes) for each vector of the indices below `count`.
template <class Body>
INLINE void across(Size count, Body body) {
  Size first = 0;
  for (; first + W <= count; first += W) [[clang::always_inline]]
    body(first, AllLanes{});
  if (first < count) [[clang::always_inline]]
    body(first, FirstLanes{count - first});
}

template <class T>
INLINE void fill(T* to, Size count, double value) {
  across(count, [&](Size i, auto lanes) { lanes.store(to + i, Doubles(value)); });
}

// Adds neighbouring lanes until `Count` are left.
template <int Count, class T, int N>
INLINE Vector<T, Count> fold(const Vector<T, N>& value) {
  if constexpr (N == Count) {
    return value;
  } else {
    return fold<Count, T, N / 2>(value.even + value.odd);
  }
}

INLINE double total(Doubles value) {
  auto pair = fold<2, double, W>(value);
  return pair.x + pair.y;
}

// The sum of each of four vectors.
template <class T>
INLINE void totals(const Vector<T> (&parts)[4], Vector<double, 4>& sums) {
  auto joined = __builtin_bit_cast(Vector<T, 4 * LANES<T>>, parts);
  sums = __builtin_convertvector((fold<4, T, 4 * LANES<T>>(joined)), Vector<double, 4>);
}

// Beyond this a probability is 1e-100. Stopping there keeps every curvature positive.
constexpr double FARTHEST_SCORE = 230;
// Adding this rounds a double to a whole number, which its lowest bits then hold.
constexpr double ROUNDER = 0x1.8p52;
constexpr double LOG2 = 0.6931471805599453;

// exp(x) for x <= 0, no smaller than at -FARTHEST_SCORE, to a few units in the last place.
INLINE Doubles exp_of_negative(Doubles x) {
  // log(2) in two parts, the first short enough that its product with an exponent is exact.
  constexpr double HIGH = 0.6931471803691238, LOW = 1.9082149292705877e-10;
  x = x > -FARTHEST_SCORE ? x : -FARTHEST_SCORE;
  Doubles rounded = x * (1 / LOG2) + ROUNDER, exponent = rounded - ROUNDER;
  Doubles r = x - exponent * HIGH - exponent * LOW, s = r * r;
  double factorial = 6227020800;  // of 13
  Doubles odd = 1 / factorial, even = 1 / (factorial /= 13);
  UNROLL for (int power = 12; power > 0; power -= 2) {
    odd = odd * s + 1 / (factorial /= power);
    even = even * s + 1 / (factorial /= power - 1);
  }
  return (even + r * odd) * Doubles((Bits(rounded) + 1023) << 52);
}

// log(1 + x) for 0 <= x <= 1, by the series of 2 atanh(z) with |z| < 0.18.
INLINE Doubles log1p_of_fraction(Doubles x) {
  auto halved = x > 0.41421356237309503;
  Doubles z = (halved ? x - 1 : x) / (halved ? x + 3 : x + 2), s = z * z, t = s * s;
  Doubles even = 2 + t * (2. / 5 + t * (2. / 9 + t * (2. / 13 + t * (2. / 17))));
  Doubles odd = 2. / 3 + t * (2. / 7 + t * (2. / 11 + t * (2. / 15 + t * (2. / 19))));
  return z * (even + s * odd) + (halved ? Doubles(LOG2) : Doubles(0));
}

// log(1 + x) for any x >= 0.
INLINE Doubles log1p_of_positive(Doubles x) {
  Bits exponent = (Bits(1 + x) >> 52) - 1023;
  Doubles rest = (1 + x) * Doubles((1023 - exponent) << 52) - 1;
  Doubles halvings = Doubles(exponent + Bits(Doubles(ROUNDER))) - ROUNDER;
  return log1p_of_fraction(halvings > 0 ? rest : x) + halvings * LOG2;
}

// The binary loss of some rows, and its first three derivatives by their scores.
struct BinaryTerms {
  Doubles loss, residual, curvature, skew;
  INLINE BinaryTerms(Doubles score, Doubles share, Doubles weight) {
    Doubles odds = exp_of_negative(-__builtin_elementwise_abs(score));  // of the less likely class
    Doubles likelier = 1 / (1 + odds), unlikelier = odds * likelier;
    // The predicted class less the observed share: zero where the likelier class occurred.
    Doubles error = (score >= 0 ? Doubles(1) : Doubles(0)) - share;
    loss = weight * (log1p_of_fraction(odds) + error * score);
    residual = weight * (error - (score >= 0 ? unlikelier : -unlikelier));
    curvature = weight * (likelier * unlikelier);
    skew = curvature * (score >= 0 ? unlikelier - likelier : likelier - unlikelier);
  }
};

// Memory that the caller lends. A kernel takes all its arrays, and uses none before ready().
class Scratch {
 public:
  Scratch(char* memory, Size bytes) : end_(Size(memory) + bytes) {
    first_ = next_ = round_up(Size(memory), CACHE_LINE);
  }
  template <class T = double>
  T* take(Size count) {
    Size address = next_;
    next_ += round_up(count * Size(sizeof(T)), CACHE_LINE);
    return reinterpret_cast<T*>(address);
  }
  // Whether the arrays fit. If they do, they are now zero.
  bool ready() const {
    if (next_ <= end_) fill(reinterpret_cast<double*>(first_), (next_ - first_) / 8, 0);
    return next_ <= end_;
  }
  Size needed() const { return next_ - first_ + CACHE_LINE; }

 private:
  Size first_, next_, end_;
};
