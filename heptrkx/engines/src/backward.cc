// A Block's backward pass, tile by tile. Hidden values are read back, or rebuilt in cache.
#include "layers.h"

namespace heptrkx {
namespace {

class Backward {
 public:
  Backward(const Block& block, const Upstream& upstream, const Gradients& gradients)
      : block_(block),
        up_(upstream),
        down_(gradients),
        layers_(block),
        w2_transposed_(columns_of(block.w2, block.width), block.width, block.hidden) {
    size_t offset = 0;
    for (const Matrix& input : block.inputs) {
      w1_transposed_.emplace_back(columns_of(block.w1 + offset, block.hidden), block.hidden,
                                  input.width);
      w1_.push_back(sums_.reserve(gradients.w1 + offset, input.width, block.hidden));
      offset += size_t(input.width) * block.hidden;
      widest_ = std::max(widest_, input.width);
    }
    b1_ = sums_.reserve(gradients.b1, 1, block.hidden);
    w2_ = sums_.reserve(gradients.w2, block.hidden, block.width);
    b2_ = sums_.reserve(gradients.b2, 1, block.width);
    gain_ = sums_.reserve(gradients.gain, 1, block.width);
    shift_ = sums_.reserve(gradients.shift, 1, block.width);
    head_ = sums_.reserve(gradients.head, 1, block.width);
  }

  void run(const Workers& workers) {
    const Sweep sweep(block_.rows);
    const NodeSums gathered{
        block_.edges, {down_.gathered[0], down_.gathered[1]}, block_.hidden, nullptr};
    sums_.allocate(sweep.slots());
    sweep.run(workers, down_.gathered[0] ? &gathered : nullptr,
              [&](const Task& task) { run_task(task); });
    sums_.finish(workers);
  }

 private:
  struct Work {
    Tile active, slope, d_first;  // hidden wide
    Tile second, d_out;           // out wide; `second` turns into its own gradient
    Tile spare;
    float* sums;
    int64_t row;
    int rows;
    Lookahead ahead;
  };

  void run_task(const Task& task) const {
    const int hidden = block_.hidden, width = block_.width;
    float* memory =
        scratch<Tile>(3 * Tile::floats(hidden) + 2 * Tile::floats(width) + Tile::floats(widest_));
    Work w{Tile::carve(memory, hidden),
           Tile::carve(memory, hidden),
           Tile::carve(memory, hidden),
           Tile::carve(memory, width),
           Tile::carve(memory, width),
           Tile::carve(memory, widest_),
           sums_.of(task),
           0,
           0,
           {}};
    task.tiles([&](int64_t row, int rows) {
      w.row = row;
      w.rows = rows;
      look_ahead(row + rows, std::min(row + 2 * rows, task.horizon), w.ahead);
      restore_layers(w);
      collect_upstream(w);
      const Tile& d_second = through_finish(w);
      add_columns(d_second, rows, w.sums + b2_);
      Factor<Values>(w.active.data, w.active.stride, rows, hidden)
          .add_transposed_times(d_second, w.sums + w2_, d_second.stride, w.ahead);
      Factor<Derivatives>(d_second.data, d_second.stride, rows, width)
          .times(w2_transposed_, kFromZero, w.d_first.data, w.d_first.stride, w.ahead);
      through_activation(w, task.summands ? task.summands + (row - task.begin) * hidden : nullptr);
      add_columns(w.d_first, rows, w.sums + b1_);
      through_inputs(w);
    });
  }

  void look_ahead(int64_t begin, int64_t end, Lookahead& ahead) const {
    ahead.clear();
    ahead.add(up_.kept_first ? up_.kept_first : block_.addend, begin, end, block_.hidden);
    ahead.add(up_.kept_second, begin, end, block_.width);
    ahead.add(up_.out, begin, end, block_.width);
    ahead.add(down_.addend, begin, end, block_.hidden);
    ahead.add(down_.rewound, begin, end, block_.width);
    for (size_t k = 0; k < block_.inputs.size(); ++k) {
      ahead.add(block_.inputs[k].data, begin, end, block_.inputs[k].width);
      if (down_.inputs[k] != up_.out)
        ahead.add(down_.inputs[k], begin, end, block_.inputs[k].width);
    }
  }

  // Fills `active`, its derivative `slope` (for SiLU) and `second`.
  void restore_layers(Work& w) const {
    const int hidden = block_.hidden;
    const bool silu = block_.activation == Activation::kSilu;
    if (!up_.kept_first) layers_.first(w.row, w.rows, w.active, w.ahead);
    with_width(hidden, [&](auto hidden) {
      for (int i = 0; i < w.rows; ++i) {
        float *active = w.active.row(i), *slope = w.slope.row(i);
        const float* first = up_.kept_first ? up_.kept_first + (w.row + i) * hidden : active;
        across(hidden, [&] HEPTRKX_LANES {
          const Vec x = lanes.get(first + c);
          if (!silu) return store(active + c, relu(x));
          const Vec gate = sigmoid(x), y = x * gate;
          store(active + c, y);
          store(slope + c, gate + y * (1.f - gate));
        });
      }
    });
    if (up_.kept_second)
      read_tile(w.second, up_.kept_second + w.row * block_.width, w.rows, block_.width);
    else if (block_.finish != Finish::kLinear || down_.rewound)
      layers_.second(w.active, w.rows, w.second, w.ahead);
  }

  // The gradient of `out`, from its own users and through the sums and the scores.
  void collect_upstream(const Work& w) const {
    const int width = block_.width;
    const bool summed = up_.sums[0], scored = up_.scores;
    const float* head = layers_.head.data();
    const Lookup lookup{up_.sums, block_.edges, block_.rows};
    with_width(width, [&](auto width) {
      for (int i = 0; i < w.rows; ++i) {
        const int64_t row = w.row + i;
        float* to = w.d_out.row(i);
        const float* direct = up_.out + row * width;
        const float* receiver = summed ? lookup(0, row, width) : nullptr;
        const float* sender = summed ? lookup(1, row, width) : nullptr;
        const float score = scored ? up_.scores[row] : 0.f;
        across(width, [&] HEPTRKX_LANES {
          Vec sum = lanes.get(direct + c);
          if (summed) sum += lanes.get(receiver + c) + lanes.get(sender + c);
          if (scored) sum += score * load(head + c);
          store(to + c, sum);
        });
      }
    });
    if (down_.base) write_tile(w.d_out, down_.base + w.row * width, w.rows, width);
  }

  const Tile& through_finish(const Work& w) const {
    if (block_.finish == Finish::kRelu) {
      through_relu(w);
    } else if (block_.finish == Finish::kNorm) {
      through_norm(w);
    } else {
      if (down_.rewound) rewind(w, nullptr);
      return w.d_out;
    }
    return w.second;
  }

  void through_relu(const Work& w) const {
    for (int c = 0; c < w.second.width; c += kLanes) {
      Vec d_head{};
      for (int i = 0; i < w.rows; ++i) {
        const Vec y = relu(load(w.second.row(i) + c));
        if (up_.scores) d_head += up_.scores[w.row + i] * y;
        store(w.second.row(i) + c, y > Vec{} ? load(w.d_out.row(i) + c) : Vec{});
      }
      store(w.sums + head_ + c, load(w.sums + head_ + c) + d_head);
    }
  }

  void through_norm(const Work& w) const {
    const int width = block_.width, rows = w.rows;
    const float share = 1.f / width, *gain = layers_.gain.data();
    const Tile second = w.second, d_out = w.d_out;
    float scales[kTileRows], means[kTileRows], overlaps[kTileRows];
    layers_.normalise(second, rows, scales);
    if (down_.rewound) rewind(w, scales);
    for (int c = 0; c < second.width; c += kLanes) {
      Vec d_gain{}, d_shift{};
      for (int i = 0; i < rows; ++i) {
        const Vec unit = load(second.row(i) + c) * scales[i], d = load(d_out.row(i) + c);
        store(second.row(i) + c, unit);
        d_gain += d * unit;
        d_shift += d;
      }
      store(w.sums + gain_ + c, load(w.sums + gain_ + c) + d_gain);
      store(w.sums + shift_ + c, load(w.sums + shift_ + c) + d_shift);
    }
    for (int i = 0; i < rows; ++i) {
      Vec sum{}, overlap{};
      for (int c = 0; c < second.width; c += kLanes) {
        const Vec d_unit = load(d_out.row(i) + c) * load(gain + c);
        sum += d_unit;
        overlap += d_unit * load(second.row(i) + c);
      }
      means[i] = total(sum) * share;
      overlaps[i] = total(overlap) * share;
    }
    with_width(width, [&](auto width) {
      for (int i = 0; i < rows; ++i) {
        float* at = second.row(i);
        const float* d = d_out.row(i);
        const float mean = means[i], overlap = overlaps[i], scale = scales[i];
        across(width, [&] HEPTRKX_LANES {
          const Vec d_unit = load(d + c) * load(gain + c);
          store(at + c, lanes.mask((d_unit - mean - load(at + c) * overlap) * scale));
        });
      }
    });
  }

  // Takes this block's own contribution off its output. `scales` is given for kNorm.
  void rewind(const Work& w, const float* scales) const {
    const int width = block_.width;
    const float *gain = layers_.gain.data(), *shift = layers_.shift.data();
    with_width(width, [&](auto width) {
      for (int i = 0; i < w.rows; ++i) {
        const float *at = w.second.row(i), *out = block_.base + (w.row + i) * width;
        float* base = down_.rewound + (w.row + i) * width;
        across(width, [&] HEPTRKX_LANES {
          Vec y = load(at + c);
          if (scales) y = y * scales[i] * load(gain + c) + load(shift + c);
          lanes.put(base + c, lanes.get(out + c) - y);
        });
      }
    });
  }

  void through_activation(const Work& w, float* summands) const {
    const int hidden = block_.hidden;
    const bool silu = block_.activation == Activation::kSilu;
    with_width(hidden, [&](auto hidden) {
      for (int i = 0; i < w.rows; ++i) {
        float* at = w.d_first.row(i);
        const float* slope = (silu ? w.slope : w.active).row(i);
        const float* so_far = up_.addend ? up_.addend + (w.row + i) * hidden : nullptr;
        float* addend = down_.addend ? down_.addend + (w.row + i) * hidden : nullptr;
        float* summand = summands ? summands + size_t(i) * hidden : nullptr;
        across(hidden, [&] HEPTRKX_LANES {
          const Vec d_active = load(at + c), factor = load(slope + c);
          const Vec d = silu ? d_active * factor : factor > Vec{} ? d_active : Vec{};
          store(at + c, d);
          if (summand) lanes.put(summand + c, d);
          if (addend) lanes.put(addend + c, so_far ? d + lanes.get(so_far + c) : d);
        });
      }
    });
  }

  void through_inputs(Work& w) const {
    const Factor<Derivatives> d_first(w.d_first.data, w.d_first.stride, w.rows, block_.hidden);
    for (size_t k = 0; k < block_.inputs.size(); ++k) {
      const Matrix& input = block_.inputs[k];
      Factor<Values>(input.data + w.row * input.width, input.width, w.rows, input.width)
          .add_transposed_times(w.d_first, w.sums + w1_[k], w.d_first.stride, w.ahead);
      multiply_out(d_first, w1_transposed_[k], w.rows,
                   k == 0 && block_.residual ? w.d_out.itself() : kFromZero,
                   down_.inputs[k] + w.row * input.width, input.width, w.spare, w.ahead);
    }
  }

  static void add_columns(const Tile& tile, int rows, float* sums) {
    for (int c = 0; c < tile.width; c += kLanes) {
      Vec even{}, odd{};
      int i = 0;
      for (; i + 1 < rows; i += 2) {
        even += load(tile.row(i) + c);
        odd += load(tile.row(i + 1) + c);
      }
      if (i < rows) even += load(tile.row(i) + c);
      store(sums + c, load(sums + c) + (even + odd));
    }
  }

  const Block& block_;
  const Upstream& up_;
  const Gradients& down_;
  const Layers layers_;
  const Packed w2_transposed_;
  std::vector<Packed> w1_transposed_;
  int widest_ = 1;
  Accumulators sums_;
  std::vector<size_t> w1_;  // these and the next are offsets into a slot of sums_
  size_t b1_, w2_, b2_, gain_, shift_, head_;
};

}  // namespace

void backward(const Block& block, const Upstream& upstream, const Gradients& gradients,
              const Workers& workers) {
  Backward(block, upstream, gradients).run(workers);
}

}  // namespace heptrkx
