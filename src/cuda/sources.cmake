target_sources(nibblas PRIVATE cuda/absent.cpp)
