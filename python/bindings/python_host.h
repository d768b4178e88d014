#pragma once

#include <Python.h>

#include <string>
#include <vector>

namespace tensorblame::python {

/// How to read a Python stack.
struct StackRules {
  std::vector<std::string> framework_folders;  ///< Their lines are never shown.
  std::string standard_library;  ///< Nor are its, but it may hold the folder of installed packages.
  bool is_spawned = false;       ///< By multiprocessing, whose `python -c` is not the user's code.
  PyObject* module_call = nullptr;    ///< The code through which every module is called.
  PyObject* backward_call = nullptr;  ///< The code that waits for the autograd engine.
};

/// Makes this interpreter the recorder's host. The code objects must never be freed.
void become_host(StackRules rules);

}  // namespace tensorblame::python
