// A Block's backward pass, tile by tile. Hidden values are read back, or rebuilt in cache.
#include "layers.h"

namespace heptrkx {
namespace {

HEPTRKX_INLINE void add_to(float* sums, Vec more) { store(sums, load(sums) + more); }

class Backward {
 public:
  Backward(const Block& block, const Upstream& upstream, const Gradients& gradients)
      : block_(block),
        up_(upstream),
        down_(gradients),
        layers_(block),
        w2_transposed_(
            Weight::transposed(layers_.w2.data(), block.hidden, block.width, layers_.method)) {
    size_t offset = 0;
    for (const Matrix& input : block.inputs) {
      if (!gradients.inputs.empty())
        w1_transposed_.push_back(
            Weight::transposed(block.w1 + offset, input.width, block.hidden, layers_.method));
      w1_.push_back(sums_.reserve(gradients.w1 + offset, input.width, block.hidden));
      offset += size_t(input.width) * block.hidden;
      widest_input_ = std::max(widest_input_, input.width);
    }
    b1_ = sums_.reserve(gradients.b1, 1, block.hidden);
    w2_ = sums_.reserve(gradients.w2, block.hidden, block.width);
    b2_ = sums_.reserve(gradients.b2, 1, block.width);
    gain_ = sums_.reserve(gradients.gain, 1, block.width);
    shift_ = sums_.reserve(gradients.shift, 1, block.width);
    head_ = sums_.reserve(gradients.head, 1, block.width);
  }

  void run(const Workers& workers) {
    const Sweep sweep(block_.rows, layers_.widest());
    const NodeTables gathered{block_.edges, {down_.gathered[0], down_.gathered[1]}, block_.hidden};
    sums_.allocate(sweep.slots());
    sweep.run(workers, down_.gathered[0] ? &gathered : nullptr,
              [&](const Task& task) { run_task(task); });
    sums_.finish(workers);
    if (block_.finish == Finish::kNorm) {
      centre_rows(down_.w2, block_.hidden, block_.width);
      centre_rows(down_.b2, 1, block_.width);
    }
  }

 private:
  struct Work {
    Tile active, slope;    // hidden wide; `active` turns into the gradient of the first layer
    Tile d_second, d_out;  // out wide
    Tile spare;
    float* sums;
    int64_t row;
    int rows;
    Lookahead ahead;
    Rows second;  // in d_second, or where they were kept
  };

  void run_task(const Task& task) const {
    const int hidden = block_.hidden, width = block_.width;
    float* memory = scratch<Tile>(2 * Tile::floats(hidden) + 2 * Tile::floats(width) +
                                  Tile::floats(widest_input_));
    Work w{Tile::carve(memory, hidden),
           Tile::carve(memory, hidden),
           Tile::carve(memory, width),
           Tile::carve(memory, width),
           Tile::carve(memory, widest_input_),
           sums_.of(task),
           0,
           0,
           {},
           {}};
    task.tiles([&](int64_t row, int rows, int64_t next_end) {
      w.row = row;
      w.rows = rows;
      look_ahead(row + rows, next_end, w.ahead);
      restore_layers(w);
      collect_upstream(w);
      const Rows d_second = through_finish(w).rows(rows);
      add_outer_products(w.active.rows(rows), d_second, w.sums + w2_, layers_.method, w.ahead);
      w2_transposed_.multiply(d_second, kFromZero, w.active.data, w.active.stride, w.ahead);
      through_activation(w);
      if (task.sums) task.sums->add(row, w.active.rows(rows));
      if (down_.addend) to_addend(w);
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
    for (const Matrix& input : block_.inputs) ahead.add(input.data, begin, end, input.width);
    for (size_t k = 0; k < down_.inputs.size(); ++k)
      if (down_.inputs[k] != up_.out)
        ahead.add(down_.inputs[k], begin, end, block_.inputs[k].width);
  }

  // Fills `active`, its derivative `slope`, and `second`.
  HEPTRKX_STAGE void restore_layers(Work& w) const {
    const Tile active = w.active, slope = w.slope;
    const bool silu = block_.activation == Activation::kSilu;
    if (!up_.kept_first) layers_.first(w.row, w.rows, active, w.ahead);
    const Rows first = up_.kept_first ? Rows::of(up_.kept_first, w.row, w.rows, block_.hidden)
                                      : active.rows(w.rows);
    with_width(block_.hidden, [=](auto hidden) {
      for (int i = 0; i < first.count; ++i)
        across(hidden, [&] HEPTRKX_LANES {
          const Vec x = lanes.get(first.row(i) + c);
          if (silu) {
            const Vec gate = sigmoid(x), y = x * gate;
            store(active.row(i) + c, y);
            store(slope.row(i) + c, gate + y * (1.f - gate));
          } else {
            store(active.row(i) + c, relu(x));
            store(slope.row(i) + c, x > Vec{} ? splat(1.f) : Vec{});
          }
        });
    });
    w.second = w.d_second.rows(w.rows);
    if (up_.kept_second && block_.width == padded(block_.width))
      w.second = Rows::of(up_.kept_second, w.row, w.rows, block_.width);
    else if (up_.kept_second)
      read_tile(w.d_second, up_.kept_second + w.row * block_.width, w.rows);
    else if (block_.finish != Finish::kLinear || down_.rewound)
      layers_.second(active, w.rows, w.d_second, w.ahead);
  }

  // The gradient of `out`, from its own users and through the sums and the scores.
  HEPTRKX_STAGE void collect_upstream(const Work& w) const {
    const Tile d_out = w.d_out;
    const Rows direct = Rows::of(up_.out, w.row, w.rows, block_.width);
    const float *head = layers_.head.data(), *scores = up_.scores ? up_.scores + w.row : nullptr;
    const Lookup lookup(up_.sums, block_.edges, w.row, block_.rows);
    with_width(block_.width, [=](auto width) {
      for (int i = 0; i < direct.count; ++i) {
        const float* receiver = lookup ? lookup.receiver(i, width) : nullptr;
        const float* sender = lookup ? lookup.sender(i, width) : nullptr;
        across(width, [&] HEPTRKX_LANES {
          Vec sum = lanes.get(direct.row(i) + c);
          if (lookup) sum += lanes.get(receiver + c) + lanes.get(sender + c);
          if (scores) sum += scores[i] * load(head + c);
          store(d_out.row(i) + c, sum);
        });
      }
    });
    if (down_.base) write_tile(d_out, down_.base + w.row * block_.width, w.rows);
  }

  // The gradient of the second layer, which is also added to that of its bias.
  const Tile& through_finish(const Work& w) const {
    if (block_.finish == Finish::kLinear) {
      if (down_.rewound) rewind(w, nullptr);
      for (int c = 0; c < block_.width; c += kLanes) {
        Vec d_bias{};
        for (int i = 0; i < w.rows; ++i) d_bias += load(w.d_out.row(i) + c);
        add_to(w.sums + b2_ + c, d_bias);
      }
      return w.d_out;
    }
    block_.finish == Finish::kRelu ? through_relu(w) : through_norm(w);
    return w.d_second;
  }

  void through_relu(const Work& w) const {
    const Rows second = w.second;
    const Tile d_second = w.d_second, d_out = w.d_out;
    const float* const scores = up_.scores ? up_.scores + w.row : nullptr;
    for (int c = 0, rows = w.rows; c < second.width; c += kLanes) {
      Vec d_head{}, d_bias{};
      for (int i = 0; i < rows; ++i) {
        const Vec y = relu(load(second.row(i) + c)), d = y > Vec{} ? load(d_out.row(i) + c) : Vec{};
        if (scores) d_head += scores[i] * y;
        d_bias += d;
        store(d_second.row(i) + c, d);
      }
      add_to(w.sums + head_ + c, d_head);
      add_to(w.sums + b2_ + c, d_bias);
    }
  }

  HEPTRKX_STAGE void through_norm(const Work& w) const {
    const int rows = w.rows;
    const float share = 1.f / block_.width, *gain = layers_.gain.data();
    const Rows second = w.second;
    const Tile d_second = w.d_second, d_out = w.d_out;
    float scales[kTileRows], pulls[kTileRows];  // how much of a row the variance takes from its own
    Layers::scales_of(second, scales);
    if (down_.rewound) rewind(w, scales);
    RowSums overlaps;
    with_width(block_.width, [=, &overlaps](auto width) {
      for (int i = 0; i < rows; ++i) {
        auto term = [&](int c) { return load(d_out.row(i) + c) * load(gain + c); };
        Vec sum = term(0) * load(second.row(i));
        for (int c = kLanes; c < width; c += kLanes) sum += term(c) * load(second.row(i) + c);
        overlaps.parts[i] = sum;
      }
    });
    overlaps.each(rows, [&](int i, Vec sums) {
      const Vec scale = load(scales + i);
      store(pulls + i, sums * share * scale * scale * scale);
    });
    for (int c = 0; c < second.width; c += kLanes) {
      const Vec gains = load(gain + c);
      Vec d_gain{}, d_shift{}, d_bias{};
      for (int i = 0; i < rows; ++i) {
        const Vec x = load(second.row(i) + c), d = load(d_out.row(i) + c), scaled = d * scales[i];
        const Vec d_x = scaled * gains - x * pulls[i];
        d_gain += scaled * x;
        d_shift += d;
        d_bias += d_x;
        store(d_second.row(i) + c, d_x);
      }
      add_to(w.sums + gain_ + c, d_gain);
      add_to(w.sums + shift_ + c, d_shift);
      add_to(w.sums + b2_ + c, d_bias);
    }
  }

  // Takes this block's own contribution off its output. `scales` is given for kNorm.
  void rewind(const Work& w, const float* scales) const {
    const Rows second = w.second;
    const float *gain = layers_.gain.data(), *shift = layers_.shift.data();
    const float* const out = block_.base + w.row * second.width;
    float* const base = down_.rewound + w.row * second.width;
    with_width(second.width, [=](auto width) {
      for (int i = 0; i < second.count; ++i)
        across(width, [&] HEPTRKX_LANES {
          Vec y = load(second.row(i) + c);
          if (scales) y = y * scales[i] * load(gain + c) + load(shift + c);
          lanes.put(base + i * width + c, lanes.get(out + i * width + c) - y);
        });
    });
  }

  HEPTRKX_STAGE void through_activation(const Work& w) const {
    const Tile d_first = w.active, slope = w.slope;
    auto row = [=](int i, int c) __attribute__((always_inline)) {
      const Vec d = load(d_first.row(i) + c) * load(slope.row(i) + c);
      store(d_first.row(i) + c, d);
      return d;
    };
    for (int c = 0, rows = w.rows; c < d_first.width; c += kLanes) {
      Vec even{}, odd{};  // two chains of additions overlap
      int i = 0;
      for (; i + 1 < rows; i += 2) even += row(i, c), odd += row(i + 1, c);
      if (i < rows) even += row(i, c);
      add_to(w.sums + b1_ + c, even + odd);
    }
  }

  void to_addend(const Work& w) const {
    const Rows d_first = w.active.rows(w.rows);
    const float* const so_far = up_.addend ? up_.addend + w.row * d_first.width : nullptr;
    float* const to = down_.addend + w.row * d_first.width;
    with_width(d_first.width, [=](auto hidden) {
      for (int i = 0; i < d_first.count; ++i)
        across(hidden, [&] HEPTRKX_LANES {
          const Vec d = load(d_first.row(i) + c);
          lanes.put(to + i * hidden + c, so_far ? d + lanes.get(so_far + i * hidden + c) : d);
        });
    });
  }

  HEPTRKX_STAGE void through_inputs(Work& w) const {
    const Rows d_first = w.active.rows(w.rows);
    for (size_t k = 0; k < block_.inputs.size(); ++k) {
      const Matrix& input = block_.inputs[k];
      add_outer_products(Rows::of(input.data, w.row, w.rows, input.width), d_first, w.sums + w1_[k],
                         layers_.method, w.ahead);
      if (down_.inputs.empty()) continue;
      w1_transposed_[k].multiply_out(d_first,
                                     k == 0 && block_.residual ? Start::of(w.d_out) : kFromZero,
                                     down_.inputs[k] + w.row * input.width, w.spare, w.ahead);
    }
  }

  const Block& block_;
  const Upstream& up_;
  const Gradients& down_;
  const Layers layers_;
  const Weight w2_transposed_;
  std::vector<Weight> w1_transposed_;
  int widest_input_ = 1;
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
