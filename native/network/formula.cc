// Arithmetic that a program spells out: derived inputs, losses and affine couplings.
#include <cmath>

#include "program.h"

namespace heptrkx::network {
namespace {

constexpr uint32_t kSignBit = 0x80000000;

HEPTRKX_INLINE Vec absolute(Vec x) { return (Vec)((Bits)x & ~kSignBit); }

HEPTRKX_INLINE Vec rounded_down(Vec x) {
  constexpr float kWhole = 8388608;  // every float from 2^23 on is a whole number
  const Vec nearest = (Vec)((Bits)(absolute(x) + kWhole - kWhole) | ((Bits)x & kSignBit));
  return absolute(x) < kWhole ? (nearest > x ? nearest - 1.f : nearest) : x;
}

// x is m 2^n, with m within a factor sqrt(2) of 1, and log m is 2 atanh((m - 1) / (m + 1)).
HEPTRKX_INLINE Vec logarithm_of_positive(Vec x) {
  constexpr uint32_t kOne = 0x3F800000, kRootOfHalf = 0x3F3504F3, kTwoTo23 = 0x4B000000;
  const Bits moved = (Bits)x + (kOne - kRootOfHalf);
  const Vec n = (Vec)(moved >> 23 | kTwoTo23) - (8388608.f + 127);
  const Vec m = (Vec)((moved & 0x7FFFFF) + kRootOfHalf), s = (m - 1.f) / (m + 1.f), t = s * s;
  const Vec series = (((t * (2.f / 9) + 2.f / 7) * t + 2.f / 5) * t + 2.f / 3) * t + 2.f;
  return x < INFINITY ? series * s + n * 0.693147181f : x;
}

HEPTRKX_INLINE Vec logarithm(Vec x) {
  return x > 0.f ? logarithm_of_positive(x) : x == 0.f ? splat(-INFINITY) : splat(NAN);
}

// x is n log 2 + r, with log 2 in two parts so that r is exact.
HEPTRKX_INLINE Vec exponential(Vec x) {
  const Vec rounder = splat(12582912.f + 127), within = clamped(x, 87);
  const Vec shifted = within * 1.44269504f + rounder, n = shifted - rounder;
  const Vec r = within - n * 0.693359375f + n * 2.12194440e-4f;
  Vec series = splat(1.f / 5040);
  for (const float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f})
    series = series * r + term;
  return x < -87.f ? Vec{} : x > 87.f ? splat(INFINITY) : series * (Vec)((Bits)shifted << 23);
}

HEPTRKX_STAGE void compute(heptrkx_operation operation, const float* left, const float* right,
                           float* to, int count) {
  auto each = [=](auto result) __attribute__((always_inline)) {
    for (int i = 0; i < count; i += kLanes) store(to + i, result(load(left + i), load(right + i)));
  };
  auto one_by_one = [=](auto result) {  // only nodes need these
    for (int i = 0; i < count; ++i) to[i] = result(left[i], right[i]);
  };
  switch (operation) {
    case OPERATION_ADD:
      return each([](Vec a, Vec b) { return a + b; });
    case OPERATION_SUBTRACT:
      return each([](Vec a, Vec b) { return a - b; });
    case OPERATION_MULTIPLY:
      return each([](Vec a, Vec b) { return a * b; });
    case OPERATION_DIVIDE:
      return each([](Vec a, Vec b) { return a / b; });
    case OPERATION_MAXIMUM:
      return each([](Vec a, Vec b) { return (a < b) | (b != b) ? b : a; });
    case OPERATION_GREATER:
      return each([](Vec a, Vec b) { return a > b ? splat(1.f) : Vec{}; });
    case OPERATION_SQRT:
      return each([](Vec a, Vec) { return square_root(a); });
    case OPERATION_RSQRT:
      return each([](Vec a, Vec) { return 1.f / square_root(a); });
    case OPERATION_ABS:
      return each([](Vec a, Vec) { return absolute(a); });
    case OPERATION_SIGN:
      return each([](Vec a, Vec) { return a > 0.f ? splat(1.f) : a < 0.f ? splat(-1.f) : a; });
    case OPERATION_FLOOR:
      return each([](Vec a, Vec) { return rounded_down(a); });
    case OPERATION_LOG:
      return each([](Vec a, Vec) { return logarithm(a); });
    case OPERATION_EXP:
      return each([](Vec a, Vec) { return exponential(a); });
    case OPERATION_SIGMOID:
      return each([](Vec a, Vec) { return 1.f / (1.f + exponential(-a)); });
    case OPERATION_ASINH:
      return each([](Vec a, Vec) {
        const Vec size = logarithm_of_positive(absolute(a) + square_root(a * a + 1.f));
        return (Vec)((Bits)size | ((Bits)a & kSignBit));
      });
    case OPERATION_ATAN2:
      return one_by_one([](float a, float b) { return std::atan2(a, b); });
    case OPERATION_COS:
      return one_by_one([](float a, float) { return std::cos(a); });
    case OPERATION_SIN:
      return one_by_one([](float a, float) { return std::sin(a); });
  }
}

// A formula works in registers, each of which holds one column of the tile. It loads columns and
// constants, computes, and stores columns. An `elementwise` one loads and stores whole operands,
// and so is applied to each of their columns; it must leave zeros as they are.
class Formula : public Step {
 public:
  explicit Formula(Reader& reader)
      : elementwise_(reader.flag()), registers_(reader.number(1, 1 << 16)) {
    const auto any_register = [&] { return reader.number(0, registers_ - 1); };
    const auto column = [&](heptrkx_source source, int uses) {
      if (source == SOURCE_DIRECTION) return Column{source, {}, 0, any_register()};
      uses |= kUnpadded * !elementwise_ | kOfNodes * (source != SOURCE_OWN);
      const Operand operand = reader.operand(uses, width_);
      if (elementwise_) width_ = operand.width;
      return Column{source, operand, reader.number(0, operand.width - 1), any_register()};
    };
    for (int left = reader.count(); left; --left) {
      const int least = elementwise_ || !reader.sweep().on_edges ? SOURCE_OWN : 0;
      loads_.push_back(column(heptrkx_source(reader.number(least, least ? least : 3)), 0));
    }
    const auto is_gathered = [](const Column& each) { return each.source < SOURCE_OWN; };
    if (const auto at = std::find_if(loads_.begin(), loads_.end(), is_gathered); at != loads_.end())
      reader.sweep().gathered.push_back({at->operand, at->operand});
    for (int left = reader.count(); left; --left)
      constants_.push_back({reader.real(), any_register()});
    for (int left = reader.count(); left; --left)
      instructions_.push_back({heptrkx_operation(reader.number(0, OPERATION_GREATER)),
                               any_register(), any_register(), any_register()});
    for (int left = reader.count(); left; --left) stores_.push_back(column(SOURCE_OWN, kWritten));
  }

  void take(Tile& tile) const override {
    const int count = padded(tile.rows) * (elementwise_ ? padded(width_) : 1);
    float* const memory = scratch<Formula>(size_t(registers_) * count);
    const auto at = [=](int which) { return memory + size_t(which) * count; };
    for (const Column& column : loads_) load_column(tile, column, at(column.in), count);
    for (const Constant& constant : constants_) std::fill_n(at(constant.in), count, constant.value);
    for (const Instruction& each : instructions_)
      compute(each.operation, at(each.left), at(each.right), at(each.to), count);
    for (const Column& column : stores_) store_column(tile, column, at(column.in));
  }

 private:
  struct Column {
    heptrkx_source source;
    Operand operand;
    int column, in;
  };
  struct Constant {
    float value;
    int in;
  };
  struct Instruction {
    heptrkx_operation operation;
    int left, right, to;
  };

  void load_column(const Tile& tile, const Column& column, float* to, int count) const {
    const int rows = tile.rows, width = elementwise_ ? padded(width_) : 1;
    std::fill(to + rows * width, to + count, 0.f);
    if (column.source == SOURCE_DIRECTION) {
      const bool* const turned = tile.run.turned;
      for (int i = 0; i < rows; ++i)
        to[i] = turned && turned[tile.run.given[1][tile.row + i]] ? -1 : 1;
    } else if (column.source != SOURCE_OWN) {
      const Rows nodes = tile.run.table(column.operand);
      const float* const first = nodes.data + column.column;
      const int32_t* const ends = tile.ends(column.source);
#pragma GCC unroll 8
      for (int i = 0; i < rows; ++i) to[i] = first[ends[i] * nodes.stride];
    } else if (const Rows own = tile[column.operand]; elementwise_) {
      for (int i = 0; i < rows; ++i)
        for (int c = 0; c < width; c += kLanes) store(to + i * width + c, load(own.row(i) + c));
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < rows; ++i) to[i] = own.row(i)[column.column];
    }
  }

  void store_column(const Tile& tile, const Column& column, const float* from) const {
    const Rows out = tile[column.operand];
    const int width = padded(out.width), at = column.column;
    if (elementwise_) {
      for (int i = 0; i < out.count; ++i)
        for (int c = 0; c < width; c += kLanes) store(out.row(i) + c, load(from + i * width + c));
      return;
    }
    if (at == 0 && out.width < width && width <= out.stride)
      for (int i = 0; i < out.count; ++i) store(out.row(i) + width - kLanes, Vec{});
#pragma GCC unroll 8
    for (int i = 0; i < out.count; ++i) out.row(i)[at] = from[i];
  }

  const bool elementwise_;
  const int registers_;
  int width_ = 0;  // of an elementwise formula's operands
  std::vector<Column> loads_, stores_;
  std::vector<Constant> constants_;
  std::vector<Instruction> instructions_;
};

}  // namespace

HEPTRKX_STEP(STEP_FORMULA, Formula)

}  // namespace heptrkx::network
