// The parts of a Block's forward pass over one tile, which the backward pass repeats.
#pragma once

#include <cmath>

#include "sweep.h"

namespace heptrkx {

// A bias or other per-column vector, padded with zeros. All zeros if `values` is null.
class Row {
 public:
  Row(const float* values, int width) : storage_(padded(width), 0.f) {
    if (values) std::copy(values, values + width, storage_.begin());
  }
  const float* data() const { return storage_.data(); }

 private:
  std::vector<float> storage_;
};

// Rows of node tables, looked up by each edge's ends, and fetched some edges before their use.
struct Lookup {
  const float* const* tables;
  const Edges& edges;
  int64_t rows;

  HEPTRKX_INLINE const float* operator()(int end, int64_t row, int width) const {
    constexpr int kAhead = 8;
    const float* later = at(end, std::min(row + kAhead, rows - 1), width);
    for (int c = 0; c < width; c += kLine / 4) __builtin_prefetch(later + c);
    return at(end, row, width);
  }
  HEPTRKX_INLINE const float* at(int end, int64_t row, int width) const {
    return tables[end] + int64_t(edges.ends[end][row]) * width;
  }
};

class Layers {
 public:
  explicit Layers(const Block& block)
      : gain(block.gain, block.width),
        shift(block.shift, block.width),
        head(block.head, block.width),
        block_(block),
        b1_(block.b1, block.hidden),
        b2_(block.b2, block.width),
        w2_(rows_of(block.w2, block.width), block.hidden, block.width) {
    const float* w1 = block.w1;
    for (const Matrix& input : block.inputs) {
      w1_.emplace_back(rows_of(w1, block.hidden), input.width, block.hidden);
      w1 += size_t(input.width) * block.hidden;
    }
  }

  // The first layer, before its activation.
  void first(int64_t row, int rows, const Tile& tile, Lookahead& ahead) const {
    const int hidden = block_.hidden;
    const float* bias = b1_.data();
    Start start{bias, 0};
    if (block_.addend || block_.gathered[0] || block_.inputs.empty()) {
      const bool gathers = block_.gathered[0];
      const Lookup lookup{block_.gathered, block_.edges, block_.rows};
      with_width(hidden, [&](auto hidden) {
        for (int i = 0; i < rows; ++i) {
          float* to = tile.row(i);
          const float* addend = block_.addend ? block_.addend + (row + i) * hidden : nullptr;
          const float* receiver = gathers ? lookup(0, row + i, hidden) : nullptr;
          const float* sender = gathers ? lookup(1, row + i, hidden) : nullptr;
          across(hidden, [&] HEPTRKX_LANES {
            Vec sum = load(bias + c);
            if (addend) sum += lanes.get(addend + c);
            if (gathers) sum += lanes.get(receiver + c) + lanes.get(sender + c);
            store(to + c, sum);
          });
        }
      });
      start = tile.itself();
    }
    for (size_t k = 0; k < w1_.size(); ++k, start = tile.itself()) {
      const Matrix& input = block_.inputs[k];
      Factor<Values>(input.data + row * input.width, input.width, rows, input.width)
          .times(w1_[k], start, tile.data, tile.stride, ahead);
    }
  }

  // The second layer, before its finish.
  void second(const Tile& active, int rows, const Tile& tile, Lookahead& ahead) const {
    Factor<Values>(active.data, active.stride, rows, block_.hidden)
        .times(w2_, {b2_.data(), 0}, tile.data, tile.stride, ahead);
  }

  // Gives each row zero mean and unit variance, and leaves the factor used in `scales`.
  // Separate loops let the rows' long chains of dependent steps overlap.
  void normalise(const Tile& tile, int rows, float* scales) const {
    const int width = block_.width;
    const float share = 1.f / width;
    with_width(width, [&](auto width) {
      for (int i = 0; i < rows; ++i) {
        const float* at = tile.row(i);
        Vec sum{};
        across(width, [&] HEPTRKX_LANES { sum += load(at + c); });
        scales[i] = total(sum) * share;
      }
    });
    with_width(width, [&](auto width) {
      for (int i = 0; i < rows; ++i) {
        float* at = tile.row(i);
        const float mean = scales[i];
        Vec squares{};
        across(width, [&] HEPTRKX_LANES {
          const Vec centred = lanes.mask(load(at + c) - mean);
          squares += centred * centred;
          store(at + c, centred);
        });
        scales[i] = total(squares) * share;
      }
    });
    for (int i = 0; i < rows; ++i) scales[i] = 1.f / std::sqrt(scales[i] + kNormEpsilon);
  }

  const Row gain, shift, head;

 private:
  const Block& block_;
  const Row b1_, b2_;
  const Packed w2_;
  std::vector<Packed> w1_;
};

}  // namespace heptrkx
