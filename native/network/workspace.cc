#include "workspace.h"

#include <pthread.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <cstdlib>
#endif

namespace heptrkx::network {
namespace {

struct Pool {
  std::mutex mutex;
  std::vector<Workspace*> idle;
  size_t made = 0;
};

// It is never destroyed. A forked process has none of the helpers, so it starts a pool of its own.
Pool& pool() {
  static Pool* current = (pthread_atfork(nullptr, nullptr, [] { current = new Pool; }), new Pool);
  return *current;
}

}  // namespace

#ifdef __SANITIZE_ADDRESS__  // which must see where the memory ends
char* Region::hold(size_t bytes) {
  std::free(begin_);
  return begin_ = static_cast<char*>(std::aligned_alloc(kLine, bytes));
}
#else
char* Region::hold(size_t bytes) {
  if (bytes <= bytes_) return begin_;
  if (begin_) munmap(begin_, bytes_);
  begin_ = nullptr, bytes_ = 0;
  for (const size_t size : {bytes + bytes / 4, bytes}) {  // with room for a somewhat larger graph
    void* const found =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (found == MAP_FAILED) continue;
#ifdef MADV_HUGEPAGE  // Looking up small pages would slow every sweep.
    madvise(found, size, MADV_HUGEPAGE);
#endif
    bytes_ = size;
    return begin_ = static_cast<char*>(found);
  }
  throw std::bad_alloc();
}
#endif

std::unique_ptr<Workspace, void (*)(Workspace*)> Workspace::borrow(int threads) {
  const auto give_back = [](Workspace* workspace) {
    const std::lock_guard<std::mutex> lock(pool().mutex);
    pool().idle.push_back(workspace);
  };
  std::unique_lock<std::mutex> lock(pool().mutex);
  std::vector<Workspace*>& idle = pool().idle;
  if (idle.empty()) idle.reserve(++pool().made), idle.push_back(new Workspace);
  std::unique_ptr<Workspace, void (*)(Workspace*)> taken(idle.back(), give_back);
  idle.pop_back();
  lock.unlock();
  taken->crew.resize(threads);
  return taken;
}

}  // namespace heptrkx::network
