cmake_minimum_required(VERSION 3.18)
project(chaincrf LANGUAGES CXX)

option(CHAINCRF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
  message(FATAL_ERROR
    "The kernels use the vector extensions of GCC and Clang, which ${CMAKE_CXX_COMPILER_ID} lacks. "
    "With Visual Studio, add its Clang tools and give pip -Ccmake.args=-TClangCL.")
endif()

find_package(Threads REQUIRED)

set(SOURCES library xla crf/likelihood crf/marginals crf/moments crf/sample crf/search crf/spans
  sparse/search sparse/tokens sparse/train tagger/tag)
list(TRANSFORM SOURCES REPLACE ".+" "csrc/\\0.cpp")

# One library for each instruction set, chosen at run time. Within one library the linker could
# pick the AVX-512 copy of an inline function for all of them.
function(add_kernels name)
  add_library(${name} MODULE ${SOURCES})
  set_target_properties(${name} PROPERTIES
    PREFIX "chaincrf_" CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    MSVC_RUNTIME_LIBRARY MultiThreaded
    # The sources share their templates, which a unity build compiles only once.
    UNITY_BUILD ON)
  target_include_directories(${name} PRIVATE csrc)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  set(options -O2 -ffp-contract=fast -fno-math-errno -fopenmp-simd -Wall -Wno-psabi ${ARGN})
  if(MSVC) # clang-cl
    list(TRANSFORM options PREPEND "/clang:")
  elseif(MINGW)
    # Python does not look on PATH for the compiler's own DLLs.
    target_link_options(${name} PRIVATE -static)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
      # GCC spills wide vectors to a stack that it aligns to only 16 bytes on Windows.
      list(APPEND options -Wa,-muse-unaligned-vector-move)
    endif()
  endif()
  target_compile_options(${name} PRIVATE ${options})
  if(CHAINCRF_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${sanitizers} -O1 -g1 -DCHAINCRF_SANITIZE)
    target_link_options(${name} PRIVATE ${sanitizers})
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION chaincrf/engine)
endfunction()

add_kernels(baseline)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TARGET_IS_X86_64)
if(TARGET_IS_X86_64)
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx2 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl)
endif()
