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
  PyCodeObject* code() const;
  int instruction() const;
  int line() const;

  /// Borrowed. Null if the function has no parameters.
  PyObject* first_argument() const;

  /// Borrowed, and to be used only with the GIL.
  PyObject* globals() const;

 private:
  explicit Frame(void* raw);

  void* raw_;
};

PyObject* function_name(const PyCodeObject* code);
PyObject* line_table(const PyCodeObject* code);

/// A str as UTF-8. Python's own conversion allocates, which needs the GIL.
std::string to_utf8(PyObject* text);

}  // namespace tensorblame::python
