// The one file that depends on CPython's internal layout, for versions 3.10 to 3.14.
#define Py_BUILD_CORE_MODULE  // NOLINT(readability-identifier-naming)
#include "frames.h"

#include <cstdint>

#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

namespace tensorblame::python {
namespace {

#if PY_VERSION_HEX >= 0x030b0000
using RawFrame = _PyInterpreterFrame;
#else
using RawFrame = PyFrameObject;
#endif

RawFrame* raw(void* frame) { return static_cast<RawFrame*>(frame); }

}  // namespace

Frame Frame::innermost() {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == nullptr) return Frame(nullptr);
#if PY_VERSION_HEX >= 0x030d0000
  return Frame(thread->current_frame);
#elif PY_VERSION_HEX >= 0x030b0000
  return Frame(thread->cframe->current_frame);
#else
  return Frame(thread->frame);
#endif
}

PyCodeObject* Frame::code() const {
#if PY_VERSION_HEX >= 0x030d0000
  return _PyFrame_IsIncomplete(raw(raw_)) ? nullptr : _PyFrame_GetCode(raw(raw_));
#elif PY_VERSION_HEX >= 0x030b0000
  return _PyFrame_IsIncomplete(raw(raw_)) ? nullptr : raw(raw_)->f_code;
#else
  return raw(raw_)->f_code;
#endif
}

const void* Frame::instruction() const {
#if PY_VERSION_HEX >= 0x030d0000
  return raw(raw_)->instr_ptr;
#elif PY_VERSION_HEX >= 0x030b0000
  return raw(raw_)->prev_instr;
#else
  // Code objects can share their bytecode here, so the index goes into the address's unused bits.
  const auto index = static_cast<std::uintptr_t>(raw(raw_)->f_lasti);
  return reinterpret_cast<const char*>(raw(raw_)->f_code) + (index << 47);
#endif
}

#if PY_VERSION_HEX >= 0x030b0000
Frame Frame::caller() const { return Frame(raw(raw_)->previous); }
PyObject* function_name(const PyCodeObject* code) { return code->co_qualname; }
#else
Frame Frame::caller() const { return Frame(raw(raw_)->f_back); }
PyObject* function_name(const PyCodeObject* code) { return code->co_name; }
#endif

int Frame::line() const {
#if PY_VERSION_HEX >= 0x030b0000
  const int instruction = _PyInterpreterFrame_LASTI(raw(raw_));
#else
  const int instruction = raw(raw_)->f_lasti;
#endif
  constexpr int bytes_per_instruction = 2;
  const int line = PyCode_Addr2Line(code(), instruction * bytes_per_instruction);
  return line > 0 ? line : code()->co_firstlineno;
}

PyObject* Frame::first_argument() const {
#if PY_VERSION_HEX >= 0x030e0000
  const _PyStackRef local = raw(raw_)->localsplus[0];
  PyObject* argument = PyStackRef_IsNull(local) ? nullptr : PyStackRef_AsPyObjectBorrow(local);
#elif PY_VERSION_HEX >= 0x030b0000
  PyObject* argument = raw(raw_)->localsplus[0];
#else
  PyObject* argument = raw(raw_)->f_localsplus[0];
#endif
  return argument != nullptr && PyCell_Check(argument) ? PyCell_GET(argument) : argument;
}

PyObject* Frame::globals() const { return raw(raw_)->f_globals; }

std::string to_utf8(PyObject* text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape");
  if (bytes == nullptr) {
    PyErr_Clear();
    return "?";
  }
  std::string result(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
  Py_DECREF(bytes);
  return result;
}

}  // namespace tensorblame::python
