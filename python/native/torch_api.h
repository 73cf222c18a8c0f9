// What the module takes from torch. It finds all of it at import, and so links no torch.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>

namespace nibblas::python {

namespace nb = nanobind;

enum class Element { f32, bf16, f16, u8, i32, e4m3, e2m1_pair, other };

struct ElementType {
  const char* torch_name;
  nb::dlpack::dtype code;
  int8_t scalar_type;  // Torch's number for it, which its files store.
};

// In the order of Element.
inline constexpr std::array<ElementType, 7> kElementTypes{{{"float32", {2, 32, 1}, 6},
                                                           {"bfloat16", {4, 16, 1}, 15},
                                                           {"float16", {2, 16, 1}, 5},
                                                           {"uint8", {1, 8, 1}, 0},
                                                           {"int32", {0, 32, 1}, 3},
                                                           {"float8_e4m3fn", {10, 8, 1}, 24},
                                                           {"float4_e2m1fn_x2", {17, 4, 2}, 45}}};

inline constexpr int32_t kDeviceCpu = 1, kDeviceCuda = 2, kDevicePinned = 3;

// This restates a struct of DLPack 1.3, whose layout is fixed for major version 1.
struct ExchangeTable {
  uint32_t major, minor;
  void* older_table;
  void* allocate;
  void* export_owning;
  void* import_owning;
  int (*export_view)(void* object, nb::dlpack::dltensor* out);
  int (*current_stream)(int32_t device_type, int32_t device, void** out);
};

// Its references are never dropped: a static's destructor would run after Python has gone.
struct Torch {
  const ExchangeTable* table;
  nb::handle tensor_type, parameter_type, increment_version;
  std::array<nb::handle, kElementTypes.size()> dtypes;

  // Not every torch has these.
  uint64_t cpu_keys, cuda_keys;  // What it dispatches a plain tensor by.
  bool payload_follows_header;   // In a tensor's Python object.
  nb::handle current_device;
};

inline Torch torch;

void* find_symbol(const char* name);

// A function in the libraries that torch has loaded. Null if this torch has no such function.
template <class Function>
class Symbol {
 public:
  explicit Symbol(const char* name) : address_(reinterpret_cast<Function*>(find_symbol(name))) {}
  operator Function*() const { return address_; }

 private:
  Function* address_;
};

// Must be called before anything else in the module.
void find_torch();

}  // namespace nibblas::python
