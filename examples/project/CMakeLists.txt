# A project of your own that uses nibblas. Copy this folder, and configure it with either of
#   -DCMAKE_PREFIX_PATH=<where nibblas is installed>
#   -DNIBBLAS_CHECKOUT=<a checkout of nibblas>
cmake_minimum_required(VERSION 3.25)
project(linear LANGUAGES CXX)

if(NIBBLAS_CHECKOUT)
  add_subdirectory(${NIBBLAS_CHECKOUT} nibblas)
else()
  find_package(nibblas 0.1 REQUIRED)
endif()

add_executable(linear linear.cpp)
target_link_libraries(linear PRIVATE nibblas::nibblas)
