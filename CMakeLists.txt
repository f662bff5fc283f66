cmake_minimum_required(VERSION 3.18)
project(chaincrf LANGUAGES CXX)

option(CHAINCRF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

set(SOURCES library likelihood moments sample search spans)
list(TRANSFORM SOURCES REPLACE ".+" "csrc/\\0.cpp")

# One library for each instruction set, chosen at run time. Within one library the linker could
# pick the AVX-512 copy of an inline function for all of them.
function(add_kernels name)
  add_library(${name} MODULE ${SOURCES})
  set_target_properties(${name} PROPERTIES
    PREFIX "chaincrf_" CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    # The sources are small and share their templates, which one unit compiles once.
    UNITY_BUILD ON)
  target_compile_options(${name} PRIVATE -O2 -ffp-contract=fast -fno-math-errno -Wall -Wno-psabi ${ARGN})
  if(CHAINCRF_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${sanitizers} -O1 -g1 -DCHAINCRF_SANITIZE)
    target_link_options(${name} PRIVATE ${sanitizers})
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION chaincrf/kernels/native)
endfunction()

add_kernels(baseline)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TARGET_IS_X86_64)
if(TARGET_IS_X86_64)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl)
endif()
