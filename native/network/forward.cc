// A Block's forward pass, tile by tile.
#include "layers.h"

namespace heptrkx {
namespace {

// Where a pass over a tile is to stream what it reads, for the backward pass. Null if nothing is
// kept, or if the rows cannot be streamed and so have been copied here.
float* keep(Tile tile, float* tensor, int64_t row, int rows) {
  if (!tensor) return nullptr;
  float* const to = tensor + row * tile.width;
  if (can_stream(to, tile.width)) return to;
  write_tile(tile, to, rows);
  return nullptr;
}

HEPTRKX_STAGE void activate(Activation activation, Tile tile, int rows, float* kept) {
  with_width(tile.width, [=](auto hidden) {
    for (int i = 0; i < rows; ++i)
      for (int c = 0; c < hidden; c += kLanes) {
        const Vec x = load(tile.row(i) + c);
        if (kept) stream(kept + i * hidden + c, x);
        store(tile.row(i) + c, activation == Activation::kSilu ? x * sigmoid(x) : relu(x));
      }
  });
}

template <Finish kFinish>
void finish(const Block& block, const Layers& layers, const Results& results, Tile tile,
            int64_t row, int rows) {
  const float *gain = layers.gain.data(), *shift = layers.shift.data(), *head = layers.head.data();
  const float* base = block.residual ? block.inputs[0].data : block.base;
  if (base) base += row * tile.width;
  float* const out = results.out + row * tile.width;
  float* const kept = keep(tile, results.second, row, rows);
  float scales[kTileRows];
  RowSums scores;
  if (kFinish == Finish::kNorm) Layers::scales_of(tile.rows(rows), scales);
  with_width(tile.width, [=, &scales, &scores](auto width) {
    for (int i = 0; i < rows; ++i) {
      const float scale = kFinish == Finish::kNorm ? scales[i] : 1.f;
      Vec score{};
      across(width, [&] HEPTRKX_LANES {
        Vec y = load(tile.row(i) + c);
        if (kept) stream(kept + i * width + c, y);
        if (kFinish == Finish::kNorm) y = y * scale * load(gain + c) + load(shift + c);
        if (kFinish == Finish::kRelu) {
          y = relu(y);
          score += y * load(head + c);
        }
        if (base) y += lanes.get(base + i * width + c);
        lanes.put(out + i * width + c, y);
      });
      if (kFinish == Finish::kRelu) scores.parts[i] = score;
    }
  });
  if (kFinish == Finish::kRelu && results.scores)
    scores.each(rows, [&](int i, Vec sums) {
      Tail{std::min(kLanes, rows - i)}.put(results.scores + row + i, sums);
    });
}

void look_ahead(const Block& block, const Results& results, int64_t begin, int64_t end,
                Lookahead& ahead) {
  ahead.clear();
  Lookup::look_ahead(block.gathered, block.edges, begin, end, block.hidden, ahead);
  ahead.add(block.addend, begin, end, block.hidden);
  for (const Matrix& input : block.inputs)
    if (input.data != results.out) ahead.add(input.data, begin, end, input.width);
  if (block.base != results.out) ahead.add(block.base, begin, end, block.width);
  ahead.add(results.out, begin, end, block.width);
}

}  // namespace

void forward(const Block& block, const Results& results, const Workers& workers) {
  const Layers layers(block);
  const NodeTables tables{block.edges, {results.sums[0], results.sums[1]}, block.width};
  const auto finisher = block.finish == Finish::kNorm   ? finish<Finish::kNorm>
                        : block.finish == Finish::kRelu ? finish<Finish::kRelu>
                                                        : finish<Finish::kLinear>;
  const Sweep sweep(block.rows, layers.widest());
  sweep.run(workers, results.sums[0] ? &tables : nullptr, [&](const Task& task) {
    float* memory = scratch<Tile>(Tile::floats(block.hidden) + Tile::floats(block.width));
    const Tile first = Tile::carve(memory, block.hidden), second = Tile::carve(memory, block.width);
    Lookahead ahead;
    task.tiles([&](int64_t row, int rows, int64_t next_end) {
      look_ahead(block, results, row + rows, next_end, ahead);
      layers.first(row, rows, first, ahead);
      activate(block.activation, first, rows, keep(first, results.first, row, rows));
      layers.second(first, rows, second, ahead);
      finisher(block, layers, results, second, row, rows);
      if (task.sums) task.sums->add(row, Rows::of(results.out, row, rows, block.width));
    });
    end_streams();
  });
}

}  // namespace heptrkx
