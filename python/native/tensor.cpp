#include "python/native/tensor.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "checkpoint/tensor.h"
#include "core/problem.h"
#include "cuda/runtime.h"

namespace nibblas::python {
namespace {

using nb::dlpack::dltensor;

// These two restate structs of DLPack 1.3, whose layout is fixed for major version 1.
struct ManagedTensor {
  uint32_t major, minor;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  dltensor view;
};

struct ExchangeTable {
  using Report = void (*)(void* context, const char* kind, const char* message);
  uint32_t major, minor;
  void* older_table;
  int (*allocate)(dltensor* like, ManagedTensor** out, void* context, Report report);
  void* export_owning;
  void* import_owning;
  int (*export_view)(void* object, dltensor* out);
  int (*current_stream)(int32_t device_type, int32_t device, void** out);
};

constexpr int32_t kDeviceCpu = 1, kDeviceCuda = 2, kDevicePinned = 3;

struct ElementType {
  const char* torch_name;
  nb::dlpack::dtype code;
};

// In the order of Element.
constexpr std::array<ElementType, 7> kElementTypes{{{"float32", {2, 32, 1}},
                                                    {"bfloat16", {4, 16, 1}},
                                                    {"float16", {2, 16, 1}},
                                                    {"uint8", {1, 8, 1}},
                                                    {"int32", {0, 32, 1}},
                                                    {"float8_e4m3fn", {10, 8, 1}},
                                                    {"float4_e2m1fn_x2", {17, 4, 2}}}};

// Its references are never dropped: a static's destructor would run after Python has gone.
struct {
  const ExchangeTable* table;
  nb::handle tensor_type, out_of_memory, current_device, empty_strided_cuda;
  std::array<nb::handle, kElementTypes.size()> dtypes;
} torch;

std::optional<DType> as_float(Element element) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (element == element_of(dtype)) return dtype;
  }
  return std::nullopt;
}

nb::object as_tuple(Sizes sizes) {
  auto tuple = nb::steal(PyTuple_New(std::ssize(sizes)));
  for (Py_ssize_t i = 0; i < std::ssize(sizes); ++i)
    PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(sizes[i]));
  return tuple;
}

constexpr const char* kFloats = "bfloat16, float16 or float32";

}  // namespace

void find_torch() {
  const nb::module_ module = nb::module_::import_("torch");
  const auto keep = [](nb::object object) { return object.release(); };
  torch.tensor_type = keep(module.attr("Tensor"));
  const nb::object table = nb::getattr(torch.tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") != 0)
    torch.table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  if (torch.table == nullptr || torch.table->major != 1)
    throw nb::import_error("nibblas needs torch 2.10 or later, with version 1 of DLPack");
  torch.out_of_memory = keep(module.attr("OutOfMemoryError"));
  for (std::size_t i = 0; i < kElementTypes.size(); ++i)
    torch.dtypes[i] = keep(module.attr(kElementTypes[i].torch_name));

  // These two are private, and only save time.
  try {
    torch.current_device = keep(module.attr("_C").attr("_cuda_getDevice"));
    torch.empty_strided_cuda =
        keep(module.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cuda"));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_AttributeError)) throw;
  }
}

bool is_tensor(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch.tensor_type.ptr())) != 0;
}

DType float_type(const char* name, nb::handle dtype) {
  const auto* known = std::ranges::find_if(torch.dtypes, [&](nb::handle each) { return each.is(dtype); });
  if (const auto type = as_float(static_cast<Element>(known - torch.dtypes.begin()))) return *type;
  fail_type(name, " is ", nb::repr(dtype).c_str(), "; it must be ", kFloats);
}

std::string describe(Sizes shape) {
  return checkpoint::describe(checkpoint::Shape(shape.begin(), shape.end()));
}

Tensor::Tensor(const char* name, nb::handle object) : name_(name), object_(nb::borrow(object)) {
  if (!is_tensor(object)) fail_type(name, " must be a torch.Tensor, not ", nb::inst_name(object).c_str());
  const bool exported = torch.table->export_view(object.ptr(), &view_) == 0;
  if (!exported) PyErr_Clear();
  int32_t& device = view_.device.device_type;
  if (device == kDevicePinned) device = kDeviceCpu;
  if (!exported || (device != kDeviceCpu && device != kDeviceCuda) || (view_.data == nullptr && size() > 0)) {
    fail(ErrorKind::invalid_argument, name, " must be a plain CPU or CUDA tensor, but it is a ",
         nb::inst_name(object).c_str(), " on ", text_of("device"), " with layout ", text_of("layout"));
  }
  // The library would take its address for the host's.
  if (is_cuda() && gpu::devices().empty())
    fail(ErrorKind::unavailable, name, " is on ", text_of("device"), ", but ", gpu::why_no_devices());
}

Tensor::Tensor(const char* name, nb::handle object, const Tensor& peer) : Tensor(name, object) {
  if (device() == peer.device()) return;
  fail(ErrorKind::invalid_argument, name, " is on ", text_of("device"), ", but ", peer.name_, " is on ",
       peer.text_of("device"));
}

int64_t Tensor::size() const { return view_.ndim == 0 ? 1 : rows() * cols(); }

int64_t Tensor::rows() const {
  return std::reduce(shape().begin(), shape().end() - 1, int64_t{1}, std::multiplies());
}

bool Tensor::is_contiguous() const { return view_.ndim == 0 ? is_aligned() : row_stride() == cols(); }

bool Tensor::overlaps(const Tensor& other) const {
  const auto end_of = [](const Tensor& t) {
    int64_t last = 0;
    for (int i = 0; i < t.view_.ndim; ++i) last += (t.shape()[i] - 1) * t.strides()[i];
    return t.data<char>() + (last + 1) * t.view_.dtype.bits * t.view_.dtype.lanes / 8;
  };
  return size() > 0 && other.size() > 0 && data<char>() < end_of(other) && other.data<char>() < end_of(*this);
}

std::optional<int64_t> Tensor::row_stride() const {
  if (size() == 0) return cols();
  if (!is_aligned()) return std::nullopt;
  if (cols() > 1 && strides().back() != 1) return std::nullopt;
  int64_t stride = cols();
  int64_t rows = 1;
  for (int i = view_.ndim - 2; i >= 0; rows *= shape()[i--]) {
    if (shape()[i] == 1) continue;
    if (rows == 1) stride = strides()[i];
    if (stride < cols() || strides()[i] != rows * stride) return std::nullopt;
  }
  return stride;
}

DType Tensor::float_type() const {
  if (const auto type = as_float(element())) return *type;
  fail_type(name_, " has dtype ", text_of("dtype"), "; it must be ", kFloats);
}

void Tensor::expect(std::initializer_list<Element> elements, const char* wanted) const {
  if (std::ranges::find(elements, element()) == elements.end())
    fail_type(name_, " has dtype ", text_of("dtype"), "; it must be ", wanted);
}

void Tensor::make_contiguous() {
  if (is_contiguous()) return;
  const Tensor copy = new_empty(name_, shape(), element());
  copy.object_.attr("copy_")(object_.attr("detach")());
  *this = copy;
}

int64_t Tensor::make_matrix() {
  require(view_.ndim > 0, name_, " is a scalar; it must have a dimension for K");
  if (const auto stride = row_stride()) return *stride;
  make_contiguous();
  return cols();
}

Tensor Tensor::new_empty(const char* name, Sizes shape, Element element) const {
  const nb::handle dtype = torch.dtypes[static_cast<std::size_t>(element)];
  // The allocation that torch.compile's code makes, which skips the dispatcher but knows only one device.
  if (is_cuda() && torch.empty_strided_cuda.is_valid() &&
      (gpu::devices().size() == 1 || nb::cast<int>(torch.current_device()) == device())) {
    std::vector<int64_t> strides(shape.size(), 1);
    for (auto i = std::ssize(shape) - 1; i > 0; --i)
      strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
    return {name, torch.empty_strided_cuda(as_tuple(shape), as_tuple(strides), dtype)};
  }
  return {name, object_.attr("new_empty")(as_tuple(shape), nb::arg("dtype") = dtype)};
}

std::shared_ptr<void> Tensor::new_workspace(std::size_t bytes) const {
  auto size = static_cast<int64_t>(bytes);
  dltensor like{.device = view_.device, .ndim = 1, .dtype = nb::dtype<uint8_t>(), .shape = &size};
  ManagedTensor* block = nullptr;
  const auto report = [](void* failure, const char*, const char* message) {
    *static_cast<std::string*>(failure) = message;
  };
  if (std::string failure; torch.table->allocate(&like, &block, &failure, report) != 0) {
    const nb::gil_scoped_acquire held;
    PyErr_SetString(torch.out_of_memory.ptr(), failure.c_str());
    throw nb::python_error();
  }
  return {static_cast<char*>(block->view.data) + block->view.byte_offset,
          [block](void*) { block->deleter(block); }};
}

int Tensor::device() const { return is_cuda() ? view_.device.device_id : kHost; }

Stream Tensor::stream() const {
  Stream stream = nullptr;
  if (is_cuda() && torch.table->current_stream(kDeviceCuda, view_.device.device_id, &stream) != 0)
    throw nb::python_error();
  return stream;
}

Element Tensor::element() const {
  return static_cast<Element>(std::ranges::find(kElementTypes, view_.dtype, &ElementType::code) -
                              kElementTypes.begin());
}

// A tensor that is mapped from a safetensors file may not be.
bool Tensor::is_aligned() const {
  return reinterpret_cast<std::uintptr_t>(data()) % std::max(view_.dtype.bits / 8, 1) == 0;
}

bool Tensor::is_cuda() const { return view_.device.device_type == kDeviceCuda; }

std::string Tensor::text_of(const char* attribute) const {
  return nb::str(nb::handle(nb::getattr(object_, attribute))).c_str();
}

}  // namespace nibblas::python
