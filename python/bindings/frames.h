// Reads the calling thread's Python frames without the GIL.
//
// PyTorch releases the GIL around each op. Taking it back can cost a whole switch interval, and can
// deadlock. But a thread's own frames cannot change while it is down here, and they keep their code
// objects and arguments alive.
#pragma once

#include <Python.h>

#include <string>

namespace tensorblame::python {

class Frame {
 public:
  /// False on a thread that is not running Python.
  static Frame innermost();

  explicit operator bool() const { return raw_ != nullptr; }
  Frame caller() const;

  /// Tells apart every instruction of every live code object, without reading that object.
  const void* instruction() const;

  /// Null for the interpreter's own entry frames, and calls whose locals are not yet set up.
  PyCodeObject* code() const;
  int line() const;

  /// Borrowed. The function must have parameters.
  PyObject* first_argument() const;

  /// Borrowed, and to be used only with the GIL.
  PyObject* globals() const;

 private:
  explicit Frame(void* raw) : raw_(raw) {}

  void* raw_;
};

PyObject* function_name(const PyCodeObject* code);

/// With the GIL. The undecodable bytes of a path come back as they were.
std::string to_utf8(PyObject* text);

}  // namespace tensorblame::python
