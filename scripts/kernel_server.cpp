// Runs the kernels of one library for check_kernels.py, which may be on another architecture.
//
// A request is 64-bit words: the kernel's name (four words), the offset of its second struct, the
// size of the memory and the count of pointers; then the memory, which starts with the first
// struct; then the offset of each pointer, which holds an offset itself. The reply is the kernel's
// result and the memory.
#include <cstdio>
#include <cstring>
#include <vector>

#include "../csrc/api.h"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace {

using Kernel = int64_t (*)(const void*, const void*);

struct Request {
  char name[32];
  int64_t arguments, bytes, pointers;
};

struct alignas(64) Line {
  char bytes[64];
};

bool receive(void* to, size_t bytes) { return std::fread(to, 1, bytes, stdin) == bytes; }

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
#if defined(_WIN32)
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
  const auto library = LoadLibraryA(arguments[1]);
  const auto find = [&](const char* name) { return (void*)GetProcAddress(library, name); };
#else
  const auto library = dlopen(arguments[1], RTLD_NOW);
  const auto find = [&](const char* name) { return dlsym(library, name); };
#endif
  if (!library) return std::fprintf(stderr, "cannot load %s\n", arguments[1]), 1;

  for (Request request; receive(&request, sizeof request);) {
    const auto kernel = reinterpret_cast<Kernel>(find(request.name));
    if (!kernel) return std::fprintf(stderr, "no kernel %s\n", request.name), 1;
    std::vector<Line> lines(request.bytes / sizeof(Line) + 1);
    char* memory = reinterpret_cast<char*>(lines.data());
    std::vector<int64_t> pointers(request.pointers);
    if (!receive(memory, request.bytes) || !receive(pointers.data(), 8 * pointers.size())) return 1;
    for (const int64_t at : pointers) {
      int64_t offset;
      std::memcpy(&offset, memory + at, 8);
      const char* address = memory + offset;
      std::memcpy(memory + at, &address, 8);
    }
    if (request.bytes) reinterpret_cast<chaincrf::Chain*>(memory)->threads.parallel_for = nullptr;

    const int64_t result = kernel(memory, memory + request.arguments);
    std::fwrite(&result, 8, 1, stdout);
    std::fwrite(memory, 1, request.bytes, stdout);
    std::fflush(stdout);
  }
}
