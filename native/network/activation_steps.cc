// Activations and norms, and their gradients.
//
// Where a backward pass will need such a step's input, the step also writes a `copy` of it. That
// goes past the cache, since nothing reads it soon.
#include "program.h"

namespace heptrkx::network {
namespace {

constexpr float kNormEpsilon = 1e-5f;

Operand read_copy(Reader& reader, int width) {
  return reader.operand(kWritten | kOptional | kStreamed, width);
}

// Returns the rows that a step is to stream to as it goes. Any that it cannot are copied here.
Rows to_stream(Rows copy, Rows x) {
  if (reinterpret_cast<uintptr_t>(copy.data) % kLine == 0) return copy;
  for (int i = 0; i < x.count; ++i) std::copy_n(x.row(i), padded(x.width), copy.row(i));
  return {};
}

// out = relu(x) or silu(x), and for the latter its `slope`, which is 1 / 2 past a row's end
class Activate : public Step {
 public:
  explicit Activate(Reader& reader)
      : x_(reader.operand(0)),
        out_(reader.operand(kWritten, x_.width)),
        slope_(reader.operand(kWritten | kOptional, x_.width)),
        copy_(read_copy(reader, x_.width)),
        is_silu_(reader.flag()) {}

  void take(Tile& tile) const override {
    Rows x = tile[x_];
    const Rows out = tile[out_], slope = tile[slope_], copy = to_stream(tile[copy_], x);
    const auto is_dense = [&](Rows rows) { return !rows || rows.stride == padded(x.width); };
    if (is_dense(x) && is_dense(out) && is_dense(slope) && is_dense(copy))
      x.width = x.count * x.stride, x.count = 1;
    if (!is_silu_) return rectify(x, out);
    if (slope) return (copy ? silu<true, true> : silu<true, false>)(x, out, slope, copy);
    (copy ? silu<false, true> : silu<false, false>)(x, out, slope, copy);
  }

 private:
  HEPTRKX_STAGE static void rectify(Rows x, Rows out) {
    for (int i = 0; i < x.count; ++i)
      for (int c = 0; c < x.width; c += kLanes) store(out.row(i) + c, relu(load(x.row(i) + c)));
  }

  template <bool kSlopes, bool kCopies>
  HEPTRKX_STAGE static void silu(Rows x, Rows out, Rows slope, Rows copy) {
    for (int i = 0; i < x.count; ++i)
      by_columns<kLanes == 16 ? 8 : 6>(x.width, [&] HEPTRKX_COLUMNS {
        Vec gate[vectors];
        for (int j = 0; j < vectors; ++j) {
          gate[j] = load(x.row(i) + c + j * kLanes);
          if (kCopies) stream(copy.row(i) + c + j * kLanes, gate[j]);
        }
        sigmoids(gate);
        for (int j = 0; j < vectors; ++j) {
          const Vec y = load(x.row(i) + c + j * kLanes) * gate[j];
          store(out.row(i) + c + j * kLanes, y);
          if (kSlopes) store(slope.row(i) + c + j * kLanes, y + gate[j] - y * gate[j]);
        }
      });
  }

  const Operand x_, out_, slope_, copy_;
  const bool is_silu_;
};

// out = d times the slope, or d where the ReLU's output is positive. The sum of out's rows is the
// gradient of the bias before the activation.
class Gate : public Step {
 public:
  explicit Gate(Reader& reader)
      : d_(reader.operand(0)),
        factor_(reader.operand(0, d_.width)),
        out_(reader.operand(kWritten, d_.width)),
        is_slope_(reader.flag()),
        total_(reader.gradient(1, d_.width)) {}

  void take(Tile& tile) const override {
    float* const total = total_ < 0 ? nullptr : tile.gradients + total_;
    if (!is_slope_) return gate<false>(tile[d_], tile[factor_], tile[out_], total);
    with_fixed_width([=](auto... all) { gate<true>(all..., total); }, tile[d_], tile[factor_],
                     tile[out_]);
  }

 private:
  template <bool kIsSlope, class Any>
  HEPTRKX_STAGE static void gate(Any d, Any factor, Any out, float* total) {
    by_columns(d.width, [&] HEPTRKX_COLUMNS {
      Vec sum[vectors] = {};
      for (int i = 0; i < d.count; ++i)
        for (int j = 0, at = c; j < vectors; ++j, at += kLanes) {
          const Vec given = load(d.row(i) + at), by = load(factor.row(i) + at);
          const Vec passed = kIsSlope ? given * by : by > Vec{} ? given : Vec{};
          store(out.row(i) + at, passed), sum[j] += passed;
        }
      if (total) add_vectors(total + c, sum);
    });
  }

  const Operand d_, factor_, out_;
  const bool is_slope_;
  const ptrdiff_t total_;
};

// The factor that gives a row of mean zero a variance of one, from the sum of its squares.
HEPTRKX_INLINE Vec scale_of(Vec squares, int width) {
  return 1.f / square_root(squares * (1.f / width) + kNormEpsilon);
}

// out = base + or - (x / its deviation * gain + shift). Each row of x has a mean of zero.
class Norm : public Step {
 public:
  explicit Norm(Reader& reader)
      : x_(reader.operand(0)),
        base_(reader.operand(kOptional, x_.width)),
        out_(reader.operand(kWritten, x_.width)),
        copy_(read_copy(reader, x_.width)),
        gain_(reader.matrix(1, x_.width).at),
        shift_(reader.matrix(1, x_.width).at),
        sign_(reader.flag() ? -1 : 1) {}

  void take(Tile& tile) const override {
    const Rows copy = to_stream(tile[copy_], tile[x_]);
    const auto normalise_all = [&](auto... all) {
      with_constant(bool(copy), [&](auto copies) {
        with_constant(bool(base_),
                      [&](auto adds) { normalise(tile.run.packed, copies, adds, all...); });
      });
    };
    with_fixed_width(normalise_all, tile[x_], tile[base_], tile[out_], copy);
  }

 private:
  template <class Copies, class Adds, class Any>
  HEPTRKX_STAGE void normalise(const float* packed, Copies copies, Adds adds, Any x, Any base,
                               Any out, Any copy) const {
    RowSums squares;
    by_columns(x.width, [&] HEPTRKX_COLUMNS {
      for (int i = 0; i < x.count; ++i) {
        Vec sum = c ? squares.parts[i] : Vec{};
        for (int j = 0, at = c; j < vectors; ++j, at += kLanes) {
          const Vec value = load(x.row(i) + at);
          if (copies) stream(copy.row(i) + at, value);
          sum += value * value;
        }
        squares.parts[i] = sum;
      }
    });
    float scales[kTileRows];
    squares.each(x.count, [&](int i, Vec sums) { store(scales + i, scale_of(sums, x.width)); });
    by_columns(x.width, [&] HEPTRKX_COLUMNS {
      Vec gain[vectors], shift[vectors];
      for (int j = 0, at = c; j < vectors; ++j, at += kLanes) {
        gain[j] = load(packed + gain_ + at) * sign_, shift[j] = load(packed + shift_ + at) * sign_;
      }
      for (int i = 0; i < x.count; ++i) {
        const Vec scale = splat(scales[i]);
        for (int j = 0, at = c; j < vectors; ++j, at += kLanes) {
          const Vec y = load(x.row(i) + at) * scale * gain[j] + shift[j];
          store(out.row(i) + at, adds ? y + load(base.row(i) + at) : y);
        }
      }
    });
  }

  const Operand x_, base_, out_, copy_;
  const size_t gain_, shift_;
  const float sign_;
};

// out = the gradient of a Norm's x, from d, that of its output. It also adds to the gradients of
// the gain, the shift, and the bias before the norm.
class NormGradient : public Step {
 public:
  explicit NormGradient(Reader& reader)
      : x_(reader.operand(0)),
        d_(reader.operand(0, x_.width)),
        out_(reader.operand(kWritten, x_.width)),
        gain_(reader.matrix(1, x_.width).at),
        d_gain_(reader.gradient(1, x_.width)),
        d_shift_(reader.gradient(1, x_.width)),
        total_(reader.gradient(1, x_.width)) {
    reader.require(d_gain_ >= 0 && d_shift_ >= 0, "a norm's gradients go nowhere");
  }

  void take(Tile& tile) const override {
    with_fixed_width([&](auto... all) { through(tile, all...); }, tile[x_], tile[d_], tile[out_]);
  }

 private:
  template <class Any>
  HEPTRKX_STAGE void through(const Tile& tile, Any x, Any d, Any out) const {
    const float* const gains = tile.run.packed + gain_;
    RowSums squares, overlaps;
    by_columns(x.width, [&] HEPTRKX_COLUMNS {
      Vec gain[vectors], d_shift[vectors] = {};
      for (int j = 0; j < vectors; ++j) gain[j] = load(gains + c + j * kLanes);
      for (int i = 0; i < x.count; ++i) {
        Vec square = c ? squares.parts[i] : Vec{}, overlap = c ? overlaps.parts[i] : Vec{};
        for (int j = 0, at = c; j < vectors; ++j, at += kLanes) {
          const Vec value = load(x.row(i) + at), given = load(d.row(i) + at);
          square += value * value, overlap += given * gain[j] * value, d_shift[j] += given;
        }
        squares.parts[i] = square, overlaps.parts[i] = overlap;
      }
      add_vectors(tile.gradients + d_shift_ + c, d_shift);
    });
    float scales[kTileRows], pulls[kTileRows];  // how much of a row the variance takes from its own
    squares.each(x.count, [&](int i, Vec sums) { store(scales + i, scale_of(sums, x.width)); });
    overlaps.each(x.count, [&](int i, Vec sums) {
      const Vec scale = load(scales + i);
      store(pulls + i, sums * (1.f / x.width) * scale * scale * scale);
    });
    by_columns<2>(x.width, [&] HEPTRKX_COLUMNS {
      Vec gain[vectors], d_gain[vectors] = {}, total[vectors] = {};
      for (int j = 0; j < vectors; ++j) gain[j] = load(gains + c + j * kLanes);
      for (int i = 0; i < x.count; ++i) {
        const Vec scale = splat(scales[i]), pull = splat(pulls[i]);
        for (int j = 0, at = c; j < vectors; ++j, at += kLanes) {
          const Vec value = load(x.row(i) + at), scaled = load(d.row(i) + at) * scale;
          const Vec d_x = scaled * gain[j] - value * pull;
          d_gain[j] += scaled * value, total[j] += d_x;
          store(out.row(i) + at, d_x);
        }
      }
      add_vectors(tile.gradients + d_gain_ + c, d_gain);
      if (total_ >= 0) add_vectors(tile.gradients + total_ + c, total);
    });
  }

  const Operand x_, d_, out_;
  const size_t gain_;
  const ptrdiff_t d_gain_, d_shift_, total_;
};

}  // namespace

HEPTRKX_STEP(STEP_ACTIVATE, Activate)
HEPTRKX_STEP(STEP_GATE, Gate)
HEPTRKX_STEP(STEP_NORM, Norm)
HEPTRKX_STEP(STEP_NORM_GRADIENT, NormGradient)

}  // namespace heptrkx::network
