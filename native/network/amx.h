// Products of bfloat16 pairs on AMX, whose eight registers each hold 16 rows of 16 lanes.
//
// HEPTRKX_EMULATED_AMX puts arrays in the registers' place, so that any CPU can test all of this
// but the instructions themselves.
#pragma once

#include "bfloat16.h"
#include "matmul.h"

#if defined(HEPTRKX_AVX512_BF16) && defined(__AMX_BF16__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>
#define HEPTRKX_AMX
#elif defined(HEPTRKX_EMULATED_AMX)
#define HEPTRKX_AMX
#endif

#ifdef HEPTRKX_AMX
namespace heptrkx::network::amx {

static_assert(kLanes == 16);
constexpr int kSide = 16;

#ifdef HEPTRKX_EMULATED_AMX
inline thread_local Vec registers[8][kSide];

inline bool permitted() { return true; }
inline void configure() {}
template <int kTo>
void get(const float* from, ptrdiff_t stride) {
  for (int i = 0; i < kSide; ++i) registers[kTo][i] = load(from + i * stride);
}
template <int kFrom>
void put(float* to, ptrdiff_t stride) {
  for (int i = 0; i < kSide; ++i) store(to + i * stride, registers[kFrom][i]);
}
template <int kC, int kA, int kB>
void add_product() {
  for (int i = 0; i < kSide; ++i)
    for (int k = 0; k < kSide; ++k)
      registers[kC][i] = EmulatedPairs::add_product(
          registers[kC][i], broadcast(reinterpret_cast<float*>(&registers[kA][i]) + k),
          registers[kB][k]);
}
#else
// Linux lets a process use the registers only once it has asked.
inline bool permitted() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}

// Another library may have given this thread's registers another shape, or released them.
inline void configure() {
  struct alignas(64) Config {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  static const Config wanted{
      1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  Config current;
  asm volatile("sttilecfg %0" : "=m"(current));
  if (std::memcmp(&current, &wanted, sizeof wanted)) asm volatile("ldtilecfg %0" ::"m"(wanted));
}

// The compiler's own intrinsics do not all tell it that they touch memory.
template <int kTo>
HEPTRKX_INLINE void get(const float* from, ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(4 * stride), "i"(kTo) : "memory");
}
template <int kFrom>
HEPTRKX_INLINE void put(float* to, ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(4 * stride), "i"(kFrom) : "memory");
}
template <int kC, int kA, int kB>
HEPTRKX_INLINE void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kC), "i"(kA), "i"(kB));
}
#endif

// Rows [i, i + kTall * 16) and columns [j, j + 32) of a product, in registers 0 to 3.
template <int kTall>
void run_block(const Product& p, int i, int j, Lookahead& ahead) {
  static const float zeros[2 * kSide] = {};
  const Start start = p.start.data ? p.start.from(i, j) : Start{zeros, 0};
  const float *a = p.a + i * p.a_stride, *b = p.b + j / kPanelWidth * p.b_panel + j % kPanelWidth;
  get<0>(start.data, start.stride), get<1>(start.data + kSide, start.stride);
  if (kTall == 2) {
    const float* lower = start.data + kSide * start.stride;
    get<2>(lower, start.stride), get<3>(lower + kSide, start.stride);
  }
  for (int k = 0; k < p.depth; k += kSide, a += kSide, b += kSide * p.b_step) {
    ahead.fetch();
    get<4>(a, p.a_stride), get<6>(b, p.b_step), get<7>(b + kSide, p.b_step);
    add_product<0, 4, 6>(), add_product<1, 4, 7>();
    if (kTall == 2)
      get<5>(a + kSide * p.a_stride, p.a_stride), add_product<2, 5, 6>(), add_product<3, 5, 7>();
  }
  float* c = p.c + i * p.c_stride + j;
  put<0>(c, p.c_stride), put<1>(c + kSide, p.c_stride);
  c += kSide * p.c_stride;
  if (kTall == 2) put<2>(c, p.c_stride), put<3>(c + kSide, p.c_stride);
}

inline bool serves(int rows, int depth, int width) {
  return rows % kSide == 0 && depth % kSide == 0 && width % (2 * kSide) == 0 && permitted();
}

inline void multiply(const Product& p, Lookahead& ahead) {
  configure();
  for (int j = 0; j < p.width; j += 2 * kSide)
    for (int i = 0; i < p.rows; i += 2 * kSide)
      (p.rows - i > kSide ? run_block<2> : run_block<1>)(p, i, j, ahead);
}

// to[columns, rows] is the transpose of from[rows, columns]. Both are multiples of 16.
inline void transpose(const float* from, ptrdiff_t stride, int rows, int columns, float* to) {
  for (int i = 0; i < rows; i += kSide)
    for (int j = 0; j < columns; j += kSide) {
      Vec block[kSide], next[kSide];
      for (int k = 0; k < kSide; ++k) block[k] = load(from + (i + k) * stride + j);
      for (int round = 0; round < 4; ++round) {  // each moves one bit from column to row
        for (int k = 0; k < kSide / 2; ++k) {
          next[k] = every_other<0>(block[2 * k], block[2 * k + 1]);
          next[kSide / 2 + k] = every_other<1>(block[2 * k], block[2 * k + 1]);
        }
        std::copy(next, next + kSide, block);
      }
      for (int k = 0; k < kSide; ++k) store(to + (j + k) * rows + i, block[k]);
    }
}

}  // namespace heptrkx::network::amx
#endif
