// Scratch memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <vector>

namespace chaincrf {

// Keeps this thread's free blocks for reuse. Giving them back to the allocator after each call can
// cost more in page faults than the arithmetic does.
class BlockCache {
 public:
  struct Block {
    void* data = nullptr;
    size_t bytes = 0;
  };

  static Block take(size_t bytes) {
    auto& blocks = local().blocks_;
    auto best = blocks.end();
    for (auto it = blocks.begin(); it != blocks.end(); ++it) {
      if (it->bytes >= bytes && (best == blocks.end() || it->bytes < best->bytes)) best = it;
    }
    if (best == blocks.end() || best->bytes > 2 * bytes) {
      return {::operator new(bytes, kAlignment), bytes};
    }
    const Block block = *best;
    blocks.erase(best);
    return block;
  }

  static void give(Block block) {
    if (block.data && block.bytes <= kMaxBytes) local().keep(block);
    else release(block);
  }

  BlockCache() { blocks_.reserve(kMaxBlocks + 1); }
  ~BlockCache() {
    for (Block block : blocks_) release(block);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
#if defined(CHAINCRF_SANITIZE)
  static constexpr size_t kMaxBytes = 0;  // a reused block would hide an overrun
#else
  static constexpr size_t kMaxBytes = size_t{8} << 20;
#endif
  static constexpr size_t kMaxBlocks = 24;

  static BlockCache& local() {
    static thread_local BlockCache cache;
    return cache;
  }

  static void release(Block block) { ::operator delete(block.data, kAlignment); }

  void keep(Block block) {
    blocks_.push_back(block);
    size_t bytes = 0;
    for (Block kept : blocks_) bytes += kept.bytes;
    while (bytes > kMaxBytes || blocks_.size() > kMaxBlocks) {
      bytes -= blocks_.front().bytes;
      release(blocks_.front());
      blocks_.erase(blocks_.begin());
    }
  }

  std::vector<Block> blocks_;
};

// An aligned array, uninitialised unless given a fill.
template <class E>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) { reserve(count); }
  Buffer(int64_t count, E fill) : Buffer(count) { std::fill_n(data(), count, fill); }
  Buffer(Buffer&& other) noexcept : block_(other.block_) { other.block_ = {}; }
  ~Buffer() { BlockCache::give(block_); }

  // Make room for `count` values. The old ones may be lost.
  void reserve(int64_t count) {
    const size_t bytes = size_t(count) * sizeof(E);
    if (bytes <= block_.bytes) return;
    BlockCache::give(block_);
    block_ = {};
    block_ = BlockCache::take(bytes);
  }

  E* data() const { return static_cast<E*>(block_.data); }
  E& operator[](int64_t i) const { return data()[i]; }

 private:
  BlockCache::Block block_;
};

}  // namespace chaincrf
