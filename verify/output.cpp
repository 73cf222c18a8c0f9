#include "verify/output.h"

#include <algorithm>

namespace nibblas::verify {
namespace {

constexpr int64_t kGuard = 1024;

bool is_poison(const uint8_t* first, const uint8_t* last) {
  return std::all_of(first, last, [](uint8_t byte) { return byte == kPoison; });
}

}  // namespace

GuardedOutput::GuardedOutput(DType dtype, int64_t rows, int64_t cols, int gap, int shift, int device)
    : device_(device),
      bytes_(2 * kGuard + (shift + span_of(rows, cols + gap, cols)) * size_of(dtype)),
      buffer_(device, bytes_.size()),
      host_{bytes_.data() + kGuard + int64_t{shift} * size_of(dtype), dtype, rows, cols, cols + gap},
      placed_{buffer_.data() + kGuard + int64_t{shift} * size_of(dtype), dtype, rows, cols, cols + gap} {}

std::string GuardedOutput::fill(std::size_t workspace_bytes, Options options,
                                const std::function<void(const Options&)>& call) {
  std::ranges::fill(bytes_, kPoison);
  buffer_.upload(bytes_.data());
  std::vector<uint8_t> scratch(workspace_bytes + 2 * kGuard + 1, kPoison);
  const Buffer workspace(device_, scratch.data(), scratch.size());
  options.workspace = workspace.data() + kGuard + 1;  // It need not be aligned.
  options.workspace_bytes = workspace_bytes;

  call(options);
  buffer_.download(bytes_.data());
  workspace.download(scratch.data());
  const uint8_t* end = scratch.data() + scratch.size();
  const bool intact = is_poison(scratch.data(), scratch.data() + kGuard + 1) && is_poison(end - kGuard, end);
  return intact ? "" : "wrote outside the workspace";
}

std::string GuardedOutput::touched_outside(int64_t rows) const {
  const uint8_t* from = bytes_.data();
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* start =
        static_cast<const uint8_t*>(host_.data) + row * host_.stride * size_of(host_.dtype);
    if (!is_poison(from, start)) return text("wrote before row ", row, " of D");
    from = start + host_.cols * size_of(host_.dtype);
  }
  return is_poison(from, bytes_.data() + bytes_.size()) ? "" : "wrote past the end of D";
}

}  // namespace nibblas::verify
