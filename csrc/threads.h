// Parallel loops. They run on the caller's thread pool if one is given, and otherwise on our own.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "api.h"
#include "simd/denormals.h"

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace chaincrf {

// Workers start when first needed. They are never joined, since between jobs they only wait.
class ThreadPool {
 public:
  static void run(int64_t tasks, int64_t threads, RangeTask task, void* context) {
    ThreadPool& pool = instance();
    const std::unique_lock turn(pool.turn_, std::try_to_lock);
    // If another caller has the pool, the cores are busy already.
    if (!turn) return task(0, tasks, context);
    pool.share({task, context, tasks, std::min(tasks, threads)});
  }

 private:
  struct Job {
    RangeTask task;
    void* context;
    int64_t tasks, parts;
  };

  static ThreadPool& instance() {
    static ThreadPool* pool = [] {
#if !defined(_WIN32)
      // A forked child has none of the workers, and may have a lock that nobody will release.
      pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
#endif
      return new ThreadPool;
    }();
    return *pool;
  }

  void share(const Job& job) {
    for (; workers_ < job.parts - 1; ++workers_) std::thread([this] { serve(); }).detach();
    std::unique_lock lock(mutex_);
    job_ = job;
    unclaimed_ = unfinished_ = job.parts;
    posted_.notify_all();
    work(lock);
    finished_.wait(lock, [this] { return unfinished_ == 0; });
  }

  void serve() {
    for (std::unique_lock lock(mutex_);; work(lock)) {
      posted_.wait(lock, [this] { return unclaimed_ > 0; });
    }
  }

  // The caller takes parts too, so a worker that is slow to wake costs nothing.
  void work(std::unique_lock<std::mutex>& lock) {
    while (unclaimed_ > 0) {
      const Job job = job_;
      const int64_t part = --unclaimed_;
      lock.unlock();
      job.task(part * job.tasks / job.parts, (part + 1) * job.tasks / job.parts, job.context);
      lock.lock();
      if (--unfinished_ == 0) finished_.notify_one();
    }
  }

  std::mutex turn_, mutex_;
  std::condition_variable posted_, finished_;
  Job job_{};
  int64_t workers_ = 0, unclaimed_ = 0, unfinished_ = 0;
};

// Runs body(begin, end) on ranges that cover `tasks`. Throws std::bad_alloc if any of them threw.
template <class Body>
void parallel(const Threads& threads, int64_t tasks, Body body) {
  std::atomic<bool> failed{false};
  auto guarded = [&](int64_t begin, int64_t end) {
    FlushDenormals mode;
    try {
      body(begin, end);
    } catch (const std::exception&) {
      failed = true;
    }
  };
  const RangeTask range = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<decltype(guarded)*>(context))(begin, end);
  };
  if (tasks <= 1 || threads.count <= 1) guarded(0, tasks);
  else if (!threads.parallel_for) ThreadPool::run(tasks, threads.count, range, &guarded);
  else if (threads.parallel_for(0, tasks, 1, range, &guarded) != 0) failed = true;
  if (failed) throw std::bad_alloc();
}

// `parallel` for light work on items of `size` values each. It uses a thread for each 8192 values.
template <class Body>
void in_parts(const Threads& threads, int64_t items, int64_t size, Body body) {
  const int64_t parts = std::min(threads.count, items * size >> 13);
  if (parts <= 1) return body(0, items);
  parallel(threads, parts,
           [&](int64_t begin, int64_t end) { body(items * begin / parts, items * end / parts); });
}

}  // namespace chaincrf
