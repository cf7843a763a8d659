// Reading the rows that many requests want from one stretch of a file, in few large reads.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "threads.h"

namespace {

constexpr int64_t kPage = 4096;    // to which a direct read is aligned
constexpr int64_t kGapPages = 32;  // reading past so many costs no more than another read

struct Wanted {
  const int64_t* rows;  // sorted
  int64_t count;
  char* out;
};

// Reads bytes [from, to) or, where the file ends, at least to `least`. Returns 0 or an errno.
int read_all(int file, char* into, int64_t from, int64_t to, int64_t least) {
  while (from < std::min(to, least)) {
    const ssize_t count = pread(file, into, to - from, from);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count ? errno : EIO;
    into += count, from += count;
  }
  return 0;
}

void copy_out(const Wanted& wanted, const char* rows, int64_t first, int64_t bytes) {
  auto copy = [&](auto size) {
    for (int64_t i = 0; i < wanted.count; ++i)
      std::memcpy(wanted.out + i * size, rows + (wanted.rows[i] - first) * size, size);
  };
  if (bytes == 4) return copy(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return copy(std::integral_constant<int64_t, 8>());
  copy(bytes);
}

}  // namespace

int64_t heptrkx_sweep_rows(int file, int64_t offset, int64_t row_bytes, int64_t first, int64_t stop,
                           const int64_t* requests, int64_t count, uint8_t* buffers,
                           int64_t buffer_bytes, int64_t threads) {
  const int64_t window = (buffer_bytes - 2 * kPage) / row_bytes;
  std::atomic<int64_t> next{first}, total{0}, failure{0};
  threads = std::clamp<int64_t>((stop - first + window - 1) / window, 1, threads);
  in_threads(threads, threads, [&](int64_t thread, int64_t) {
    char* const buffer = reinterpret_cast<char*>(buffers) + thread * buffer_bytes;
    std::vector<Wanted> here(count);
    std::vector<char> needed(buffer_bytes / kPage);
    for (int64_t low; !failure && (low = next.fetch_add(window)) < stop;) {
      const int64_t high = std::min(low + window, stop);
      const int64_t skip = (offset + low * row_bytes) % kPage,
                    base = offset + low * row_bytes - skip;
      std::fill(needed.begin(), needed.end(), false);
      for (int64_t k = 0; k < count; ++k) {
        const Wanted& all = reinterpret_cast<const Wanted*>(requests)[k];
        const int64_t* begin = std::lower_bound(all.rows, all.rows + all.count, low);
        const int64_t* end = std::lower_bound(begin, all.rows + all.count, high);
        here[k] = {begin, end - begin, all.out + (begin - all.rows) * row_bytes};
        for (const int64_t* row = begin; row < end; ++row) {
          const uint64_t at = skip + (*row - low) * row_bytes;
          for (uint64_t page = at / kPage; page * kPage < at + row_bytes; ++page)
            needed[page] = true;
        }
      }
      const int64_t pages = needed.size();
      for (int64_t page = 0; page < pages; ++page) {
        if (!needed[page]) continue;
        const int64_t from = page * kPage;
        for (int64_t later = page; later < pages && later <= page + kGapPages; ++later)
          if (needed[later]) page = later;
        const int64_t to = (page + 1) * kPage;
        if (const int error =
                read_all(file, buffer + from, base + from, base + to, offset + high * row_bytes))
          return failure.store(error);
        total += to - from;
      }
      for (const Wanted& wanted : here) copy_out(wanted, buffer + skip, low, row_bytes);
    }
  });
  return failure ? -failure : total.load();
}
