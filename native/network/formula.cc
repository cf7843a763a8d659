// Running a Formula on a few vectors of edges at a time, so that no value of it leaves the cache.
#include <cmath>

#include "inputs.h"
#include "tile.h"

namespace heptrkx {
namespace {

constexpr int kChunk = 64, kTaskRows = 32 * kChunk;
constexpr uint32_t kSignBit = 0x80000000;

HEPTRKX_INLINE Vec absolute(Vec x) { return (Vec)((Bits)x & ~kSignBit); }

HEPTRKX_INLINE Vec rounded_down(Vec x) {
  constexpr float kWhole = 8388608;  // every float from 2^23 on is a whole number
  const Vec nearest = (Vec)((Bits)(absolute(x) + kWhole - kWhole) | ((Bits)x & kSignBit));
  return absolute(x) < kWhole ? (nearest > x ? nearest - 1.f : nearest) : x;
}

// x is m 2^n, with m within a factor sqrt(2) of 1, and log m is 2 atanh((m - 1) / (m + 1)).
HEPTRKX_INLINE Vec logarithm(Vec x) {
  constexpr uint32_t kOne = 0x3F800000, kRootOfHalf = 0x3F3504F3, kTwoTo23 = 0x4B000000;
  const Bits moved = (Bits)x + (kOne - kRootOfHalf);
  const Vec n = (Vec)(moved >> 23 | kTwoTo23) - (8388608.f + 127);
  const Vec m = (Vec)((moved & 0x7FFFFF) + kRootOfHalf), s = (m - 1.f) / (m + 1.f), t = s * s;
  const Vec series = (((t * (2.f / 9) + 2.f / 7) * t + 2.f / 5) * t + 2.f / 3) * t + 2.f;
  const Vec found = x < INFINITY ? series * s + n * 0.693147181f : x;
  return x > 0.f ? found : x == 0.f ? splat(-INFINITY) : splat(NAN);
}

void take_step(Operation operation, const float* left, const float* right, float* to) {
  auto each = [=](auto result) __attribute__((always_inline)) {
    for (int i = 0; i < kChunk; i += kLanes) store(to + i, result(load(left + i), load(right + i)));
  };
  switch (operation) {
    case Operation::kAdd:
      return each([](Vec a, Vec b) { return a + b; });
    case Operation::kSubtract:
      return each([](Vec a, Vec b) { return a - b; });
    case Operation::kMultiply:
      return each([](Vec a, Vec b) { return a * b; });
    case Operation::kDivide:
      return each([](Vec a, Vec b) { return a / b; });
    case Operation::kGreater:
      return each([](Vec a, Vec b) { return a > b ? splat(1.f) : Vec{}; });
    case Operation::kSquare:
      return each([](Vec a, Vec) { return a * a; });
    case Operation::kRoot:
      return each([](Vec a, Vec) { return square_root(a); });
    case Operation::kInverseRoot:
      return each([](Vec a, Vec) { return 1.f / square_root(a); });
    case Operation::kAbsolute:
      return each([](Vec a, Vec) { return absolute(a); });
    case Operation::kSign:
      return each([](Vec a, Vec) { return a > 0.f ? splat(1.f) : a < 0.f ? splat(-1.f) : a; });
    case Operation::kLog:
      return each([](Vec a, Vec) { return logarithm(a); });
    case Operation::kFloor:
      return each([](Vec a, Vec) { return rounded_down(a); });
    case Operation::kCount:
      return;
  }
}

}  // namespace

bool Formula::is_sound() const {
  size_t known = kEnds * columns + constants.size();
  for (const Step& step : steps) {
    if (unsigned(step.operation) >= unsigned(Operation::kCount)) return false;
    if (size_t(step.left) >= known || size_t(step.right) >= known++) return false;
  }
  return std::all_of(results.begin(), results.end(), [=](int at) { return size_t(at) < known; });
}

void evaluate(const Formula& formula, const std::vector<const float*>& columns, const Edges& edges,
              int64_t rows, float* out, const Workers& workers) {
  const size_t given = kEnds * columns.size(), first_step = given + formula.constants.size();
  const size_t width = formula.results.size();
  workers.run(ceil_div(rows, kTaskRows), [&](int task) {
    float* const memory = scratch<Formula>((first_step + formula.steps.size()) * kChunk);
    auto value = [=](size_t at) { return memory + at * kChunk; };
    std::fill(value(0), value(given), 0.f);
    for (size_t k = 0; k < formula.constants.size(); ++k)
      std::fill_n(value(given + k), kChunk, formula.constants[k]);
    const int64_t stop = std::min(rows, (task + int64_t(1)) * kTaskRows);
    for (int64_t row = int64_t(task) * kTaskRows; row < stop; row += kChunk) {
      const int count = int(std::min<int64_t>(kChunk, stop - row));
      for (size_t k = 0; k < given; ++k) {
        const float* const column = columns[k % columns.size()];
        const int32_t* const nodes = edges.ends[k / columns.size()] + row;
        float* const to = value(k);
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) to[i] = column[nodes[i]];
      }
      float* to = value(first_step);
      for (const Formula::Step& step : formula.steps)
        take_step(step.operation, value(step.left), value(step.right), to), to += kChunk;
      for (size_t k = 0; k < width; ++k) {
        const float* const result = value(formula.results[k]);
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) out[(row + i) * width + k] = result[i];
      }
    }
  });
}

}  // namespace heptrkx
