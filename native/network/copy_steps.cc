// The steps that move numbers: copies of columns, and dropout.
#include "program.h"

namespace heptrkx::network {
namespace {

// out = some columns of one operand, then some of the next, and so on. An absent operand gives
// zeros. Either side may be in the caller's order of rows, which an arrangement has changed.
class Copy : public Step {
 public:
  explicit Copy(Reader& reader)
      : on_edges_(reader.sweep().on_edges),
        reads_given_(reader.flag()),
        writes_given_(reader.flag()),
        out_(reader.operand(kWritten | kUnpadded | kAnyRow * writes_given_)) {
    int filled = 0;
    for (int left = reader.count(); left; --left) {
      Piece piece{reader.operand(kOptional | kUnpadded | kAnyRow * reads_given_)};
      piece.count = reader.number(1, out_.width - filled);
      piece.first = reader.number(0, piece.from ? piece.from.width - piece.count : 0);
      filled += pieces_.emplace_back(piece).count;
      if (piece.from && reads_given_) reader.sweep().scattered.push_back(piece.from);
    }
    if (writes_given_) reader.sweep().scattered.push_back(out_);
    reader.require(filled == out_.width, "a copy leaves columns out");
  }

  void take(Tile& tile) const override {
    const int32_t* const given = tile.run.given[on_edges_];
    const auto rows_of = [&](const Operand& operand, bool is_given) {
      const int32_t* const places = operand && is_given && given ? given + tile.row : nullptr;
      return [places, rows = places ? tile.run.table(operand) : tile[operand]](int i) {
        return rows.row(places ? places[i] : i);
      };
    };
    const auto out = rows_of(out_, writes_given_);
    if (const int end = padded(out_.width); out_.width < end && end <= out_.stride)
      for (int i = 0; i < tile.rows; ++i) store(out(i) + end - kLanes, Vec{});
    int filled = 0;
    for (const Piece& piece : pieces_) {
      const auto from = rows_of(piece.from, reads_given_);
      const int whole = piece.count / kLanes * kLanes, rows = tile.rows;
      for (int i = 0; whole && i < rows; ++i)
        for (int c = 0; c < whole; c += kLanes)
          store(out(i) + filled + c, piece.from ? load(from(i) + piece.first + c) : Vec{});
      for (int c = whole; c < piece.count; ++c)
        for (int i = 0; i < rows; ++i)
          out(i)[filled + c] = piece.from ? from(i)[piece.first + c] : 0;
      filled += piece.count;
    }
  }

 private:
  struct Piece {
    Operand from;
    int count = 0, first = 0;
  };
  const bool on_edges_, reads_given_, writes_given_;
  const Operand out_;
  std::vector<Piece> pieces_;
};

// As heptrkx/models/dropout.py: the mask is a hash of the bits of each row's key, the layer and the
// column. It is its own gradient.
class Dropout : public Step {
 public:
  explicit Dropout(Reader& reader)
      : x_(reader.operand(0)),
        keys_(reader.operand(kUnpadded, 1)),
        out_(reader.operand(kWritten, x_.width)),
        layer_(reader.number(0, INT32_MAX)),
        rate_(reader.real()) {}

  void take(Tile& tile) const override {
    typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
    const Rows x = tile[x_], keys = tile[keys_], out = tile[out_];
    const float least = rate_ * (1 << 24), kept_share = 1 - rate_;
    for (int c = 0; c < x.width; c += kLanes) {
      Bits columns;
      for (int lane = 0; lane < kLanes; ++lane)
        columns[lane] = (layer_ * 65536 + c + lane) * 0x9E3779B9;
      for (int i = 0; i < x.count; ++i) {
        Bits bits = (Bits)broadcast(keys.row(i)) + columns;
        bits = (bits ^ bits >> 16) * 0x85EBCA6B;
        bits = (bits ^ bits >> 13) * 0xC2B2AE35;
        const Vec drawn = __builtin_convertvector((Ints)(bits >> 8), Vec);
        store(out.row(i) + c, drawn >= least ? load(x.row(i) + c) / kept_share : Vec{});
      }
    }
  }

 private:
  const Operand x_, keys_, out_;
  const uint32_t layer_;
  const float rate_;
};

}  // namespace

HEPTRKX_STEP(STEP_COPY, Copy)
HEPTRKX_STEP(STEP_DROPOUT, Dropout)

}  // namespace heptrkx::network
