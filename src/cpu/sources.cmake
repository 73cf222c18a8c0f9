find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(nibblas PRIVATE OpenMP::OpenMP_CXX)
