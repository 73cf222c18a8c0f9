option(NIBBLAS_CUDA "Build the GPU back ends" OFF)
