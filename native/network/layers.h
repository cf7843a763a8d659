// The parts of a Block's forward pass over one tile, which the backward pass repeats.
//
// A norm's first step, taking each row's mean away, is linear. So it is done once to w2 and b2, and
// to their gradients, and never to a row.
#pragma once

#include <numeric>

#include "products.h"
#include "sweep.h"

namespace heptrkx {

inline void centre_rows(float* matrix, int rows, int width) {
  for (float* row = matrix; row < matrix + size_t(rows) * width; row += width) {
    const float mean = float(std::accumulate(row, row + width, 0.) / width);
    for (int c = 0; c < width; ++c) row[c] -= mean;
  }
}

// A copy of a matrix or a vector, padded with zeros at its end. All zeros if `values` is null.
class Copy {
 public:
  Copy(const float* values, int rows, int width, bool centred = false)
      : storage_(ceil_div(size_t(rows) * width, kLanes), Vec{}) {
    float* const to = reinterpret_cast<float*>(storage_.data());
    if (values) std::copy_n(values, size_t(rows) * width, to);
    if (centred) centre_rows(to, rows, width);
  }
  const float* data() const { return reinterpret_cast<const float*>(storage_.data()); }

 private:
  std::vector<Vec> storage_;
};

// Rows of node tables, looked up by the ends of the edges from one on.
class Lookup {
 public:
  Lookup(const float* const* tables, const Edges& edges, int64_t first, int64_t rows)
      : of_receivers_(tables[0]), of_senders_(tables[1]), last_(rows - first - 1) {
    if (tables[0]) receivers_ = edges.ends[0] + first, senders_ = edges.ends[1] + first;
  }
  explicit operator bool() const { return of_receivers_; }

  // Fetches the nodes that come into use with the edges [begin, end). In an arranged graph senders
  // are near their receivers: nearly all within a 64th of the way round.
  static void look_ahead(const float* const* tables, const Edges& edges, int64_t begin, int64_t end,
                         int width, Lookahead& ahead) {
    if (!tables[0] || begin >= end) return;
    const int64_t first = edges.ends[0][begin], stop = edges.ends[0][end - 1] + int64_t(1);
    const int64_t lead = std::min<int64_t>(edges.nodes / 64, (1 << 15) / width);
    if (stop - first > end - begin) return;  // more nodes than edges: most would not be used
    ahead.add(tables[0], first, stop, width);
    ahead.add(tables[1], first + lead, std::min(stop + lead, edges.nodes), width);
  }

  HEPTRKX_INLINE const float* receiver(int i, int width) const {
    return of_receivers_ + int64_t(receivers_[i]) * width;
  }
  // Senders are in no order, so each is fetched some edges before its use.
  HEPTRKX_INLINE const float* sender(int i, int width) const {
    constexpr int kAhead = 12;
    const int64_t later = senders_[std::min<int64_t>(i + kAhead, last_)];
    for (int c = 0; c < width; c += kLine / 4) __builtin_prefetch(of_senders_ + later * width + c);
    return of_senders_ + int64_t(senders_[i]) * width;
  }

 private:
  const float *of_receivers_, *of_senders_;
  const int32_t *receivers_ = nullptr, *senders_ = nullptr;
  int64_t last_;
};

class Layers {
 public:
  explicit Layers(const Block& block)
      : method{block.precision, block.activation == Activation::kRelu},
        gain(block.gain, 1, block.width),
        shift(block.shift, 1, block.width),
        head(block.head, 1, block.width),
        w2(block.w2, block.hidden, block.width, block.finish == Finish::kNorm),
        block_(block),
        b1_(block.b1, 1, block.hidden),
        b2_(block.b2, 1, block.width, block.finish == Finish::kNorm),
        w2_(Weight::of(w2.data(), block.hidden, block.width, method)) {
    const float* w1 = block.w1;
    for (const Matrix& input : block.inputs) {
      w1_.push_back(Weight::of(w1, input.width, block.hidden, method));
      w1 += size_t(input.width) * block.hidden;
    }
  }

  // The first layer, before its activation.
  HEPTRKX_STAGE void first(int64_t row, int rows, Tile tile, Lookahead& ahead) const {
    const float* const bias = b1_.data();
    Start start{bias, 0};
    if (block_.addend || block_.gathered[0] || block_.inputs.empty()) {
      const Lookup lookup(block_.gathered, block_.edges, row, block_.rows);
      const float* const addend = block_.addend ? block_.addend + row * tile.width : nullptr;
      with_width(tile.width, [=](auto hidden) {
        for (int i = 0; i < rows; ++i) {
          const float* receiver = lookup ? lookup.receiver(i, hidden) : nullptr;
          const float* sender = lookup ? lookup.sender(i, hidden) : nullptr;
          across(hidden, [&] HEPTRKX_LANES {
            Vec sum = load(bias + c);
            if (addend) sum += lanes.get(addend + i * hidden + c);
            if (lookup) sum += lanes.get(receiver + c) + lanes.get(sender + c);
            store(tile.row(i) + c, sum);
          });
        }
      });
      start = Start::of(tile);
    }
    for (size_t k = 0; k < w1_.size(); ++k, start = Start::of(tile)) {
      const Matrix& input = block_.inputs[k];
      w1_[k].multiply(Rows::of(input.data, row, rows, input.width), start, tile.data, tile.stride,
                      ahead);
    }
  }

  // The second layer, before its finish. For kNorm each row has a mean of zero.
  void second(Tile active, int rows, Tile tile, Lookahead& ahead) const {
    w2_.multiply(active.rows(rows), {b2_.data(), 0}, tile.data, tile.stride, ahead);
  }

  // The factor that gives each row of the second layer unit variance. Rows are padded with zeros.
  HEPTRKX_STAGE static void scales_of(Rows second, float* scales) {
    const int rows = second.count;
    RowSums squares;
    with_width(second.width, [&, second, rows](auto width) {
      for (int i = 0; i < rows; ++i) {
        const float* at = second.row(i);
        Vec sum = load(at) * load(at);
        for (int c = kLanes; c < width; c += kLanes) sum += load(at + c) * load(at + c);
        squares.parts[i] = sum;
      }
    });
    const float share = 1.f / second.width;
    squares.each(rows, [=](int i, Vec sums) {
      store(scales + i, 1.f / square_root(sums * share + kNormEpsilon));
    });
  }

  // The width that tiles and tasks are sized for.
  int widest() const { return std::max(block_.hidden, block_.width); }

  const Method method;
  const Copy gain, shift, head, w2;

 private:
  const Block& block_;
  const Copy b1_, b2_;
  const Weight w2_;
  std::vector<Weight> w1_;
};

}  // namespace heptrkx
