// What the library says about itself and the processor.
#include "crf/batch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

int64_t chaincrf_rows_in_double() { return chaincrf::rows_in_double; }

int64_t chaincrf_cpu_level() {
#if defined(__x86_64__)
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
  // The operating system must also save the wider registers.
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xE6;
  unsigned saved;
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has(saved, kYmmState) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2))
    return 0;
  const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  return has(saved, kZmmState) && has(b, avx512) ? 2 : 1;
#else
  return 0;
#endif
}
