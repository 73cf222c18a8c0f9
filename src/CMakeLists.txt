add_library(nibblas STATIC
  dispatch/arguments.cpp dispatch/backends.cpp dispatch/choose.cpp dispatch/cost.cpp dispatch/gemm.cpp
  dispatch/quantize.cpp dispatch/tuning.cpp)
add_library(nibblas::nibblas ALIAS nibblas)
target_compile_definitions(nibblas PRIVATE NIBBLAS_VERSION="${PROJECT_VERSION}")
target_include_directories(nibblas PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
nibblas_optimise(nibblas -O2)

include(cpu/sources.cmake)
include(cuda/sources.cmake)

# The library with its private headers, for the project's own tools and tests.
add_library(nibblas_internal INTERFACE)
target_include_directories(nibblas_internal INTERFACE . ${PROJECT_SOURCE_DIR})
target_link_libraries(nibblas_internal INTERFACE nibblas)
