#include "analysis/blame/op_type.h"

#include <algorithm>
#include <array>
#include <map>

#include "tensorblame/fork_safe_mutex.h"

namespace tensorblame {
namespace {

struct Family {
  Flow flow;
  Effect effect;
  std::string_view stems;
};

// An op that is not listed is followed as a whole, or by element if its runtime says so. That is
// never wrong about whether a value got through, only coarser about which one did.
constexpr std::array families{
    Family{Flow::whole, Effect::allocates,
           "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"},
    Family{Flow::whole, Effect::imports, "lift_fresh set from_file input"},
    Family{Flow::whole, Effect::exports, "local_scalar_dense resolve_conj"},
    Family{Flow::elementwise, Effect::unscales, "amp_foreach_non_finite_check_and_unscale"},
    Family{Flow::where, Effect::moves, "where select selectv2"},
    Family{Flow::masked_fill, Effect::moves, "masked_fill"},
    Family{Flow::concat, Effect::moves, "cat"},
    Family{Flow::elementwise, Effect::moves,
           "copy to_copy cast clone fill full full_like new_full scalar_tensor tril triu "
           "lift_fresh_copy nan_to_num threshold diag_mask_inf constantofshape expand trilu"},
    Family{
        Flow::whole, Effect::moves,
        "const constant identity reshape transpose concat concatv2 gatherv2 tile stridedslice "
        "stack index unsafe_index index_select index_put index_put_impl index_copy index_fill "
        "gather scatter take put masked_select masked_scatter embedding repeat repeat_interleave "
        "roll flip rot90 constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d "
        "replication_pad1d replication_pad2d replication_pad3d diag_embed slice_scatter "
        "select_scatter diagonal_scatter as_strided_scatter im2col pixel_shuffle pixel_unshuffle "
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d pack_padded_sequence unique2 "
        "block_diag slice_backward select_backward to_dense pin_memory cpy cont dup get_rows "
        "set_rows pad slice split squeeze unsqueeze flatten gathernd gatherelements scatternd "
        "scatterelements split_with_sizes_copy chunk_cat"},
    Family{Flow::rows, Effect::moves, "sort topk kthvalue"},
    Family{Flow::rows, Effect::chooses, "argmax argmin"},
    Family{Flow::rows, Effect::maps,
           "softmax safe_softmax log_softmax softmax_backward_data log_softmax_backward_data "
           "logsumexp logcumsumexp max min amax amin aminmax cummax cummin median soft_max"},
    Family{Flow::rows, Effect::accumulates,
           "sum nansum mean prod cumsum cumprod std var std_mean var_mean norm vector_norm "
           "layer_norm rms_norm fused_rms_norm"},
    Family{Flow::matmul, Effect::accumulates, "mm addmm bmm baddbmm"},
    Family{Flow::whole, Effect::accumulates,
           "dot vdot mv addmv matmul convolution batch_norm batch_norm_legit group_norm avg_pool2d "
           "adaptive_avg_pool2d embedding_bag trace nll_loss_forward nll_loss2d_forward mse_loss "
           "smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits "
           "ctc_loss mul_mat mul_mat_id gemm conv layernormalization reducemean reducesum "
           "cudnn_batch_norm cudnn_ctc_loss scaled_mm"},
    Family{Flow::elementwise, Effect::maps,
           "add sub rsub mul div neg abs exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal pow "
           "addcmul addcdiv lerp clamp_min clamp_max maximum minimum sign tanh sigmoid gelu silu "
           "relu softplus fused_adam fused_adamw fused_sgd fused_adagrad scale sqr"},
};

// These keep -Inf by design, or unwritten memory, in outputs that only their own backward reads.
constexpr std::string_view ops_with_scratch =
    "ctc_loss scaled_dot_product_flash_attention_for_cpu scaled_dot_product_flash_attention "
    "scaled_dot_product_efficient_attention scaled_dot_product_cudnn_attention cudnn_ctc_loss "
    "flash_attention_forward efficient_attention_forward cudnn_attention_forward";

// Any other op that fails has some other reason, such as a wrong shape.
constexpr std::string_view ops_that_reject =
    "multinomial bernoulli poisson normal binary_cross_entropy histc histogram cholesky svd "
    "eig eigh eigvals pinv lstsq histogramdd_bin_edges histogramdd_from_bin_cts cholesky_ex "
    "matrix_sqrth polar";

constexpr std::string_view ops_that_give_indices = "to_copy copy bucketize searchsorted";
constexpr std::string_view ops_that_give_a_status =
    "cholesky_ex inv_ex solve_ex lu_factor_ex ldl_factor_ex";

}  // namespace

std::string op_stem(std::string_view name) {
  if (const auto colons = name.rfind("::"); colons != std::string_view::npos) {
    name.remove_prefix(colons + 2);
  }
  while (name.starts_with('_')) name.remove_prefix(1);
  while (name.ends_with('_')) name.remove_suffix(1);
  for (const std::string_view prefix : {"foreach_", "native_", "special_", "linalg_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name == "SET" ? "set_rows"
                       : to_lower(name);  // ggml's copies, and PyTorch's `set_` imports.
}

const OpType* op_type(std::string_view name, OpHint hint) {
  const Name* interned = intern(name);
  static auto* const types = new std::map<std::pair<const Name*, OpHint>, OpType>;
  const std::scoped_lock lock(fork_safe_mutex<OpType>());
  const auto [entry, added] = types->try_emplace({interned, hint});
  OpType* type = &entry->second;
  if (!added) return type;
  *type = {interned, op_stem(name), Flow::whole, Effect::maps};
  if (hint == OpHint::opaque) {
    type->effect = Effect::opaque;
    return type;
  }
  for (const Family& family : families) {
    if (!is_one_of(type->stem, family.stems)) continue;
    type->flow = family.flow;
    type->effect = family.effect;
  }
  if (hint == OpHint::elementwise && (type->flow == Flow::whole || type->flow == Flow::rows)) {
    type->flow = Flow::elementwise;
  }
  type->later_outputs_are_scratch = is_one_of(type->stem, ops_with_scratch);
  type->rejects_non_finite = is_one_of(type->stem, ops_that_reject);
  if (is_one_of(type->stem, ops_that_give_indices)) type->conversion = Conversion::index;
  if (is_one_of(type->stem, ops_that_give_a_status)) type->conversion = Conversion::status;
  return type;
}

bool is_opaque(const OpType& type) { return type.effect == Effect::opaque; }

}  // namespace tensorblame
