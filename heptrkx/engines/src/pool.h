// TensorFlow's intra-op threads as the kernel's Workers.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "kernel.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"

namespace heptrkx {

// Each thread has a run of neighbouring tasks, whose rows and nodes then stay in its cache. When
// that is done it helps with the others'.
class Shares {
 public:
  Shares(int threads, int tasks) : threads_(threads), shares_(new Share[threads]) {
    for (int i = 0; i < threads; ++i) {
      shares_[i].next = int64_t(tasks) * i / threads;
      shares_[i].stop = int64_t(tasks) * (i + 1) / threads;
    }
  }

  // A late helper finds every task taken, and never touches `task`.
  void work(int thread, const std::function<void(int)>* task) {
    tsl::port::ScopedFlushDenormal same_bits_on_every_thread;
    for (int turn = 0; turn < threads_; ++turn) {
      Share& share = shares_[(thread + turn) % threads_];
      for (int i; (i = share.next++) < share.stop; ++done) (*task)(i);
    }
  }

  std::atomic<int> done{0};

 private:
  struct alignas(64) Share {
    std::atomic<int> next;
    int stop;
  };
  int threads_;
  std::unique_ptr<Share[]> shares_;
};

// The calling thread works too, and helpers join as they wake.
inline Workers pool_of(tensorflow::OpKernelContext* context) {
  const auto* pool = context->device()->tensorflow_cpu_worker_threads();
  const int count = std::max(1, pool->num_threads);
  return {count, [pool, count](int tasks, const std::function<void(int)>& task) {
            const int threads = std::min(count, tasks);
            const auto shares = std::make_shared<Shares>(threads, tasks);
            for (int i = 1; i < threads; ++i)
              pool->workers->Schedule([shares, i, task = &task] { shares->work(i, task); });
            shares->work(0, &task);
            while (shares->done < tasks) std::this_thread::yield();  // for one task at most
          }};
}

}  // namespace heptrkx
