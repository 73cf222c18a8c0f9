#include "python/native/torch_api.h"

#include <dlfcn.h>

namespace nibblas::python {

void* find_symbol(const char* name) {
  static void* const library = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);  // It links the others.
  return library != nullptr ? dlsym(library, name) : nullptr;
}

void find_torch() {
  const nb::module_ module = nb::module_::import_("torch");
  const auto keep = [](nb::object object) { return object.release(); };
  torch.tensor_type = keep(module.attr("Tensor"));
  torch.parameter_type = keep(module.attr("nn").attr("Parameter"));
  torch.increment_version = keep(module.attr("autograd").attr("graph").attr("increment_version"));
  const nb::object table = nb::getattr(torch.tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") != 0)
    torch.table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  if (torch.table == nullptr || torch.table->major != 1)
    throw nb::import_error("nibblas needs torch 2.10 or later, with version 1 of DLPack");
  for (std::size_t i = 0; i < kElementTypes.size(); ++i)
    torch.dtypes[i] = keep(module.attr(kElementTypes[i].torch_name));

  try {
    const nb::object core = module.attr("_C");
    const auto keys_of = [&](const char* key) {
      return nb::cast<uint64_t>(
          core.attr("DispatchKeySet")(core.attr("DispatchKey").attr(key)).attr("raw_repr")());
    };
    torch.cpu_keys = keys_of("CPU");
    torch.cuda_keys = keys_of("CUDA");
    const nb::object probe = torch.tensor_type();
    torch.payload_follows_header =
        *reinterpret_cast<std::uintptr_t*>(probe.ptr() + 1) == nb::cast<std::uintptr_t>(probe.attr("_cdata"));
    torch.current_device = keep(core.attr("_cuda_getDevice"));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_AttributeError)) throw;
  }
}

}  // namespace nibblas::python
