#include "crew.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <system_error>
#include <thread>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace heptrkx::network {
namespace {

// Waking a thread takes longer than the gap between two sweeps, so a helper waits this long first.
constexpr std::chrono::microseconds kPatience(200);

// Denormal numbers are slow, and every thread must treat them alike.
class DenormalsAsZero {
 public:
#if defined(__SSE__)
  DenormalsAsZero() : before_(_mm_getcsr()) { _mm_setcsr(before_ | 0x8040); }
  ~DenormalsAsZero() { _mm_setcsr(before_); }
#elif defined(__aarch64__)
  DenormalsAsZero() {
    asm volatile("mrs %0, fpcr" : "=r"(before_));
    asm volatile("msr fpcr, %0" ::"r"(before_ | 1 << 24));
  }
  ~DenormalsAsZero() { asm volatile("msr fpcr, %0" ::"r"(before_)); }
#endif

 private:
  uint64_t before_ = 0;
};

}  // namespace

int Crew::Share::take(bool from_front) {
  for (uint64_t seen = left;;) {
    const uint32_t next = uint32_t(seen), end = seen >> 32;
    if (next >= end) return -1;
    if (left.compare_exchange_weak(seen, from_front ? seen + 1 : seen - (uint64_t(1) << 32)))
      return from_front ? next : end - 1;
  }
}

void Crew::resize(int threads) {
  threads = std::clamp(threads, 1, kMostThreads);
  try {
    for (; started_ < threads; ++started_) std::thread(&Crew::help, this, started_).detach();
  } catch (const std::system_error&) {
  }
  count_ = std::min(threads, started_);
}

void Crew::run(int tasks, void (*call)(const void*, int), const void* task) {
  call_ = call, task_ = task, unfinished_ = tasks;
  const uint64_t threads = std::min(count(), tasks);
  for (uint64_t i = 0; i < threads; ++i)
    shares_[i].left = tasks * i / threads | tasks * (i + 1) / threads << 32;
  if (threads > 1 && (++posted_, asleep_)) {
    const std::lock_guard<std::mutex> lock(mutex_);
    wake_.notify_all();
  }
  work(0);
  while (unfinished_) std::this_thread::yield();  // for one task at most
  if (failed_.exchange(false)) throw std::bad_alloc();
}

void Crew::work(int thread) {
  [[maybe_unused]] const DenormalsAsZero same_bits_on_every_thread;
  for (int turn = 0, threads = count(); turn < threads; ++turn)
    for (int task; (task = shares_[(thread + turn) % threads].take(turn == 0)) >= 0; --unfinished_)
      try {
        call_(task_, task);
      } catch (const std::bad_alloc&) {
        failed_ = true;
      }
}

void Crew::help(int thread) {
  for (;;) {
    const uint64_t seen = posted_;
    if (thread < count()) {
      work(thread);
      while (posted_ == seen && unfinished_) std::this_thread::yield();
      const auto until = std::chrono::steady_clock::now() + kPatience;
      while (posted_ == seen && std::chrono::steady_clock::now() < until) std::this_thread::yield();
      if (posted_ != seen) continue;
    }
    std::unique_lock<std::mutex> lock(mutex_);
    ++asleep_;
    wake_.wait(lock, [&] { return posted_ != seen; });
    --asleep_;
  }
}

}  // namespace heptrkx::network
