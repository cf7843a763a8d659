// The threads that share a call's tasks. The calling thread works too.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace heptrkx::network {

// Its helpers never end, so a Crew must never be destroyed.
class Crew {
 public:
  int count() const { return count_; }

  // Starts any helpers that are missing. If the system refuses one, the others do its work.
  void resize(int threads);

  // Calls task(0) ... task(tasks - 1), and returns when all have finished. Throws std::bad_alloc if
  // any did.
  template <class Task>
  void run(int tasks, const Task& task) {
    run(tasks, [](const void* own, int index) { (*static_cast<const Task*>(own))(index); }, &task);
  }

  // Calls body(begin, end) on `parts` runs that cover [0, count).
  template <class Body>
  void in_parts(int64_t count, int parts, const Body& body) {
    run(parts, [&](int part) { body(count * part / parts, count * (part + 1) / parts); });
  }

 private:
  static constexpr int kMostThreads = 256;

  // Each thread has a run of neighbouring tasks, whose rows and nodes then stay in its cache. When
  // those are done it takes others' from their far ends.
  struct alignas(64) Share {
    std::atomic<uint64_t> left{0};  // the next task, and in the upper half the end
    int take(bool from_front);      // a task, or -1
  };

  void run(int tasks, void (*call)(const void*, int), const void* task);
  void work(int thread);
  void help(int thread);

  Share shares_[kMostThreads];
  // Only a thread that has taken a task reads these two, so they cannot change meanwhile.
  void (*call_)(const void*, int) = nullptr;
  const void* task_ = nullptr;
  std::atomic<int> count_{1}, unfinished_{0};
  std::atomic<bool> failed_{false};
  alignas(64) std::atomic<uint64_t> posted_{0};
  std::atomic<int> asleep_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  int started_ = 1;
};

}  // namespace heptrkx::network
