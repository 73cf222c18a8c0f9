add_subdirectory(cpu)
add_subdirectory(gpu)
add_subdirectory(humming)

add_library(nibblas_bench STATIC chart.cpp suites.cpp)
target_link_libraries(nibblas_bench PUBLIC nibblas_bench_cpu nibblas_bench_gpu PRIVATE fmt::fmt-header-only)
nibblas_optimise(nibblas_bench -O0)
