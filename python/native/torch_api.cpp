#include "python/native/torch_api.h"

#include <dlfcn.h>

#include "core/problem.h"
#include "cuda/runtime.h"

namespace nibblas::python {

void* find_symbol(const char* name) {
  static void* const library = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);  // It links the others.
  return library != nullptr ? dlsym(library, name) : nullptr;
}

bool Torch::has_shortcuts_on(int device) const {
  return device != kHost && has_shortcuts &&
         (gpu::devices().size() == 1 || nb::cast<int>(current_device()) == device);
}

void find_torch() {
  const nb::module_ module = nb::module_::import_("torch");
  const auto keep = [](nb::object object) { return object.release(); };
  torch.tensor_type = keep(module.attr("Tensor"));
  const nb::object table = nb::getattr(torch.tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") != 0)
    torch.table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  if (torch.table == nullptr || torch.table->major != 1)
    throw nb::import_error("nibblas needs torch 2.10 or later, with version 1 of DLPack");
  for (std::size_t i = 0; i < kElementTypes.size(); ++i)
    torch.dtypes[i] = keep(module.attr(kElementTypes[i].torch_name));

  try {
    const nb::object core = module.attr("_C");
    torch.current_device = keep(core.attr("_cuda_getDevice"));
    torch.empty_strided = keep(core.attr("_dynamo").attr("guards").attr("_empty_strided_cuda"));
    torch.raw_allocate =
        find_symbol<int32_t(uint64_t, void**)>("aoti_torch_cuda_caching_allocator_raw_alloc");
    torch.raw_delete = find_symbol<int32_t(void*)>("aoti_torch_cuda_caching_allocator_raw_delete");
    torch.has_shortcuts = torch.raw_allocate != nullptr && torch.raw_delete != nullptr;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_AttributeError)) throw;
  }
}

}  // namespace nibblas::python
