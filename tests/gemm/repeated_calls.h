// What tests of many calls on streams share.
#pragma once

#include <cuda_runtime_api.h>

#include "backend_test.h"

namespace nibblas::verify {

class SideStream {
 public:
  SideStream() { EXPECT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess); }
  ~SideStream() { cudaStreamDestroy(stream_); }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;

  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

// Poisoned room for many dense outputs of a rig.
class Outputs {
 public:
  Outputs(const Rig& rig, int count, int device)
      : rig_(rig), bytes_(2 * rig.host().m * rig.host().n), buffer_(device, bytes_ * count) {
    poison();
  }

  uint8_t* operator[](int i) const { return buffer_.data() + i * bytes_; }
  void poison() const {
    cudaMemset(buffer_.data(), 0xFF, buffer_.size());
    cudaDeviceSynchronize();
  }
  // How many differ from what the rig's last run gave.
  [[nodiscard]] int differing() {
    host_.resize(buffer_.size());
    buffer_.download(host_.data());
    int count = 0;
    for (size_t at = 0; at < host_.size(); at += bytes_)
      count += std::memcmp(&host_[at], rig_.host().d.data, bytes_) == 0 ? 0 : 1;
    return count;
  }

 private:
  const Rig& rig_;
  size_t bytes_;
  Buffer buffer_;
  std::vector<uint8_t> host_;
};

}  // namespace nibblas::verify
