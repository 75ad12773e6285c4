#include "formats/pt2/operators.hpp"

#include <algorithm>
#include <array>

namespace ckpt::pt2 {
namespace {

// Each list has a space after every name. A name allows all overloads of the operator, and its in-place form.

/// The layers of a network, whose arguments are their settings.
constexpr std::string_view kLayers =
    "_weight_norm adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
    "adaptive_max_pool2d adaptive_max_pool3d alpha_dropout avg_pool1d avg_pool2d avg_pool3d batch_norm "
    "bilinear cat celu channel_shuffle clone concat contiguous conv1d conv2d conv3d conv_transpose1d "
    "conv_transpose2d conv_transpose3d convolution cross_entropy_loss dropout elu embedding "
    "feature_alpha_dropout feature_dropout flatten gelu glu group_norm hardshrink hardsigmoid hardswish "
    "hardtanh instance_norm layer_norm leaky_relu linear log_sigmoid log_softmax max_pool1d "
    "max_pool1d_with_indices max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices mean "
    "mish permute pixel_shuffle pixel_unshuffle prelu relu relu6 rms_norm selu sigmoid silu softmax "
    "softplus softshrink tanh threshold transpose ";

/// Arithmetic on two tensors, or on a tensor and a number.
constexpr std::string_view kArithmetic = "add div mul sub ";

/// Operators that draw random numbers.
constexpr std::string_view kRandom =
    "bernoulli exponential multinomial normal rand rand_like randint randint_like randn randn_like "
    "randperm uniform ";

/// Other elementwise operators, reductions, products and losses.
constexpr std::string_view kMathematics =
    "__and__ __iand__ __ior__ __lshift__ __or__ __rshift__ __xor__ _grouped_mm _log_softmax _safe_softmax "
    "_softmax abs acos acosh addcdiv addcmul addmm all amax amin aminmax angle any argmax argmin argsort "
    "asin asinh atan atan2 atanh baddbmm binary_cross_entropy binary_cross_entropy_with_logits bincount "
    "bitwise_and bitwise_not bitwise_or bitwise_xor bmm bucketize cdist ceil clamp clamp_max clamp_min "
    "clip complex conj cos cosh cosine_embedding_loss cosine_similarity count_nonzero cummax cumprod "
    "cumsum diff divide dot einsum embedding_bag eq erf erfc erfinv exp exp2 expm1 fft_fft fft_fft2 "
    "fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn "
    "floor floor_divide fmod frac ge gru gru_cell gt histc huber_loss imag isfinite isin isinf isnan "
    "isneginf isposinf kl_div l1_loss le lerp linalg_cross linalg_norm linalg_vector_norm log log10 log1p "
    "log2 logaddexp logical_and logical_not logical_or logical_xor logit logsumexp lstm lstm_cell lt "
    "margin_ranking_loss masked_fill matmul max maximum median min minimum mm mse_loss multiply mv "
    "nan_to_num ne neg nll_loss nll_loss_nd norm outer pairwise_distance polar pow prod real reciprocal "
    "remainder rnn_relu rnn_tanh round rsqrt rsub scaled_dot_product_attention searchsorted sgn sign sin "
    "sinh smooth_l1_loss sort sqrt square std std_mean subtract sum tan tensordot topk "
    "triplet_margin_loss true_divide trunc var var_mean where xlogy ";

/// Operators that create, convert, rearrange or index tensors, and the checks of their sizes.
constexpr std::string_view kShapes =
    "_assert_async _assert_scalar _assert_tensor_metadata _local_scalar_dense _to_copy _unsafe_view "
    "_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact2d affine_grid_generator alias "
    "arange as_strided broadcast_tensors broadcast_to chunk col2im concatenate constant_pad_nd copy "
    "detach diag diag_embed diagonal empty empty_like expand expand_as eye fill flip full full_like "
    "gather grid_sampler hstack im2col index index_add index_copy index_fill index_put index_select item "
    "lift_fresh_copy linspace mT masked_scatter masked_select meshgrid moveaxis movedim narrow new_empty "
    "new_full new_ones new_zeros nonzero numpy_T one_hot ones ones_like pad repeat repeat_interleave "
    "reshape reshape_as roll rot90 scalar_tensor scatter scatter_add scatter_reduce select select_scatter "
    "slice slice_scatter split split_with_sizes squeeze stack swapaxes sym_constrain_range_for_size "
    "sym_numel sym_size t take_along_dim tensor_split tile to tril triu type_as unbind unflatten unfold "
    "unsqueeze upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d "
    "upsample_nearest2d upsample_nearest3d upsample_trilinear3d view view_as view_as_complex view_as_real "
    "vstack zero zeros zeros_like ";

/// Python's arithmetic on sizes.
constexpr std::string_view kSizeArithmetic =
    "_operator.add _operator.and_ _operator.eq _operator.floordiv _operator.ge _operator.gt _operator.le "
    "_operator.lt _operator.mod _operator.mul _operator.ne _operator.neg _operator.or_ _operator.pos "
    "_operator.pow _operator.sub _operator.truediv math.trunc torch.sym_float torch.sym_int torch.sym_max "
    "torch.sym_min torch.sym_not ";

bool is_listed(std::string_view list, std::string_view name) {
  for (std::size_t end = list.find(' '); end != std::string_view::npos; end = list.find(' ')) {
    if (list.substr(0, end) == name) return true;
    list.remove_prefix(end + 1);
  }
  return false;
}

bool is_aten_among(std::string_view list, const Node& node) {
  return node.is_aten && is_listed(list, without_in_place(node.name));
}

}  // namespace

std::optional<Node> allowed_call(std::string_view target) {
  if (is_listed(kSizeArithmetic, target))
    return Node{.is_aten = false, .name = std::string(target.substr(target.find('.') + 1))};
  constexpr std::string_view kAten = "torch.ops.aten.";
  const std::size_t dot = target.find('.', kAten.size());
  if (!target.starts_with(kAten) || dot == std::string_view::npos) return std::nullopt;

  const std::string_view overload = target.substr(dot + 1);
  const Node call{.name = std::string(target.substr(kAten.size(), dot - kAten.size())),
                  .overload = std::string(overload == "default" ? "" : overload)};
  const bool is_allowed =
      std::ranges::any_of(std::array{kLayers, kArithmetic, kRandom, kMathematics, kShapes},
                          [&](std::string_view list) { return is_aten_among(list, call); });
  return is_allowed ? std::optional(call) : std::nullopt;
}

std::string_view without_in_place(std::string_view name) {
  return name.ends_with('_') && !name.ends_with("__") ? name.substr(0, name.size() - 1) : name;
}

bool takes_no_batch_size(const Node& node) {
  return is_aten_among(kLayers, node) ||
         (is_aten_among(kArithmetic, node) && node.argument("other").as<Variable>() != nullptr);
}

bool always_draws_random_numbers(const Node& node) {
  return is_aten_among(kRandom, node);
}

}  // namespace ckpt::pt2
