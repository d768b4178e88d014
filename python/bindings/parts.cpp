// What the workers of tensorblame.ray run.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "formats/open.h"
#include "report/hit_report.h"
#include "report/stats_report.h"
#include "source/decoder.h"
#include "source/encoder.h"
#include "source/file.h"

namespace nb = nanobind;
namespace fs = std::filesystem;

namespace tensorblame {

/// A check's result on its way between processes.
struct PackedCheck {
  struct Ranked {
    Hit hit;
    std::int64_t rank = -1;  ///< A trace stores a hit without it.
  };
  struct List {
    std::vector<Ranked> hits;
    std::uint64_t dropped = 0;
  };

  std::array<List, 2> lists;
  CheckResult rest;
};

void fields(auto& io, Is<PackedCheck::Ranked> auto& x) { io(x.hit, x.rank); }
void fields(auto& io, Is<PackedCheck::List> auto& x) { io(x.hits, x.dropped); }
void fields(auto& io, Is<CastRisk> auto& x) { io(x.tensor, x.dtype, x.overflows, x.abs_max); }
void fields(auto& io, Is<PackedCheck> auto& x) {
  io(x.lists[0], x.lists[1], x.rest.rules, x.rest.casts, x.rest.skipped, x.rest.gaps,
     x.rest.tensors, x.rest.saw_too_little);
}

namespace python {
namespace {

std::vector<std::unique_ptr<Source>> open_parts(const fs::path& path, std::size_t at_most) {
  if (at_most == 0) throw Error("`parts` must be 1 or more");
  std::unique_ptr<Source> whole = open_source(path);
  auto parts = whole->parts(at_most);
  if (parts.empty()) parts.push_back(std::move(whole));
  return parts;
}

nb::bytes check_part(const fs::path& path, std::size_t index, std::size_t parts,
                     const std::vector<std::string>& texts) {
  std::vector<Rule> rules;
  std::ranges::transform(texts, std::back_inserter(rules), Rule::parse);
  const auto source = std::move(open_parts(path, parts).at(index));
  PackedCheck packed{.rest = index == 0 ? check(*source, rules) : check_items(*source, rules)};
  for (std::size_t i = 0; const HitList* list : {&packed.rest.hits, &packed.rest.unchecked}) {
    for (const Hit& hit : list->hits()) packed.lists.at(i).hits.push_back({hit, hit.rank});
    packed.lists.at(i++).dropped = list->dropped();
  }
  Encoder encoder;
  const Bytes bytes = encoder.encode(packed);
  return nb::bytes(bytes.data(), bytes.size());
}

std::string merge_checks(const std::vector<nb::bytes>& parts) {
  CheckResult total;
  for (const nb::bytes& part : parts) {
    const Bytes bytes(static_cast<const std::byte*>(part.data()), part.size());
    auto packed = Decoder(bytes, {}).decode<PackedCheck>();
    for (std::size_t i = 0; HitList* list : {&packed.rest.hits, &packed.rest.unchecked}) {
      for (auto& [hit, rank] : packed.lists.at(i).hits) {
        hit.rank = rank;
        list->add(hit);
      }
      list->count_dropped(packed.lists.at(i++).dropped);
    }
    total.append(packed.rest);
  }
  return check_json(total);
}

}  // namespace

void bind_parts(nb::module_& module) {
  module.def("count_parts", [](const fs::path& path, std::size_t parts) {
    return open_parts(path, parts).size();
  });
  module.def("stats_of_part", [](const fs::path& path, std::size_t index, std::size_t parts) {
    std::string json;
    write_stats(*open_parts(path, parts).at(index), {.format = StatsStyle::Format::json},
                [&](std::string_view text) { json += text; });
    return json;
  });
  module.def("check_part", check_part);
  module.def("merge_checks", merge_checks);
}

}  // namespace python
}  // namespace tensorblame
