find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(nibblas_bench_cpu STATIC openblas.cpp race.cpp)
target_link_libraries(nibblas_bench_cpu PUBLIC nibblas_internal PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
