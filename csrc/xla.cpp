// One handler for XLA's foreign function interface, through which JAX calls every kernel.
//
// Its first operand is a list of 64-bit words: a kernel's number, a Chain, and that kernel's
// arguments. A word ~n stands for the address of buffer n, among the other operands and then the
// results. That lets src/chaincrf/engine/kernels.py pack these calls as it packs all others.
#include <algorithm>
#include <cstddef>
#include <cstring>

#include "api.h"

namespace chaincrf {
namespace {

// The leading fields of XLA's structs at version 0.1 of the interface, which later versions only
// append to. Declared here so that building needs no JAX.
namespace xla {

constexpr int kMetadata = 1, kResourceExhausted = 8;

struct Extension {
  size_t struct_size;
  int type;
  Extension* next;
};
struct Header {
  size_t struct_size;
  Extension* extension;
};
struct Version {
  Header header;
  int major, minor;
};
struct Metadata {
  size_t struct_size;
  Version version;
  uint32_t traits;
};
struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};
struct Error {
  Header header;
  const char* message;
  int code;
};
struct Api {
  Header header;
  Version version;
  const void* internal;
  void* (*create_error)(Error*);
};
struct Buffer {
  Header header;
  int dtype;
  void* data;
  int64_t rank, *dimensions;
};
struct Buffers {
  Header header;
  int64_t count;
  int* types;
  Buffer** items;
};
struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Buffers operands, results;
};

}  // namespace xla

template <class Args>
int64_t call(int64_t (*kernel)(const Chain*, const Args*), const xla::CallFrame& frame) {
  constexpr size_t kChainWords = sizeof(Chain) / 8, kWords = kChainWords + sizeof(Args) / 8;
  const auto* given = static_cast<const int64_t*>(frame.operands.items[0]->data) + 1;
  const int64_t inputs = frame.operands.count - 1;
  int64_t words[kWords];
  std::transform(given, given + kWords, words, [&](int64_t word) {
    if (word >= 0) return word;
    const int64_t n = ~word;
    const auto* buffer = n < inputs ? frame.operands.items[n + 1] : frame.results.items[n - inputs];
    return int64_t(reinterpret_cast<intptr_t>(buffer->data));
  });
  Chain chain;
  Args args;
  std::memcpy(&chain, words, sizeof chain);
  std::memcpy(&args, words + kChainWords, sizeof args);
  return kernel(&chain, &args);
}

// The numbers are the indices into KERNELS, in src/chaincrf/engine/library.py.
int64_t run(const xla::CallFrame& frame) {
  switch (*static_cast<const int64_t*>(frame.operands.items[0]->data)) {
    case 0: return call(chaincrf_likelihood, frame);
    case 1: return call(chaincrf_marginals, frame);
    case 2: return call(chaincrf_expectation, frame);
    case 3: return call(chaincrf_covariance, frame);
    case 4: return call(chaincrf_top_k, frame);
    case 5: return call(chaincrf_decode, frame);
    case 6: return call(chaincrf_sample, frame);
    case 7: return call(chaincrf_spans, frame);
    case 8: return call(chaincrf_log_marginals, frame);
  }
  return kFailed;
}

}  // namespace
}  // namespace chaincrf

void* chaincrf_xla(void* call_frame) {
  using namespace chaincrf;
  const auto& frame = *static_cast<xla::CallFrame*>(call_frame);
  // At registration XLA only asks which version this was written for.
  if (frame.header.extension && frame.header.extension->type == xla::kMetadata) {
    auto& metadata = *reinterpret_cast<xla::MetadataExtension*>(frame.header.extension)->metadata;
    metadata.version = {{sizeof(xla::Version), nullptr}, 0, 1};
    metadata.traits = 0;
    return nullptr;
  }
  if (run(frame) != kFailed) return nullptr;
  xla::Error error{{sizeof error, nullptr}, "no memory for the CRF", xla::kResourceExhausted};
  return frame.api->create_error(&error);
}
