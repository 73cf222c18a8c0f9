find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(nibblas PRIVATE OpenMP::OpenMP_CXX)
target_sources(nibblas PRIVATE cpu/gemm.cpp cpu/quantize.cpp cpu/reference.cpp)
