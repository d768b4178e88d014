#include "python_host.h"

#include <nanobind/nanobind.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "bindings.h"
#include "frames.h"
#include "module_names.h"
#include "tensorblame/fork_safe_mutex.h"
#include "tensorblame/recorder.h"

namespace tensorblame::python {
namespace {

enum class Author : std::uint8_t {
  user,
  library,
  framework,
  module_call,
  backward_call,
  checkpoint,
  compiler,
};

/// What one instruction of Python code is.
struct Instruction {
  const void* address = nullptr;
  const Site* site = nullptr;
  Author author = Author::framework;
  bool in_static_forward = false;  ///< As in a custom autograd Function, and not in a module.
};

bool is_static_forward(PyCodeObject* code) {
  if (to_utf8(code->co_name) != "forward") return false;
  const nanobind::object names =
      nanobind::handle(reinterpret_cast<PyObject*>(code)).attr("co_varnames");
  return code->co_argcount == 0 || to_utf8(nanobind::object(names[0]).ptr()) != "self";
}

/// IPython keeps the text of its cells in `linecache`, with no modification time.
void remember_if_a_cell(const Name* file, PyObject* file_name) {
  PyObject* linecache = PyDict_GetItemString(PyImport_GetModuleDict(), "linecache");
  if (linecache == nullptr) return;
  const nanobind::object cache = nanobind::getattr(linecache, "cache", nanobind::none());
  PyObject* entry = PyDict_Check(cache.ptr()) ? PyDict_GetItem(cache.ptr(), file_name) : nullptr;
  if (entry == nullptr || !PyTuple_Check(entry) || PyTuple_GET_SIZE(entry) != 4 ||
      PyTuple_GET_ITEM(entry, 1) != Py_None)
    return;
  const nanobind::object text =
      nanobind::steal(PyUnicode_Join(nanobind::str("").ptr(), PyTuple_GET_ITEM(entry, 2)));
  text.is_valid() ? remember_source(file, to_utf8(text.ptr())) : PyErr_Clear();
}

/// Open addressing in one array, since each op looks up every frame of its stack.
class InstructionTable {
 public:
  /// The instruction's entry, or the free one where it belongs.
  Instruction& find(const void* address) {
    std::size_t slot = std::bit_cast<std::uintptr_t>(address) * 0x9e3779b97f4a7c15 >> 40;
    while (entries_[slot & mask_].address != address && entries_[slot & mask_].address != nullptr)
      ++slot;
    return entries_[slot & mask_];
  }

  void add(const Instruction& instruction) {
    find(instruction.address) = instruction;
    if (++size_ * 4 < entries_.size()) return;
    const auto old = std::exchange(entries_, std::vector<Instruction>(entries_.size() * 2));
    mask_ = entries_.size() - 1;
    for (const Instruction& entry : old) {
      if (entry.address != nullptr) find(entry.address) = entry;
    }
  }

 private:
  std::size_t mask_ = 255;
  std::vector<Instruction> entries_ = std::vector<Instruction>(mask_ + 1);
  std::size_t size_ = 0;
};

class PythonHost : public Host {
 public:
  explicit PythonHost(StackRules rules) : rules_(std::move(rules)) {}

  Position locate(Query query) override {
    bool in_backward = query == Query::op_in_backward;
    Position position{.caller = in_backward ? Caller::backward_engine : Caller::program};
    Place& place = position.place;
    PyObject* module = nullptr;
    std::unique_lock lock(mutex_);
    for (Frame frame = Frame::innermost(); frame; frame = frame.caller()) {
      Instruction instruction = instructions_.find(frame.instruction());
      if (instruction.address == nullptr) [[unlikely]] {
        lock.unlock();
        instruction = study(frame);
        lock.lock();
        instructions_.add(instruction);
      }
      position.has_frames = true;
      const Author author = instruction.author;
      if (in_backward && author == Author::backward_call) break;
      if (in_backward) position.caller = Caller::backward_code;
      if (in_backward && author == Author::checkpoint) {
        position.caller = Caller::recomputation;
        in_backward = false;
      }
      if (query == Query::function_call && instruction.in_static_forward) {
        place = {};
        module = nullptr;
        query = Query::op;
        continue;
      }
      if (author == Author::compiler) position.caller = Caller::compiler;
      if (author == Author::module_call && module == nullptr) module = frame.first_argument();
      if (place.site == nullptr && author == Author::user) place.site = instruction.site;
      if (place.site == nullptr && place.detail == nullptr && author == Author::library) {
        place.detail = instruction.site;
      }
      if (!in_backward && query != Query::function_call && place.site != nullptr &&
          module != nullptr)
        break;
    }
    lock.unlock();
    // A program that is itself installed has no other lines to be blamed on.
    if (place.site == nullptr) std::swap(place.site, place.detail);
    if (module != nullptr) place.module = name_for_ops_of(module);
    return position;
  }

  void stop() override {
    if (stopping_.exchange(true)) return;
    const auto raise_system_exit = [](void* /*unused*/) {
      PyErr_SetObject(PyExc_SystemExit, PyLong_FromLong(1));
      return -1;
    };
    Py_AddPendingCall(raise_system_exit, nullptr);
  }

  void pause(const Site* site, const Tensors& offending) override {
    const nanobind::gil_scoped_acquire gil;
    try {
      nanobind::dict tensors;
      for (const auto& [name, tensor] : offending) tensors[to_python(name)] = tensor;
      const Site where = site != nullptr ? *site : Site{};
      const auto pause = nanobind::module_::import_("tensorblame._pdb").attr("pause");
      if (!nanobind::cast<bool>(pause(to_python(text_of(where.file)), where.line, tensors))) stop();
    } catch (nanobind::python_error& error) {
      error.discard_as_unraisable("tensorblame's breakpoint");
    }
  }

 private:
  /// A loose module is only a function, so its ops belong to the module that called it.
  const Name* name_for_ops_of(PyObject* module) const {
    const ModuleName own = module_name(module);
    if (!own.is_loose) return own.name;
    for (Frame frame = Frame::innermost(); frame; frame = frame.caller()) {
      if (reinterpret_cast<PyObject*>(frame.code()) != rules_.module_call ||
          frame.first_argument() == nullptr)
        continue;
      if (const ModuleName outer = module_name(frame.first_argument()); !outer.is_loose)
        return outer.name;
    }
    return own.name;
  }

  Author author_of(const PyObject* code, std::string_view file) const {
    if (code == rules_.module_call) return Author::module_call;
    if (code == rules_.backward_call) return Author::backward_call;
    if (file.ends_with("/torch/utils/checkpoint.py")) return Author::checkpoint;
    if (file.ends_with("/torch/_dynamo/convert_frame.py") ||
        file.ends_with("/torch/_inductor/compile_fx.py") ||
        file.ends_with("/torch/distributed/tensor/_sharding_prop.py"))
      return Author::compiler;
    if (file.starts_with("<eval_with_key>")) return Author::library;
    const auto holds_file = [&](const std::string& folder) { return file.starts_with(folder); };
    const auto contains = [&](std::string_view part) { return file.contains(part); };
    const bool is_generated = file.starts_with("<frozen") || contains("/torchinductor_") ||
                              (file == "<string>" && rules_.is_spawned);
    if (is_generated || std::ranges::any_of(rules_.framework_folders, holds_file)) {
      return Author::framework;
    }
    if (contains("/site-packages/") || contains("/dist-packages/")) return Author::library;
    return holds_file(rules_.standard_library) ? Author::framework : Author::user;
  }

  /// The only time that an op waits for the GIL: once for each instruction that ever leads to one.
  [[gnu::noinline]] Instruction study(const Frame& frame) const {
    Instruction instruction{frame.instruction()};
    PyCodeObject* code = frame.code();
    if (code == nullptr) return instruction;
    const nanobind::gil_scoped_acquire gil;
    const nanobind::error_scope pending_error;
    // Kept for good, or other code would get its address, as it does with each cell of a notebook.
    Py_INCREF(code);
    const std::string file = to_utf8(code->co_filename);
    instruction.author = author_of(reinterpret_cast<PyObject*>(code), file);
    instruction.in_static_forward = is_static_forward(code);
    if (instruction.author <= Author::library) {
      instruction.site = intern(file, frame.line(), to_utf8(function_name(code)));
      remember_if_a_cell(instruction.site->file, code->co_filename);
    }
    return instruction;
  }

  LightMutex& mutex_ = fork_safe_mutex<PythonHost>();
  InstructionTable instructions_;
  StackRules rules_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

void become_host(StackRules rules) { recorder::set_host(new PythonHost(std::move(rules))); }

}  // namespace tensorblame::python
