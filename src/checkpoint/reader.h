// Reads one safetensors file.
#pragma once

#include "checkpoint/mapped_file.h"
#include "checkpoint/tensor.h"

namespace nibblas::checkpoint {

inline constexpr std::size_t kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 46;  // Sides of 0 count as 1.

struct Header {
  Tensors tensors;  // Their bytes point into the file.
  Metadata metadata;
};

// Checks every rule of the format. An error says what the file is, where it is a known other kind.
Header read_header(const MappedFile& file);

}  // namespace nibblas::checkpoint
