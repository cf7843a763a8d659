// A Block's forward pass, tile by tile.
#include "layers.h"

namespace heptrkx {
namespace {

void activate(const Block& block, const Tile& tile, int rows, float* kept) {
  const int hidden = block.hidden;
  const bool silu = block.activation == Activation::kSilu;
  with_width(hidden, [&](auto hidden) {
    for (int i = 0; i < rows; ++i) {
      float* at = tile.row(i);
      float* keep = kept ? kept + size_t(i) * hidden : nullptr;
      across(hidden, [&] HEPTRKX_LANES {
        const Vec x = load(at + c);
        if (keep) lanes.put(keep + c, x);
        store(at + c, silu ? x * sigmoid(x) : relu(x));
      });
    }
  });
}

template <Finish kFinish>
void finish(const Block& block, const Layers& layers, const Results& results, const Tile& tile,
            int64_t row, int rows) {
  const int width = block.width;
  const float *gain = layers.gain.data(), *shift = layers.shift.data(), *head = layers.head.data();
  const float* bases = block.residual ? block.inputs[0].data : block.base;
  float scales[kTileRows];
  if (kFinish == Finish::kNorm) layers.normalise(tile, rows, scales);
  with_width(width, [&](auto width) {
    for (int i = 0; i < rows; ++i) {
      const float* at = tile.row(i);
      const float* base = bases ? bases + (row + i) * width : nullptr;
      float* out = results.out + (row + i) * width;
      const float scale = kFinish == Finish::kNorm ? scales[i] : 1.f;
      Vec score{};
      across(width, [&] HEPTRKX_LANES {
        Vec y = load(at + c);
        if (kFinish == Finish::kNorm) y = y * scale * load(gain + c) + load(shift + c);
        if (kFinish == Finish::kRelu) {
          y = relu(y);
          score += y * load(head + c);
        }
        if (base) y += lanes.get(base + c);
        lanes.put(out + c, y);
      });
      if (results.scores) results.scores[row + i] = total(score);
    }
  });
}

void look_ahead(const Block& block, const Results& results, int64_t begin, int64_t end,
                Lookahead& ahead) {
  ahead.clear();
  ahead.add(block.addend, begin, end, block.hidden);
  for (const Matrix& input : block.inputs) ahead.add(input.data, begin, end, input.width);
  if (block.base != results.out) ahead.add(block.base, begin, end, block.width);
  ahead.add(results.first, begin, end, block.hidden);
  ahead.add(results.second, begin, end, block.width);
  ahead.add(results.out, begin, end, block.width);
}

}  // namespace

void forward(const Block& block, const Results& results, const Workers& workers) {
  const Layers layers(block);
  const NodeSums sums{block.edges, {results.sums[0], results.sums[1]}, block.width, results.out};
  Sweep(block.rows).run(workers, results.sums[0] ? &sums : nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(block.hidden) + Tile::floats(block.width));
    const Tile first = Tile::carve(memory, block.hidden), second = Tile::carve(memory, block.width);
    Lookahead ahead;
    task.tiles([&](int64_t row, int rows) {
      look_ahead(block, results, row + rows, std::min(row + 2 * rows, task.horizon), ahead);
      layers.first(row, rows, first, ahead);
      activate(block, first, rows, results.first ? results.first + row * block.hidden : nullptr);
      layers.second(first, rows, second, ahead);
      if (results.second) write_tile(second, results.second + row * block.width, rows, block.width);
      const auto finisher = block.finish == Finish::kNorm   ? finish<Finish::kNorm>
                            : block.finish == Finish::kRelu ? finish<Finish::kRelu>
                                                            : finish<Finish::kLinear>;
      finisher(block, layers, results, second, row, rows);
    });
  });
}

}  // namespace heptrkx
