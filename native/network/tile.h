// A few dozen rows that stay in cache while a thread works on them.
#pragma once

#include <algorithm>
#include <memory>

#include "simd.h"

namespace heptrkx {

constexpr int kTileRows = 96;  // at most; a multiple of every panel's height and of the lanes

// Aligned memory that a thread keeps between calls, one buffer for each Purpose. It is not cleared,
// so only what is used becomes resident.
template <class Purpose>
float* scratch(size_t floats) {
  struct alignas(kLine) Line {
    float values[kLine / 4];
  };
  thread_local std::unique_ptr<Line[]> lines;
  thread_local size_t count = 0;
  const size_t needed = ceil_div(floats, kLine / 4);
  if (count < needed) lines.reset(), lines.reset(new Line[count = needed]);
  return reinterpret_cast<float*>(lines.get());
}

// Rows of `width` values, `stride` apart, in a tensor or a tile.
struct Rows {
  const float* data;
  ptrdiff_t stride;
  int count, width;

  static Rows of(const float* tensor, int64_t first, int count, int width) {
    return {tensor + first * width, width, count, width};
  }
  const float* row(int i) const { return data + i * stride; }
};

// Rows in a thread's scratch, padded to whole vectors. A spare line keeps wide ones off each
// other's cache sets.
struct Tile {
  float* data;
  int stride, width;

  static constexpr int stride_for(int width) {
    return padded(width) + (width > 32 ? kLine / 4 : 0);
  }
  static size_t floats(int width) { return size_t(kTileRows) * stride_for(width); }
  static Tile carve(float*& memory, int width) {
    const Tile tile{memory, stride_for(width), width};
    memory += floats(width);
    return tile;
  }
  float* row(int i) const { return data + i * stride; }
  Rows rows(int count) const { return {data, stride, count, width}; }
};

// How many rows make a tile. Those of narrow layers fit the first level of cache.
constexpr int tile_rows_for(int widest) { return widest > 32 ? kTileRows : kTileRows / 2; }

// Copies between a tile and the rows of a tensor.
HEPTRKX_STAGE inline void read_tile(Tile tile, const float* from, int rows) {
  with_width(tile.width, [=](auto width) {
    for (int i = 0; i < rows; ++i)
      across(width, [&] HEPTRKX_LANES { store(tile.row(i) + c, lanes.get(from + i * width + c)); });
  });
}

HEPTRKX_STAGE inline void write_tile(Tile tile, float* to, int rows) {
  with_width(tile.width, [=](auto width) {
    for (int i = 0; i < rows; ++i)
      across(width, [&] HEPTRKX_LANES { lanes.put(to + i * width + c, load(tile.row(i) + c)); });
  });
}

// Whether rows of a tensor can be written by `stream`.
inline bool can_stream(const float* to, int width) {
  return width % (kLine / 4) == 0 && reinterpret_cast<uintptr_t>(to) % kLine == 0;
}

// A number for each row of a tile, as the sum of a vector's lanes.
struct RowSums {
  Vec parts[kTileRows];

  // Calls body(first row, the sums of kLanes rows from there).
  template <class Body>
  HEPTRKX_INLINE void each(int rows, Body body) {
    for (int i = rows; i < padded(rows); ++i) parts[i] = Vec{};
    for (int i = 0; i < rows; i += kLanes) body(i, totals(parts + i));
  }
};

}  // namespace heptrkx
