#pragma once

#include <span>
#include <string>

#include "analysis/check.h"
#include "analysis/flow.h"
#include "report/json.h"

namespace tensorblame {

/// A line for the first hit of each rule on each tensor, gravest first.
std::string hits_text(std::span<const Hit> hits, std::size_t most_per_rule = 20);

/// A line for each rule that matched nothing, or that could never be checked.
std::string rule_warnings(std::span<const RuleStatus> rules);

void write_hits(JsonWriter& json, std::span<const Hit> hits);

std::string check_text(const CheckResult& result, bool all);
std::string check_json(const CheckResult& result);
/// The same, with only some of its hits.
void write_check(JsonWriter& json, const CheckResult& result, std::span<const Hit> hits);
/// The first of each rule on each tensor, gravest first.
std::vector<Hit> first_hits(std::span<const Hit> hits, std::size_t most);

std::string flow_text(std::span<const LayerFlow> layers);
std::string flow_json(std::span<const LayerFlow> layers);

}  // namespace tensorblame
