nibblas_test(cpu_test check_test.cpp gemm_test.cpp numbers_test.cpp quantize_test.cpp wide_path.cpp)
set_source_files_properties(wide_path.cpp PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-Wno-psabi")
nibblas_optimise(cpu_test -O1)  # The oracles are hot loops.

# On its own, because it replaces operator new. ThreadSanitizer does not allow that.
if(NOT NIBBLAS_SANITIZE STREQUAL thread)
  nibblas_test(cpu_memory_test memory_test.cpp)
  nibblas_optimise(cpu_memory_test -O1)
endif()

if(NOT NIBBLAS_SANITIZE)  # Sanitizers make even small functions too large to inline.
  add_test(NAME cpu_paths_share_no_code
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:nibblas>" -P
                   ${CMAKE_CURRENT_SOURCE_DIR}/paths_share_no_code.cmake)
endif()
