cmake_minimum_required(VERSION 3.25)
project(nibblas VERSION 0.1.0 DESCRIPTION "NVFP4 block-scaled GEMM" LANGUAGES CXX)

option(NIBBLAS_CLI "Build the command-line program" ${PROJECT_IS_TOP_LEVEL})
option(NIBBLAS_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NIBBLAS_INSTALL "Install the library, its headers and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(NIBBLAS_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;$<$<BOOL:${NIBBLAS_WERROR}>:-Werror>>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)  # It flags every look-up by a string literal.
endif()

# Most of the host code's build time goes on headers, so each target is one translation unit. A source with
# options of its own stays apart. Names in a target's unnamed namespaces must therefore differ.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Lowers the optimisation of a target's host code, to shorten a release build.
function(nibblas_optimise target level)
  target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:${level}>)
endfunction()

include(cmake/Cuda.cmake)
add_subdirectory(src)

if(NIBBLAS_CLI OR NIBBLAS_TESTS)
  include(cmake/Dependencies.cmake)
  add_subdirectory(src/checkpoint)
  add_subdirectory(verify)
  add_subdirectory(bench)
  add_subdirectory(cli)
endif()
if(NIBBLAS_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(NIBBLAS_INSTALL)
  include(cmake/Install.cmake)
endif()
