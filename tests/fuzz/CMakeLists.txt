if(NOT NIBBLAS_FUZZ)
  add_library(fuzz_readers OBJECT EXCLUDE_FROM_ALL readers.cpp)  # For the linters.
  target_link_libraries(fuzz_readers PRIVATE nibblas_checkpoint)
  return()
endif()

foreach(library nibblas nibblas_checkpoint)
  target_compile_options(${library} PRIVATE
    -fsanitize=fuzzer-no-link -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/not-covered.txt)
endforeach()
add_executable(fuzz_readers readers.cpp)
target_link_libraries(fuzz_readers PRIVATE nibblas_checkpoint)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)

add_test(NAME fuzz COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR} -runs=1000 -seed=1)
