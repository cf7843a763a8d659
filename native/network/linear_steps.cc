// The steps that are linear in their rows: products, additions, gathers and sums.
#include "program.h"

namespace heptrkx::network {
namespace {

// out = left matrix + either the addend or the bias
class Product : public Step {
 public:
  explicit Product(Reader& reader)
      : left_(reader.operand(kUnpadded)),
        out_(reader.operand(kWritten)),
        addend_(reader.operand(kOptional, out_.width)),
        bias_(reader.vector(out_.width)),
        matrix_(reader.flag() ? reader.matrix(out_.width, left_.width, true)
                              : reader.matrix(left_.width, out_.width)),
        layout_(reader.program().layout_of(matrix_, reader.flag())) {
    reader.require(left_.slot != out_.slot, "a product overwrites its factor");
    reader.require(!addend_ || bias_ < 0, "a product has both an addend and a bias");
  }

  void take(Tile& tile) const override {
    const float* const packed = tile.run.packed;
    const Start start =
        bias_ < 0 ? Start{tile[addend_].data, addend_.stride} : Start{packed + bias_, 0};
    layout_.multiply(tile[left_], packed + matrix_.at, start, tile[out_], tile.ahead);
  }

 private:
  const Operand left_, out_, addend_;
  const ptrdiff_t bias_;
  const Matrix matrix_;
  const Panels layout_;
};

// The gradient of a matrix += left^T right
class OuterProduct : public Step {
 public:
  explicit OuterProduct(Reader& reader)
      : left_(reader.operand(kUnpadded)),
        right_(reader.operand(0)),
        gradient_(reader.gradient(left_.width, right_.width)),
        method_{reader.program().in_bfloat16, reader.flag()} {
    reader.require(gradient_ >= 0, "a product goes nowhere");
  }

  void take(Tile& tile) const override {
    add_outer_products(tile[left_], tile[right_], tile.gradients + gradient_, method_, tile.ahead);
  }

 private:
  const Operand left_, right_;
  const ptrdiff_t gradient_;
  const Method method_;
};

// out = bias + first + second + gathered[0][receivers] + gathered[1][senders], of any that it has
class Add : public Step {
 public:
  explicit Add(Reader& reader)
      : out_(reader.operand(kWritten)),
        first_(reader.operand(kOptional, out_.width)),
        second_(reader.operand(kOptional, out_.width)),
        bias_(reader.vector(out_.width)) {
    if (reader.flag()) reader.sweep().gathered.push_back(gathered_ = reader.pair(0, out_.width));
  }

  void take(Tile& tile) const override {
    const float* const bias = bias_ < 0 ? nullptr : tile.run.packed + bias_;
    const bool gathers = bool(gathered_.of[0]);
    const auto table = [&](int end) {
      return gathers ? tile.run.table(gathered_.of[end]) : Rows{};
    };
    const auto add_all = [&](auto... all) {
      with_constant(gathers, [&](auto gathers) {
        with_constant(bool(first_),
                      [&](auto has_first) { add(tile, gathers, has_first, bias, all...); });
      });
    };
    with_fixed_width(add_all, tile[out_], tile[first_], tile[second_], table(0), table(1));
  }

 private:
  template <class Gathers, class HasFirst, class Any>
  HEPTRKX_STAGE static void add(const Tile& tile, Gathers gathers, HasFirst has_first,
                                const float* bias, Any out, Any first, Any second, Any of_receivers,
                                Any of_senders) {
    const int32_t* const receivers = gathers ? tile.ends(0) : nullptr;
    const int32_t* const senders = gathers ? tile.ends(1) : nullptr;
    by_columns(out.width, [&] HEPTRKX_COLUMNS {
      Vec start[vectors];
      for (int j = 0; j < vectors; ++j) start[j] = bias ? load(bias + c + j * kLanes) : Vec{};
      for (int i = 0; i < out.count; ++i) {
        Vec sum[vectors];
        auto add_row = [&](const float* row) __attribute__((always_inline)) {
          unrolled<vectors>([&] HEPTRKX_EACH(j) { sum[j] += load(row + c + j * kLanes); });
        };
        unrolled<vectors>([&] HEPTRKX_EACH(j) { sum[j] = start[j]; });
        if (has_first) add_row(first.row(i));
        if (__builtin_expect(bool(second), 0)) add_row(second.row(i));
        if (gathers) add_row(of_receivers.row(receivers[i])), add_row(of_senders.row(senders[i]));
        unrolled<vectors>([&] HEPTRKX_EACH(j) { store(out.row(i) + c + j * kLanes, sum[j]); });
      }
    });
  }

  const Operand out_, first_, second_;
  const ptrdiff_t bias_;
  Sweep::Pair gathered_{};
};

// The edges' rows, summed by receiver and by sender. The sums are whole once the sweep has ended.
class Sum : public Step {
 public:
  explicit Sum(Reader& reader) : rows_(reader.operand(0)), index_(reader.sweep().sums.size()) {
    reader.sweep().sums.push_back(reader.pair(kWritten, rows_.width));
  }

  void take(Tile& tile) const override {
    tile.sums[index_].add(tile.ends(0), tile.ends(1), tile[rows_]);
  }

 private:
  const Operand rows_;
  const size_t index_;
};

// The gradient of a vector += the sum of all rows
class Total : public Step {
 public:
  explicit Total(Reader& reader)
      : rows_(reader.operand(0)), gradient_(reader.gradient(1, rows_.width)) {
    reader.require(gradient_ >= 0, "a total goes nowhere");
  }

  void take(Tile& tile) const override {
    const Rows rows = tile[rows_];
    float* const total = tile.gradients + gradient_;
    by_columns(rows.width, [&] HEPTRKX_COLUMNS {
      Vec sum[vectors] = {};
      for (int i = 0; i < rows.count; ++i)
        for (int j = 0; j < vectors; ++j) sum[j] += load(rows.row(i) + c + j * kLanes);
      add_vectors(total + c, sum);
    });
  }

 private:
  const Operand rows_;
  const ptrdiff_t gradient_;
};

}  // namespace

HEPTRKX_STEP(STEP_PRODUCT, Product)
HEPTRKX_STEP(STEP_OUTER_PRODUCT, OuterProduct)
HEPTRKX_STEP(STEP_ADD, Add)
HEPTRKX_STEP(STEP_SUM, Sum)
HEPTRKX_STEP(STEP_TOTAL, Total)

}  // namespace heptrkx::network
