// Devices and their memory, for code that is built with or without CUDA. It needs no CUDA headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace nibblas::gpu {

struct Device {
  int index = 0;
  std::string name;
  int capability = 0;  // 90 for Hopper; 120 or 121 for RTX Blackwell.
  int sms = 0;
  std::int64_t l2_bytes = 0;
  int shared_bytes = 0;  // The most that one block can opt in to.
};

// Where work is queued.
struct Queue {
  int device = 0;
  void* stream = nullptr;
};

// Empty without CUDA, a driver or a card.
const std::vector<Device>& devices();

// Why devices() is empty.
std::string why_no_devices();

// The CUDA compiler's version, or "none".
std::string compiler_version();

// The index of the device whose memory this is, or kHost. Never starts the driver.
int device_of(const void* pointer);

// Blocking calls for tools and tests; the library's own calls use none of them.
void* allocate(int device, std::size_t bytes);
void release(void* pointer) noexcept;
void copy(void* to, const void* from, std::size_t bytes);  // In any direction, after all queued work.

}  // namespace nibblas::gpu
