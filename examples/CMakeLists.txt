add_executable(nibblas_demo demo.cpp)
target_link_libraries(nibblas_demo PRIVATE nibblas_internal)
set_target_properties(nibblas_demo PROPERTIES OUTPUT_NAME demo)
add_test(NAME demo COMMAND nibblas_demo)
