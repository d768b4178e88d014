#include "export/repro.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>

#include "export/output.h"
#include "formats/json_input.h"
#include "kernels/convert.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/value_store.h"

namespace tensorblame {
namespace {

constexpr std::int64_t most_inline = 32;

[[noreturn]] void reject_call() {
  throw Error("the trace's record of the culprit's call is damaged");
}

/// The trace may come from anyone, so none of its text may become code.
std::string_view identifier(std::string_view text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (text.empty() || text.starts_with("__") || !std::ranges::all_of(text, is_plain)) reject_call();
  return text;
}

/// Ops take text only to choose a mode. One that takes any other, such as a file's name, does more
/// than compute.
std::string python_mode(std::string_view argument, std::string_view text) {
  if (!is_one_of(argument,
                 "approximate driver interpolation mode norm ord p padding reduce rounding_mode "
                 "side UPLO"))
    reject_call();
  return fmt::format("{:?}", text);
}

std::string python_number(double value) {
  if (!std::isfinite(value)) return fmt::format("float(\"{}\")", value);
  const std::string digits = fmt::to_string(value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

class Script {
 public:
  explicit Script(const Entry& fault)
      : evidence_(*fault.evidence),
        culprit_(text_of(fault.finding.birth().op)),
        dtype_(fault.finding.birth().dtype),
        store_(std::make_shared<ValueReader>(fault.stream->folder)) {}

  std::string inputs;
  std::string data;

  std::string call() {
    rapidjson::Document call;
    call.Parse<rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
               rapidjson::kParseFullPrecisionFlag>(evidence_.call);
    const std::string_view op = call.HasParseError() ? "" : json_text(json_member(call, "op"));
    if (op != culprit_ || !op.starts_with("aten::") || !json_member(call, "arguments").IsObject())
      reject_call();
    std::vector<std::string> arguments;
    for (const auto& [key, value] : call["arguments"].GetObject()) {
      const std::string_view name = identifier(json_text(key));
      arguments.push_back(fmt::format("{}={}", name, expression(value, name, 0)));
    }
    if (op == "aten::_to_copy") arguments.push_back(fmt::format("dtype=torch.{}", name(dtype_)));
    const std::string_view overload = json_text(json_member(call, "overload"));
    const std::string function = fmt::format("torch.ops.aten.{}.{}", identifier(op.substr(6)),
                                             overload.empty() ? "default" : identifier(overload));
    // These return nothing, and leave their results in their first argument.
    if (op.ends_with('_') && (op.starts_with("aten::_foreach") || op.starts_with("aten::_fused")))
      return fmt::format("{}({})\nresult = [{}]\n", function, fmt::join(arguments, ", "),
                         fmt::join(variables_, ", "));
    return fmt::format("result = {}({})\n", function, fmt::join(arguments, ", "));
  }

 private:
  std::string expression(const rapidjson::Value& value, std::string_view argument, int depth) {
    if (value.IsNull()) return "None";
    if (value.IsBool()) return value.GetBool() ? "True" : "False";
    if (value.IsInt64()) return std::to_string(value.GetInt64());
    if (value.IsNumber()) return python_number(value.GetDouble());
    if (value.IsString()) return python_mode(argument, json_text(value));
    if (depth > 3) reject_call();
    if (value.IsArray()) {
      std::vector<std::string> elements;
      for (const auto& element : value.GetArray())
        elements.push_back(expression(element, argument, depth + 1));
      return fmt::format("[{}]", fmt::join(elements, ", "));
    }
    const rapidjson::Value& slot = json_member(value, "input");
    if (slot.IsUint() && slot.GetUint() < evidence_.inputs.size())
      return declare(argument, evidence_.inputs[slot.GetUint()]);
    return fmt::format("torch.zeros({}, dtype=torch.{})",
                       expression(json_member(value, "zeros"), argument, depth + 1), name(dtype_));
  }

  std::string declare(std::string_view argument, const KeptTensor& kept) {
    std::string variable(argument);
    if (std::ranges::contains(variables_, variable) ||
        is_one_of(variable, "torch Path data result float int isinstance list print sum tuple"))
      variable += fmt::format("_{}", variables_.size());
    inputs += fmt::format("{} = {}\n", variable, tensor(kept));
    return variables_.emplace_back(variable);
  }

  std::string tensor(const KeptTensor& kept) {
    const DType dtype = kept.value.dtype;
    const std::string shape = format_shape(kept.value.shape);
    if (!kept.blob) {
      return fmt::format(
          "torch.zeros({}, dtype=torch.{})  # The op had overwritten the real values.", shape,
          name(dtype));
    }
    const auto values = store_->values(kept, kept.value.shape, kept.blob_strides);
    const std::int64_t size = element_count(kept.value.shape);
    if (size == 0 || (size <= most_inline && !is_complex(dtype))) {
      std::vector<std::string> numbers;
      const Tensor loaded = values->load();
      for_each_value(loaded.view(), [&](double x) {
        numbers.push_back(is_float(dtype) ? python_number(x) : fmt::format("{:.0f}", x));
      });
      return fmt::format("torch.tensor([{}], dtype=torch.{}).reshape({})", fmt::join(numbers, ", "),
                         name(dtype), shape);
    }
    const std::size_t start = data.size();
    for_each_chunk(*values, false, [&](std::string_view bytes) { data += bytes; });
    return fmt::format("torch.frombuffer(data[{}:{}], dtype=torch.{}).reshape({})", start,
                       data.size(), name(dtype), shape);
  }

  const Evidence& evidence_;
  std::string_view culprit_;
  DType dtype_;
  std::shared_ptr<ValueReader> store_;
  std::vector<std::string> variables_;
};

/// Python looks for the file's encoding in its first two lines, and another encoding could turn an
/// escape in a comment into a line break. So no text of the trace goes there.
constexpr std::string_view first_lines = "# Written by `tensorblame why --repro`.\n#\n";

constexpr std::string_view read_data =
    "data = bytearray(Path(__file__ + \".inputs\").read_bytes())\n";

constexpr std::string_view show_result = R"(
print(result)
outputs = result if isinstance(result, list | tuple) else [result]
bad = sum(int((~x.to(torch.complex128).isfinite()).sum()) for x in outputs if x is not None)
print(bad, "elements are NaN or Inf")
)";

}  // namespace

void write_repro(const Verdict& verdict, const std::filesystem::path& script) {
  if (verdict.faults.empty()) throw Error("there is no fault to reproduce");
  const Entry& fault = verdict.faults.front();
  if (fault.evidence == nullptr || fault.evidence->call.empty()) {
    throw Error(
        "the culprit's inputs were not kept. They are for a built-in PyTorch op that computed the "
        "bad value on the CPU in a recorded step, if it left them intact and they fit in 16 MiB "
        "and a sixteenth of the budget");
  }
  Script parts(fault);
  const std::string call = parts.call();
  const std::string text = fmt::format(
      "{}# {}: {}\n{}{}import torch\n\n{}{}\n{}{}", first_lines,
      printable(format_place(fault.finding.birth().place, fault.directory)),
      printable(headline(fault)),
      fault.evidence->is_narrowed
          ? "# The inputs are cut down to what the first bad element was computed from.\n"
          : "",
      parts.data.empty() ? "" : "from pathlib import Path\n\n", parts.data.empty() ? "" : read_data,
      parts.inputs, call, show_result);
  const std::filesystem::path data = script.string() + ".inputs";
  if (exists(script)) throw_system_error("create", script, EEXIST);
  if (!parts.data.empty()) write_new_file(data, parts.data);
  write_new_file(script, text);
}

}  // namespace tensorblame
