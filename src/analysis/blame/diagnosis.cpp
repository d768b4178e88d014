#include "analysis/blame/diagnosis.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "analysis/blame/op_type.h"

namespace tensorblame {
namespace {

/// What is known about some ops. In the texts, {0} stands for the op's name.
struct Lore {
  std::string_view stems;
  std::string_view cause;
  std::string_view remedy;
};

constexpr std::string_view guard_the_divisor =
    "add a small epsilon to the divisor, or leave out the entries where it is 0";

constexpr std::array poles{
    Lore{"div realdiv floor_divide addcdiv", "a division by zero", guard_the_divisor},
    Lore{"reciprocal rsqrt", "{0} of 0 is infinite", "add a small epsilon to the argument"},
    Lore{"pow", "0 to a negative power is infinite", "add a small epsilon to the base"},
    Lore{"log log2 log10 xlogy", "{0} of 0 is -Inf",
         "clamp the argument above 0; after softmax or sigmoid, use log_softmax or logsigmoid"},
    Lore{"log1p xlog1py", "{0} of -1 is -Inf", "clamp the argument above -1"},
    Lore{"atanh erfinv logit ndtri", "{0} is infinite at the ends of its domain",
         "clamp the argument to just inside them"},
    Lore{"lgamma digamma polygamma", "{0} has a pole at 0 and at each negative integer",
         "keep the argument above 0, with softplus and an epsilon"},
    Lore{"mvlgamma zeta", "{0} has a pole at this argument", "keep the argument inside its domain"},
    Lore{"entr", "entr of a negative number is -Inf", "clamp the argument at 0"},
    Lore{"bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 "
         "scaled_modified_bessel_k1",
         "{0} has a pole at 0", "clamp the argument above 0"},
    Lore{"slogdet logdet", "the matrix is singular, so its log-determinant is -Inf",
         "add a small multiple of the identity"},
    Lore{"ctc_loss", "no alignment exists: a target is too long for its input, so the loss is +Inf",
         "drop such samples, downsample less, or pass zero_infinity=True"},
};

constexpr std::array invalid_operations{
    Lore{"div realdiv floor_divide addcdiv", "0 / 0 is undefined", guard_the_divisor},
    Lore{"remainder fmod", "the remainder of a division by zero is undefined", guard_the_divisor},
    Lore{"sqrt rsqrt", "{0} of a negative number is undefined",
         "clamp the argument to a small positive minimum: rounding can push a variance or a "
         "squared distance below 0"},
    Lore{"log log2 log10 xlogy", "{0} of a negative number is undefined",
         "clamp the argument above 0, or check where its sign comes from"},
    Lore{"log1p xlog1py", "{0} of a number below -1 is undefined", "clamp the argument above -1"},
    Lore{"pow", "a negative number to a fractional power is undefined",
         "clamp the base at 0, or use sign(x) * abs(x) ** p"},
    Lore{"acos asin atanh erfinv", "{0} is undefined outside [-1, 1]",
         "clamp the argument to just inside [-1, 1]: rounding can push a cosine past 1"},
    Lore{"logit ndtri", "{0} is undefined outside [0, 1]", "clamp the argument to just inside"},
    Lore{"acosh", "acosh is undefined below 1", "clamp the argument to just above 1"},
    Lore{"std var std_mean var_mean",
         "{0} has no degrees of freedom: the unbiased estimate from one element is 0 / 0",
         "skip or merge batches of one, or pass correction=0"},
    Lore{"mean nanmean median nanmedian mse_loss smooth_l1_loss huber_loss binary_cross_entropy",
         "the mean of no elements is 0 / 0",
         "handle the empty selection, or divide a sum by a count clamped to 1"},
    Lore{"nll_loss_forward nll_loss2d_forward",
         "every target is ignored or has weight 0, so the mean loss is 0 / 0",
         "skip such batches, or use reduction='sum' and divide by a count clamped to 1"},
    Lore{"weight_norm_interface", "a weight vector has norm 0, so its direction is 0 / 0",
         "initialise the direction with non-zero values"},
};

constexpr std::string_view keep_from_zero =
    "add a small epsilon to the argument, or clamp it above 0";

/// By the stem of the forward op.
constexpr std::array gradients{
    Lore{"sqrt rsqrt", "{0} has an infinite slope at 0, and its argument is 0", keep_from_zero},
    Lore{"log log2 log10 reciprocal xlogy", "{0} has an infinite slope at 0, and its argument is 0",
         "make the argument safe before the op: torch.where after it hides the value, but not its "
         "gradient"},
    Lore{"pow", "this power has an infinite slope at 0, and its base is 0", keep_from_zero},
    Lore{"acos asin atanh", "{0} has an infinite slope at -1 and 1, where its argument is",
         "clamp the argument to just inside [-1, 1]"},
    Lore{"acosh", "acosh has an infinite slope at 1", "clamp the argument to just above 1"},
    Lore{"atan2 angle hypot std norm", "{0} has no slope where its arguments or result are 0",
         "add a small epsilon to move off that point"},
    Lore{"div", "the gradient of a division divides by the divisor, which is 0",
         "make the divisor safe before dividing: masking the result does not mask its gradient"},
    Lore{"linalgsvd linalgeigh linalgeig",
         "the gradient divides by the gaps between singular values or eigenvalues, and two are "
         "equal",
         "use only the values, or perturb the matrix so that they differ"},
};

template <std::size_t Size>
std::optional<Diagnosis> look_up(const std::array<Lore, Size>& table, std::string_view stem) {
  for (const Lore& lore : table) {
    if (is_one_of(stem, lore.stems)) {
      return Diagnosis{fmt::format(fmt::runtime(lore.cause), stem), std::string(lore.remedy)};
    }
  }
  return std::nullopt;
}

Diagnosis diagnose_overflow(const Hop& hop, std::string_view stem) {
  const std::string_view dtype = name(hop.dtype);
  if (is_exchange(hop)) {
    return {fmt::format("every rank sent finite values, and their reduction overflows {}", dtype),
            "divide by the number of ranks before the reduction, or reduce in float32"};
  }
  const bool is_cast = is_one_of(stem, "to_copy copy cast");
  const bool narrow = itemsize(hop.dtype) <= 2 && hop.dtype != DType::bfloat16;
  Diagnosis diagnosis{fmt::format("{} overflows {}, whose largest value is {}",
                                  is_cast ? "the cast" : stem, dtype,
                                  format_number(largest_finite(hop.dtype)))};
  if (hop.bad == 0) diagnosis.cause += ", and the result is clamped to that";
  if (is_one_of(stem, "exp expm1 exp2 cosh sinh")) {
    diagnosis.remedy =
        "bound or normalise the argument, or use a stable form: softmax, logsumexp, sigmoid, "
        "softplus";
  } else if (narrow && hop.place.phase == Phase::backward) {
    diagnosis.remedy = "use a GradScaler or a lower loss scale, or train in bfloat16";
  } else if (narrow) {
    diagnosis.remedy = is_cast ? "scale or clamp the values before the cast, or use a wider type"
                               : "compute this part in float32, or use bfloat16";
  } else {
    diagnosis.remedy =
        "the inputs were already huge: lower the learning rate, clip the gradients, "
        "or normalise the data";
  }
  return diagnosis;
}

Diagnosis diagnose_mask(const Hop& hop, std::string_view stem) {
  if (hop.kind != kind_nan) {
    return {fmt::format("{} takes in a masked entry, which is infinite", stem),
            "leave masked entries out, and check that no target is itself masked"};
  }
  if (stem.contains("softmax") || stem.contains("attention")) {
    if (hop.place.phase != Phase::backward) {
      return {fmt::format("every entry of a row is masked, so its {} is 0 / 0", stem),
              "leave each row one unmasked entry, or mask with finfo(dtype).min in place of -Inf"};
    }
  }
  if (is_one_of(stem, "mul mm bmm addmm addcmul")) {
    return {"0 times an infinite mask value is undefined",
            "replace the infinite entries with masked_fill or torch.where before multiplying"};
  }
  return {fmt::format("{} of an infinite mask value is undefined, as Inf - Inf is", stem),
          "keep masked entries out of this op, or mask with a large finite value"};
}

Diagnosis diagnose_arithmetic(Cause cause, const Hop& hop, std::string_view stem) {
  if (hop.kind == kind_unknown)
    return {fmt::format("{} gives NaN or Inf, and the dump does not say which", stem)};
  if (hop.place.phase == Phase::backward && hop.place.node != nullptr) {
    if (auto known = look_up(gradients, plain_op_name(hop))) return *known;
  }
  const bool is_update = hop.place.phase == Phase::optimizer && itemsize(hop.dtype) <= 2;
  if (is_update && is_one_of(stem, "addcdiv div fused_adam fused_adamw")) {
    return {fmt::format("the update divides by zero: the optimizer's epsilon and squared gradients "
                        "round to 0 in {}",
                        name(hop.dtype)),
            "keep the weights in float32 and use autocast, or raise eps to 1e-4"};
  }
  if (auto known =
          cause == Cause::pole ? look_up(poles, stem) : look_up(invalid_operations, stem)) {
    return *known;
  }
  const bool huge_input = std::ranges::any_of(hop.readings, [](const Reading& reading) {
    return reading.values.abs_max() > std::sqrt(largest_finite(DType::float32));
  });
  if (huge_input) {
    return {fmt::format("an intermediate value overflows inside {}, whose input is huge", stem),
            "find why the input grew: lower the learning rate, or normalise the data"};
  }
  return {fmt::format("{} gives {} for {}", stem, name(hop.kind),
                      hop.readings.empty() ? "inputs that were finite, as far as they were recorded"
                                           : "these finite inputs")};
}

std::string describe_values(const Summary& values) {
  if (values.count == 1) {
    return "= " + (values.finite() == 1 ? format_number(values.min)
                                        : std::string(name(static_cast<Kind>(kinds_in(values)))));
  }
  std::vector<std::string> parts;
  if (values.finite() > 0) {
    parts.push_back(values.min == values.max
                        ? fmt::format("{} of {}", values.finite(), format_number(values.min))
                        : fmt::format("{} from {} to {}", values.finite(),
                                      format_number(values.min), format_number(values.max)));
  }
  for (const Kind kind : all_kinds) {
    if (const auto count = count_of(values, kind)) {
      parts.push_back(fmt::format("{} of {}", count, name(kind)));
    }
  }
  return fmt::format("holds {}", fmt::join(parts, " and "));
}

}  // namespace

Diagnosis diagnose(Cause cause, const Hop& birth) {
  const std::string stem = op_stem(text_of(birth.op));
  if (birth.transfer) {
    return {fmt::format("{} arrived from another rank, whose records of it are not in this trace",
                        name(birth.kind)),
            "give the folders of all the nodes together, as in `tensorblame why node0 node1`"};
  }
  if (stem == skipped_step) {
    return {fmt::format("{} was already here, and was born in a step that was not recorded",
                        name(birth.kind)),
            fmt::format("record the steps before it, as with --steps {}-{}",
                        std::max<std::int64_t>(birth.step - 100, 0), birth.step)};
  }
  switch (cause) {
    case Cause::deliberate:
      return {fmt::format("{} was written here on purpose, and was not replaced before use",
                          name(birth.kind)),
              "replace or select away the placeholders first"};
    case Cause::unwritten:
      return {fmt::format("memory from {} was read before any op wrote it", stem),
              "initialise it, as with torch.zeros; if an extension fills it, look there"};
    case Cause::outside:
      return {fmt::format("the data already held {} when it came in", name(birth.kind)),
              "check the file, loader or code that produced it; drop or impute missing values"};
    case Cause::unseen:
      return {fmt::format("{} came out of code whose ops were not observed", name(birth.kind)),
              stem.starts_with("compiled") ? "run again with --eager to see inside it" : ""};
    case Cause::overflow: return diagnose_overflow(birth, stem);
    case Cause::mishandled_mask: return diagnose_mask(birth, stem);
    default: return diagnose_arithmetic(cause, birth, stem);
  }
}

std::string remedy_for(const Finding& finding) {
  const Hop& birth = finding.birth();
  if (birth.place.detail != nullptr &&
      text_of(birth.place.detail->file).starts_with("<eval_with_key>")) {
    return "this ran in a traced graph: if torch.compile made it, --eager gives the exact line";
  }
  const auto crossing = std::ranges::find(finding.path, Phase::backward,
                                          [](const Hop& hop) { return hop.place.phase; });
  const bool spared_the_loss =
      finding.harm.result == Result::parameter || finding.harm.result == Result::gradient;
  if (spared_the_loss && crossing != finding.path.begin() && crossing != finding.path.end()) {
    return fmt::format(
        "the loss was finite, but masking a result does not mask its gradient, and 0 times {} is "
        "NaN: "
        "make the input of {} safe before the op",
        name(std::prev(crossing)->kind), plain_op_name(*crossing));
  }
  return diagnose(finding.cause, birth).remedy;
}

std::string plain_op_name(const Hop& hop) {
  if (hop.place.phase != Phase::backward || hop.place.node == nullptr) {
    return op_stem(text_of(hop.op));
  }
  const std::string_view node = hop.place.node->text;
  const std::string_view forward = node.substr(0, node.rfind("Backward"));
  // Built-in nodes end in a digit. Any other is named after the user's own class.
  return node.ends_with("Backward") ? std::string(forward) : op_stem(forward);
}

std::string describe_readings(const Hop& hop) {
  std::vector<std::string> parts;
  for (const Reading& reading : hop.readings) {
    const bool whole = std::ranges::all_of(reading.index, [](auto at) { return at < 0; });
    const std::string label =
        fmt::format("{}{}", text_of(reading.tensor != nullptr ? reading.tensor : reading.argument),
                    whole ? "" : format_index(reading.index));
    if (reading.values.count > 0) {
      parts.push_back(fmt::format("{} {}", label, describe_values(reading.values)));
    } else {
      parts.push_back(label + (whole ? " is empty or was overwritten" : " was overwritten"));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string format_index(const Dims& index) {
  std::string text;
  for (const std::int64_t at : index) {
    text += text.empty() ? "[" : ", ";
    text += at < 0 ? ":" : std::to_string(at);
  }
  return text.empty() ? text : text + "]";
}

}  // namespace tensorblame
