#include "python_host.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "frames.h"
#include "module_names.h"
#include "tensorblame/recorder.h"

namespace tensorblame::python {
namespace {

enum class Author : std::uint8_t { user, library, framework };

/// What a thread has worked out about one code object.
struct Code {
  // Code objects are freed and their addresses reused, in a notebook with every cell. Without the
  // GIL none can be kept alive, so these tell whether the address still means the same code.
  PyObject* file_object = nullptr;
  PyObject* name_object = nullptr;
  PyObject* line_table = nullptr;
  int first_line = 0;
  std::string file_characters;
  std::string line_table_bytes;

  Author author = Author::framework;
  bool is_checkpoint = false;
  std::vector<const Site*> sites;  ///< By instruction.
};

std::string_view characters_of(PyObject* text) {
  return {static_cast<const char*>(PyUnicode_DATA(text)),
          static_cast<std::size_t>(PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text))};
}

std::string_view start_of(PyObject* bytes) {
  constexpr Py_ssize_t enough = 256;
  return {PyBytes_AS_STRING(bytes), static_cast<std::size_t>(std::min(PyBytes_GET_SIZE(bytes), enough))};
}

bool describes(const Code& known, const PyCodeObject* code) {
  return known.file_object == code->co_filename && known.name_object == function_name(code) &&
         known.line_table == line_table(code) && known.first_line == code->co_firstlineno &&
         (known.author != Author::user || (known.file_characters == characters_of(code->co_filename) &&
                                           known.line_table_bytes == start_of(line_table(code))));
}

const Site* site_of(Code& code, const Frame& frame) {
  const auto instruction = static_cast<std::size_t>(std::max(frame.instruction(), 0));
  if (instruction >= code.sites.size()) code.sites.resize(instruction + 1);
  const Site*& site = code.sites[instruction];
  if (site == nullptr) {
    site = intern(to_utf8(code.file_object), frame.line(), to_utf8(code.name_object));
  }
  return site;
}

class PythonHost : public Host {
 public:
  explicit PythonHost(StackRules rules) : rules_(std::move(rules)) {}

  Position locate(bool in_backward) override {
    Frame frame = Frame::innermost();
    if (in_backward && (!frame || is(frame, rules_.backward_call))) {
      return {.caller = Caller::backward_engine};
    }
    Position position{.caller = in_backward ? Caller::backward_code : Caller::program};
    Place& place = position.place;
    thread_local std::unordered_map<const PyCodeObject*, Code> cache;
    PyObject* module = nullptr;
    for (; frame && (in_backward || place.site == nullptr || module == nullptr); frame = frame.caller()) {
      if (in_backward && is(frame, rules_.backward_call)) {
        if (position.caller != Caller::recomputation) break;
        in_backward = false;
      }
      if (is(frame, rules_.module_call)) {
        if (module == nullptr) module = frame.first_argument();
      } else if (place.site == nullptr || in_backward) {
        Code& code = cache[frame.code()];
        if (!describes(code, frame.code())) code = study(frame.code());
        if (in_backward && code.is_checkpoint) position.caller = Caller::recomputation;
        if (place.site != nullptr) continue;
        if (code.author == Author::user) place.site = site_of(code, frame);
        if (code.author == Author::library && place.detail == nullptr) place.detail = site_of(code, frame);
      }
    }
    // A program that is itself installed has no other lines to be blamed on.
    if (place.site == nullptr) std::swap(place.site, place.detail);
    if (module != nullptr) place.module = module_name(module);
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

 private:
  static bool is(const Frame& frame, const PyObject* code) {
    return reinterpret_cast<const PyObject*>(frame.code()) == code;
  }

  Author author_of(std::string_view file) const {
    const auto holds_file = [&](const std::string& folder) { return file.starts_with(folder); };
    const auto contains = [&](std::string_view part) { return file.find(part) != file.npos; };
    const bool is_generated = file.starts_with("<frozen") || file.starts_with("<eval_with_key>") ||
                              contains("/torchinductor_") || (file == "<string>" && rules_.is_spawned);
    if (is_generated || std::ranges::any_of(rules_.framework_folders, holds_file)) {
      return Author::framework;
    }
    if (contains("/site-packages/") || contains("/dist-packages/")) return Author::library;
    return holds_file(rules_.standard_library) ? Author::framework : Author::user;
  }

  Code study(const PyCodeObject* code) const {
    const std::string file = to_utf8(code->co_filename);
    return {code->co_filename,
            function_name(code),
            line_table(code),
            code->co_firstlineno,
            std::string(characters_of(code->co_filename)),
            std::string(start_of(line_table(code))),
            author_of(file),
            file == rules_.checkpoint_file};
  }

  StackRules rules_;
  std::atomic<bool> stopping_ = false;
};

}  // namespace

void become_host(StackRules rules) { recorder::set_host(new PythonHost(std::move(rules))); }

}  // namespace tensorblame::python
