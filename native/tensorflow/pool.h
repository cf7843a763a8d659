// TensorFlow's intra-op threads as the kernel's Workers.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>

#include "kernel.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

namespace heptrkx {

// One call's tasks. Each thread has a run of neighbouring ones, whose rows and nodes then stay in
// its cache. When that is done it helps with the others'.
class Job {
 public:
  Job(int threads, int tasks, const std::function<void(int)>& task)
      : shares_(threads), tasks_(tasks), task_(&task) {
    for (int i = 0; i < threads; ++i) {
      shares_[i].next = int64_t(tasks) * i / threads;
      shares_[i].stop = int64_t(tasks) * (i + 1) / threads;
    }
  }

  // A late helper finds every task taken, and never touches `task_`.
  void work(size_t thread) {
    tsl::port::ScopedFlushDenormal same_bits_on_every_thread;
    for (size_t turn = 0; thread < shares_.size() && turn < shares_.size(); ++turn) {
      Share& share = shares_[(thread + turn) % shares_.size()];
      for (int i; (i = share.next++) < share.stop; ++done_) (*task_)(i);
    }
  }

  bool finished() const { return done_ == tasks_; }

 private:
  struct alignas(64) Share {
    std::atomic<int> next;
    int stop;
  };
  std::vector<Share> shares_;
  std::atomic<int> done_{0};
  int tasks_;
  const std::function<void(int)>* task_;
};

// The helpers of one calling thread, which works too. Waking a thread takes about as long as the
// gap between two ops, so each waits a moment for the next job before it goes back to the pool.
class Crew : public std::enable_shared_from_this<Crew> {
 public:
  explicit Crew(int count) : present_(count) {}

  int count() const { return present_.size(); }

  void run(tensorflow::thread::ThreadPool* pool, int tasks, const std::function<void(int)>& task) {
    const int threads = std::min(count(), tasks);
    const auto job = std::make_shared<Job>(threads, tasks, task);
    if (threads > 1) {
      const std::lock_guard<std::mutex> lock(mutex_);
      job_ = job, ++posted_;
    }
    for (int i = 1; i < threads; ++i)
      if (!present_[i].exchange(true))
        pool->Schedule([crew = shared_from_this(), i] { crew->help(i); });
    job->work(0);
    while (!job->finished()) std::this_thread::yield();  // for one task at most
  }

 private:
  void help(int thread) {
    for (;;) {
      std::unique_lock<std::mutex> lock(mutex_);
      const std::shared_ptr<Job> job = job_;
      const uint64_t seen = posted_;
      lock.unlock();
      job->work(thread);
      while (!job->finished()) std::this_thread::yield();
      const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (posted_ == seen && std::chrono::steady_clock::now() < until) std::this_thread::yield();
      lock.lock();
      if (posted_ == seen) return present_[thread].store(false);
    }
  }

  std::mutex mutex_;
  std::shared_ptr<Job> job_;
  std::atomic<uint64_t> posted_{0};
  std::vector<std::atomic<bool>> present_;
};

inline Workers pool_of(tensorflow::OpKernelContext* context) {
  const auto* pool = context->device()->tensorflow_cpu_worker_threads();
  const int count = std::clamp(pool->num_threads, 1, tensorflow::GetPerThreadMaxParallelism());
  thread_local std::shared_ptr<Crew> kept_between_calls;
  std::shared_ptr<Crew>& crew = kept_between_calls;
  if (!crew || crew->count() != count) crew = std::make_shared<Crew>(count);
  return {count, [pool, crew](int tasks, const std::function<void(int)>& task) {
            crew->run(pool->workers, tasks, task);
          }};
}

}  // namespace heptrkx
