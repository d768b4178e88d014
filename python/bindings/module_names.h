// The dotted names of torch.nn modules and of their parameters.
#pragma once

#include <Python.h>

#include "tensorblame/place.h"

namespace tensorblame::python {

/// Tells the adapter about one parameter or buffer, given its `_cdata`.
using NameTensor = void (*)(void* tensor, const char* name, bool is_parameter);

/// With the GIL. It forgets the names that are known, since the adapter may have as well.
void set_module_class(PyObject* module_class, NameTensor name_tensor);

struct ModuleName {
  const Name* name = nullptr;
  bool is_loose = false;  ///< It has no owner, children or parameters, like an inline nn.ReLU().
};

/// For a module that is running on this thread. The GIL is taken only when a model is first seen.
ModuleName module_name(PyObject* module);

}  // namespace tensorblame::python
