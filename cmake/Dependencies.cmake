# The libraries of the command line and the tests. Each is the system's copy, else a pinned release from GitHub,
# else Debian's package unpacked into the build folder.
include(FetchContent)
set(unpack_debian ${CMAKE_CURRENT_LIST_DIR}/../scripts/unpack-debian.sh)

# Sets `root` to a folder of the library's sources, which holds its include/.
function(fetch_sources name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "REPOSITORY;TAG;SHA256;SUBFOLDER;DEBIAN;DEBIAN_ROOT" "")
  set(url https://github.com/${arg_REPOSITORY}/archive/refs/tags/${arg_TAG}.tar.gz)
  set(unpacked ${PROJECT_BINARY_DIR}/debian/${arg_DEBIAN}/${arg_DEBIAN_ROOT})

  # FetchContent cannot fail softly, so ask first. The answer is kept once it has led to a download.
  if(NOT DEFINED NIBBLAS_GITHUB_IN_REACH)
    file(DOWNLOAD ${url} TIMEOUT 5 STATUS status)
    string(REGEX MATCH "^0;" in_reach "${status}")
  else()
    set(in_reach ${NIBBLAS_GITHUB_IN_REACH})
  endif()

  if(in_reach)
    message(STATUS "${name}: using release ${arg_TAG}")
    # A SOURCE_SUBDIR that does not exist keeps the library's own build out of ours.
    FetchContent_Declare(${name} URL ${url} URL_HASH SHA256=${arg_SHA256} SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    FetchContent_GetProperties(${name} SOURCE_DIR fetched)
    set(root ${fetched}/${arg_SUBFOLDER} PARENT_SCOPE)
    set(NIBBLAS_GITHUB_IN_REACH ON CACHE INTERNAL "")
  else()
    message(STATUS "${name}: using Debian's ${arg_DEBIAN}")
    execute_process(COMMAND sh ${unpack_debian} ${PROJECT_BINARY_DIR}/debian ${arg_DEBIAN} RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "${name} is not installed, and neither GitHub nor Debian's packages are in reach")
    endif()
    set(root ${unpacked} PARENT_SCOPE)
    set(NIBBLAS_GITHUB_IN_REACH OFF CACHE INTERNAL "")
  endif()
endfunction()

function(header_library name target)
  find_package(${name} QUIET GLOBAL)
  if(NOT TARGET ${target})
    fetch_sources(${name} DEBIAN_ROOT usr ${ARGN})
    add_library(${target} INTERFACE IMPORTED GLOBAL)
    target_include_directories(${target} INTERFACE ${root}/include)
    if(name STREQUAL fmt)
      target_compile_definitions(${target} INTERFACE FMT_HEADER_ONLY=1)
    endif()
  endif()
endfunction()

header_library(CLI11 CLI11::CLI11 DEBIAN libcli11-dev REPOSITORY CLIUtils/CLI11 TAG v2.1.2
               SHA256 26291377e892ba0e5b4972cdfd4a2ab3bf53af8dac1f4ea8fe0d1376b625c8cb)
header_library(nlohmann_json nlohmann_json::nlohmann_json DEBIAN nlohmann-json3-dev REPOSITORY nlohmann/json TAG v3.11.2
               SHA256 d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273)
header_library(fmt fmt::fmt-header-only DEBIAN libfmt-dev REPOSITORY fmtlib/fmt TAG 9.1.0
               SHA256 5dea48d1fcddc3ec571ce2058e13910a0d4a6bab4cc09a809d8b1dd1c88ae6f2)

if(NIBBLAS_TESTS)
  find_package(GTest QUIET)
  if(NOT TARGET GTest::gtest_main)
    fetch_sources(GTest DEBIAN googletest DEBIAN_ROOT usr/src/googletest/googletest
                  REPOSITORY google/googletest TAG release-1.12.1 SUBFOLDER googletest
                  SHA256 81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2)
    find_package(Threads REQUIRED)
    add_library(nibblas_gtest STATIC ${root}/src/gtest-all.cc ${root}/src/gtest_main.cc)
    add_library(GTest::gtest_main ALIAS nibblas_gtest)
    target_include_directories(nibblas_gtest SYSTEM PUBLIC ${root}/include PRIVATE ${root})
    target_compile_options(nibblas_gtest PRIVATE -w -O0)
    target_link_libraries(nibblas_gtest PUBLIC Threads::Threads)
  endif()
endif()
