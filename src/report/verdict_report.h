#pragma once

#include <string>

#include "analysis/blame/verdict.h"
#include "report/json.h"

namespace tensorblame {

/// One fault in full, short enough to paste into a bug report.
std::string fault_text(const Entry& fault);

/// What `why` prints.
std::string verdict_text(const Verdict& verdict);

/// The last lines of a recorded run, whose faults were printed in full as they happened.
std::string closing_text(const Verdict& verdict, bool program_failed);

std::string verdict_json(const Verdict& verdict);
void write_verdict(JsonWriter& json, const Verdict& verdict);

/// "the loss", or "the parameter encoder.0.weight".
std::string result_words(const Harm& harm);

/// "div(self[3] = 0.5, other[3] = 0)", or nothing if they were not read.
std::string operand_words(const Hop& birth);

/// "NaN in the loss at step 6, born in the gradient of sqrt".
std::string headline(const Entry& fault);

/// What a rank says at once when another's bad value does harm on it.
std::string arrival_line(const Entry& fault);

/// "blocks.0.mlp:addmm", or a tensor's own name.
std::string name_of(const Trend& trend);

/// "-Inf written by full at train.py:13, absorbed by softmax".
std::string harmless_line(const Entry& entry);

}  // namespace tensorblame
