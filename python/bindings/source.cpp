#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <unordered_map>

#include "analysis/blame/stored.h"
#include "analysis/selection.h"
#include "bindings.h"
#include "formats/open.h"
#include "report/columns.h"
#include "report/hit_report.h"
#include "report/verdict_report.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorblame::python {
namespace {

/// A source with its items in memory, and the edges between them both ways.
struct Catalogue {
  explicit Catalogue(std::unique_ptr<Source> opened) : source(std::move(opened)) {
    source->for_each([&](Item& item) {
      if (!item.skipped.empty()) return void(skipped.emplace_back(item.name, item.skipped));
      for (const std::uint64_t input : item.inputs) readers[input].push_back(items.size());
      if (item.id != 0) by_id[item.id] = items.size();
      by_name[item.name] = items.size();
      items.push_back(std::move(item));
    });
  }

  std::unique_ptr<Source> source;
  std::vector<Item> items;
  Skipped skipped;
  std::unordered_map<std::string, std::size_t> by_name;
  std::unordered_map<std::uint64_t, std::size_t> by_id;
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> readers;
};
using Shared = std::shared_ptr<Catalogue>;

struct Entry {
  Shared catalogue;
  std::size_t index;

  const Item& item() const { return catalogue->items[index]; }

  const Item& summarized() const {
    if (item().summary) return item();
    Summary summary;
    {
      const nb::gil_scoped_release released;
      summary = item().values->summarize();
    }
    catalogue->items[index].summary = summary;
    return item();
  }

  Tensor values() const {
    if (item().values == nullptr)
      throw Error(fmt::format("the source has only a summary of {}", item().name));
    const nb::gil_scoped_release released;
    return item().values->load();
  }
};

nb::object to_object(const Cell& cell) {
  if (const auto* count = std::get_if<std::int64_t>(&cell)) return nb::int_(*count);
  if (const auto* number = std::get_if<double>(&cell)) return nb::float_(*number);
  if (const auto* text = std::get_if<std::string_view>(&cell)) return to_python(*text);
  if (const auto* shape = std::get_if<const Dims*>(&cell)) return to_tuple(**shape);
  return nb::none();
}

std::vector<Entry> choose(const Shared& self, const Selection& selection) {
  const auto wanted = make_filter(selection);
  std::vector<Entry> chosen;
  for (std::size_t i = 0; i < self->items.size(); ++i) {
    if (wanted(self->items[i])) chosen.push_back({self, i});
  }
  return chosen;
}

void bind_item(nb::module_& module) {
  nb::class_<Entry> item(
      module, "Item",
      "One tensor of a source. It has the keys of `tensorblame stats --json` as attributes.");
  for (const Column& column : all_columns()) {
    const bool needs_values = !is_one_of(
        column.name, "name dtype shape step rank op module file line role attempt index");
    item.def_prop_ro(
        column.name.data(),  // NOLINT(bugprone-suspicious-stringview-data-usage)
        [&column, needs_values](const Entry& self) {
          return to_object(column.of(needs_values ? self.summarized() : self.item()));
        },
        nb::sig(fmt::format("def {}(self) -> typing.Any", column.name).c_str()));
  }
  item.def("values", &Entry::values, "With no copy, where the format allows.")
      .def(
          "numpy", [](const Entry& self) { return nb::cast(self.values()).attr("numpy")(); },
          nb::sig("def numpy(self) -> typing.Any"))
      .def_prop_ro(
          "producer", [](const Entry& self) { return non_empty(self.item().op); },
          "The op that made it.")
      .def_prop_ro(
          "inputs",
          [](const Entry& self) {
            std::vector<Entry> inputs;
            for (const std::uint64_t id : self.item().inputs) {
              if (self.catalogue->by_id.contains(id))
                inputs.push_back({self.catalogue, self.catalogue->by_id[id]});
            }
            return inputs;
          },
          "What its op read.")
      .def_prop_ro(
          "consumers",
          [](const Entry& self) {
            std::vector<Entry> consumers;
            for (const std::size_t index : self.catalogue->readers[self.item().id])
              consumers.push_back({self.catalogue, index});
            return consumers;
          },
          "The outputs of the ops that read it.")
      .def("__repr__",
           [](const Entry& self) { return fmt::format("Item({})", printable(self.item().name)); });
}

}  // namespace

void bind_source(nb::module_& module) {
  bind_item(module);
  const auto text_of_part = [](nb::handle part) {
    return part.is_none() ? std::string() : std::string(nb::str(part).c_str());
  };
  nb::class_<Catalogue>(module, "Source", "The tensors of a trace, checkpoint or dump, in order.")
      .def("__repr__",
           [](const Catalogue& self) {
             return fmt::format("Source({})", counted(self.items.size(), "tensor"));
           })
      .def("__len__", [](const Catalogue& self) { return self.items.size(); })
      .def(
          "__iter__", [](const Shared& self) { return nb::iter(nb::cast(choose(self, {}))); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Item]"))
      .def("__contains__", [](const Catalogue& self,
                              const std::string& name) { return self.by_name.contains(name); })
      .def(
          "__getitem__",
          [](const Shared& self, const std::string& name) {
            if (!self->by_name.contains(name)) throw nb::key_error(name.c_str());
            return Entry{self, self->by_name[name]};
          },
          "The last item with this name.")
      .def(
          "select",
          [=](const Shared& self, const std::string& name, nb::handle step, nb::handle rank,
              const std::string& op, nb::handle line) {
            return choose(self,
                          {{name}, text_of_part(step), text_of_part(rank), op, text_of_part(line)});
          },
          "name"_a = "*", nb::kw_only(), "step"_a = nb::none(), "rank"_a = nb::none(), "op"_a = "",
          "line"_a = nb::none(),
          "The items that match, as with the options of `tensorblame stats`.")
      .def_prop_ro(
          "skipped",
          [](const Catalogue& self) {
            nb::dict reasons;
            for (const auto& [name, reason] : self.skipped)
              reasons[to_python(name)] = to_python(reason);
            return reasons;
          },
          nb::sig("def skipped(self) -> dict[str, str]"),
          "The entries that are not numbers, and why.")
      .def(
          "why",
          [](const Catalogue& self) {
            return report_of([&] {
              const Verdict verdict = make_verdict(*self.source);
              return std::pair(verdict_json(verdict), verdict_text(verdict));
            });
          },
          nb::sig("def why(self) -> dict[str, typing.Any]"),
          "What `tensorblame why --json` prints.")
      .def(
          "check",
          [](const Catalogue& self, const nb::args& texts) {
            std::vector<Rule> rules;
            for (const nb::handle text : texts)
              rules.push_back(Rule::parse(nb::cast<std::string>(text)));
            return report_of([&] {
              const CheckResult result = check(*self.source, rules);
              return std::pair(check_json(result), check_text(result, false));
            });
          },
          nb::sig("def check(self, *rules: str) -> dict[str, typing.Any]"),
          "What `tensorblame check --json` prints.");

  module.def(
      "open",
      [](const std::filesystem::path& path, const std::optional<std::string>& dtype,
         const std::vector<std::int64_t>& shape) {
        std::optional<RawLayout> raw;
        if (dtype) raw = {dtype_from(*dtype), Dims(shape)};
        return std::make_shared<Catalogue>(open_source(path, raw));
      },
      "path"_a, nb::kw_only(), "dtype"_a = nb::none(), "shape"_a = std::vector<std::int64_t>{-1},
      nb::call_guard<nb::gil_scoped_release>(),
      "Open a trace, tensor file or dump. With `dtype`, the file is raw binary.");
}

}  // namespace tensorblame::python
