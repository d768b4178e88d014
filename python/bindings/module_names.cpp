// All of it goes through the C API and runs no bytecode, so it cannot swallow a signal handler's
// exception or show up in a debugger.
#include "module_names.h"

#include <nanobind/nanobind.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "frames.h"
#include "tensorblame/fork_safe_mutex.h"

namespace nb = nanobind;

namespace tensorblame::python {
namespace {

struct Known {
  const Name* name = nullptr;
  bool is_root = false;
  bool is_loose = false;
  PyObject* watcher = nullptr;  ///< A weak reference that removes this entry.
};

// Written with the GIL and the mutex; read with either.
auto& known = *new std::unordered_map<PyObject*, Known>;
LightMutex& mutex() { return fork_safe_mutex<Known>(); }

PyTypeObject* module_type = nullptr;
NameTensor name_tensor = nullptr;

bool is_module(PyObject* object) {
  return object != nullptr && PyType_IsSubtype(Py_TYPE(object), module_type) != 0;
}

bool is_named(PyObject* module) {
  const auto found = known.find(module);
  return found != known.end() && found->second.name != nullptr;
}

/// Calls `visit(key, value)` for one of a module's dicts of members.
template <class Visit>
void for_each_member(PyObject* module, const char* table, Visit visit) {
  const nb::object members = nb::steal(PyObject_GenericGetAttr(module, nb::str(table).ptr()));
  if (!members.is_valid()) return PyErr_Clear();
  if (!PyDict_Check(members.ptr())) return;
  for (const nb::handle item : nb::borrow<nb::dict>(members).items()) {
    const nb::object key = item[0];
    const nb::object value = item[1];
    if (PyUnicode_Check(key.ptr()) && !value.is_none()) visit(to_utf8(key.ptr()), value.ptr());
  }
}

struct Member {
  nb::object module;
  std::string path;
};

/// Breadth first, so that a module which is shared gets its shortest name.
std::vector<Member> tree_of(PyObject* root, const std::string& root_path) {
  std::vector<Member> tree{{nb::borrow(root), root_path}};
  std::unordered_set<PyObject*> visited{root};
  for (std::size_t i = 0; i < tree.size(); ++i) {
    const std::string prefix = tree[i].path.empty() ? "" : tree[i].path + ".";
    for_each_member(tree[i].module.ptr(), "_modules", [&](const std::string& key, PyObject* child) {
      if (visited.insert(child).second) tree.push_back({nb::borrow(child), prefix + key});
    });
  }
  return tree;
}

PyObject* forget_module(PyObject* address, PyObject* watcher) {
  {
    const std::scoped_lock lock(mutex());
    known.erase(static_cast<PyObject*>(PyLong_AsVoidPtr(address)));
  }
  Py_DECREF(watcher);
  Py_RETURN_NONE;
}

void remember(const Member& member) {
  PyObject* module = member.module.ptr();
  Known entry{intern(member.path.empty() ? Py_TYPE(module)->tp_name : member.path),
              member.path.empty(), member.path.empty()};
  for (const char* table : {"_modules", "_parameters"}) {
    if (entry.is_loose) for_each_member(module, table, [&](auto&&...) { entry.is_loose = false; });
  }
  if (const auto found = known.find(module); found != known.end()) {
    entry.watcher = found->second.watcher;
  } else {
    static PyMethodDef method{"forget_module", forget_module, METH_O, nullptr};
    const nb::object address = nb::steal(PyLong_FromVoidPtr(module));
    entry.watcher =
        PyWeakref_NewRef(module, nb::steal(PyCFunction_New(&method, address.ptr())).ptr());
    if (entry.watcher == nullptr) return PyErr_Clear();
  }
  {
    const std::scoped_lock lock(mutex());
    known[module] = entry;
  }
  for (const bool is_parameter : {true, false}) {
    const auto visit = [&](const std::string& key, PyObject* tensor) {
      // A DTensor's values are those of its local shard.
      const nb::object impl = nb::getattr(nb::getattr(tensor, "_local_tensor", nb::handle(tensor)),
                                          "_cdata", nb::none());
      const std::string name = member.path.empty() ? key : member.path + "." + key;
      if (PyLong_Check(impl.ptr()))
        name_tensor(PyLong_AsVoidPtr(impl.ptr()), name.c_str(), is_parameter);
    };
    for_each_member(module, is_parameter ? "_parameters" : "_buffers", visit);
  }
}

/// The models that may own a module: those whose methods are running, and those in the globals of
/// the frames. Of the ones already named, only the innermost can have gained it.
std::vector<nb::object> possible_owners(PyObject* module) {
  std::vector<nb::object> owners{nb::borrow(module)};
  std::unordered_set<PyObject*> visited{module};
  const auto offer = [&](PyObject* object) {
    if (is_module(object) && !is_named(object) && visited.insert(object).second) {
      owners.push_back(nb::borrow(object));
    }
  };
  for (Frame frame = Frame::innermost(); frame; frame = frame.caller()) {
    if (frame.code() == nullptr) continue;
    PyObject* self = frame.code()->co_argcount > 0 ? frame.first_argument() : nullptr;
    if (is_module(self) && is_named(self)) {
      owners.push_back(nb::borrow(self));
      break;
    }
    offer(self);
    if (!visited.insert(frame.globals()).second) continue;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(frame.globals(), &at, nullptr, &value) != 0;) offer(value);
  }
  return owners;
}

void name_model_of(PyObject* module) {
  std::vector<Member> largest;
  for (const nb::object& owner : possible_owners(module)) {
    const bool has_path = is_named(owner.ptr()) && !known[owner.ptr()].is_root;
    auto tree = tree_of(owner.ptr(), has_path ? known[owner.ptr()].name->text : "");
    const auto is_it = [&](const Member& member) { return member.module.ptr() == module; };
    if (tree.size() > largest.size() && std::ranges::any_of(tree, is_it)) largest = std::move(tree);
  }
  for (const Member& member : largest) remember(member);
}

ModuleName known_name(PyObject* module) {
  const std::scoped_lock lock(mutex());
  const auto found = known.find(module);
  return found != known.end() ? ModuleName{found->second.name, found->second.is_loose}
                              : ModuleName{};
}

}  // namespace

void set_module_class(PyObject* module_class, NameTensor callback) {
  const std::scoped_lock lock(mutex());
  module_type = reinterpret_cast<PyTypeObject*>(Py_NewRef(module_class));
  name_tensor = callback;
  for (auto& [module, entry] : known) entry.name = nullptr;
}

ModuleName module_name(PyObject* module) {
  if (const ModuleName found = known_name(module); found.name != nullptr) return found;
  const nb::gil_scoped_acquire gil;
  const nb::error_scope pending_error;
  name_model_of(module);
  return known_name(module);
}

}  // namespace tensorblame::python
