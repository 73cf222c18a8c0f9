# What race.py loads. Built only when asked for by name.
add_library(nibblas_shim MODULE EXCLUDE_FROM_ALL shim.cpp)
target_link_libraries(nibblas_shim PRIVATE nibblas)
