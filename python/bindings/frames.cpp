// The one file that depends on CPython's internal layout, for versions 3.10 to 3.14.
#define Py_BUILD_CORE_MODULE  // NOLINT(readability-identifier-naming)
#include "frames.h"

#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif
#include <rapidjson/encodings.h>
#include <rapidjson/stringbuffer.h>

namespace tensorblame::python {
namespace {

#if PY_VERSION_HEX >= 0x030b0000
using RawFrame = _PyInterpreterFrame;
#else
using RawFrame = PyFrameObject;
#endif

RawFrame* raw(void* frame) { return static_cast<RawFrame*>(frame); }

}  // namespace

Frame::Frame(void* frame) : raw_(frame) {
#if PY_VERSION_HEX >= 0x030b0000
  // These are the interpreter's own entry frames, and calls whose locals are not yet set up.
  while (raw_ != nullptr && _PyFrame_IsIncomplete(raw(raw_))) raw_ = raw(raw_)->previous;
#endif
}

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
  return _PyFrame_GetCode(raw(raw_));
#else
  return raw(raw_)->f_code;
#endif
}

#if PY_VERSION_HEX >= 0x030b0000
Frame Frame::caller() const { return Frame(raw(raw_)->previous); }
int Frame::instruction() const { return _PyInterpreterFrame_LASTI(raw(raw_)); }
PyObject* function_name(const PyCodeObject* code) { return code->co_qualname; }
#else
Frame Frame::caller() const { return Frame(raw(raw_)->f_back); }
int Frame::instruction() const { return raw(raw_)->f_lasti; }
PyObject* function_name(const PyCodeObject* code) { return code->co_name; }
#endif

int Frame::line() const {
  constexpr int bytes_per_instruction = 2;
  const int line = PyCode_Addr2Line(code(), instruction() * bytes_per_instruction);
  return line > 0 ? line : code()->co_firstlineno;
}

PyObject* Frame::first_argument() const {
  if (code()->co_argcount == 0) return nullptr;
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

PyObject* line_table(const PyCodeObject* code) { return code->co_linetable; }

std::string to_utf8(PyObject* text) {
  rapidjson::StringBuffer bytes;
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) {
    const Py_UCS4 character = PyUnicode_READ_CHAR(text, i);
    if (character >= 0xdc80 && character <= 0xdcff) {
      bytes.Put(static_cast<char>(character));  // A byte of a path that was not UTF-8.
    } else {
      rapidjson::UTF8<>::Encode(bytes, character);
    }
  }
  return {bytes.GetString(), bytes.GetSize()};
}

}  // namespace tensorblame::python
