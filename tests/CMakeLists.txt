# A GoogleTest program, built as <build>/tests/<name>.
function(nibblas_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE nibblas_internal GTest::gtest_main)
  nibblas_optimise(${name} -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

add_subdirectory(checkpoint)
add_subdirectory(cpu)
add_subdirectory(fuzz)
add_subdirectory(gemm)
add_subdirectory(plan)
