// Fills and checks arrays of many gigabytes where they lie on a GPU, since a copy to the host takes seconds.
#pragma once

#include <cstdint>

namespace nibblas::verify {

// Sizes count 32-bit words.
struct Repeats {
  uint32_t* words;
  int64_t size;
  const uint32_t* pattern;
  int64_t period;
};

void fill_on_gpu(const Repeats& repeats);

// The first word that is not the pattern's, or `size`.
int64_t first_mismatch_on_gpu(const Repeats& repeats);

}  // namespace nibblas::verify
