#include "options.hpp"

#include "units.hpp"

namespace ckpt::cli {

void declare_dtype(Arguments& arguments, std::optional<DType>& dtype) {
  arguments.option({"--dtype", "DTYPE", "Cast the floating-point tensors to DTYPE, such as bfloat16"},
                   [&dtype](const std::string& text) { dtype = parse_dtype(text); });
  arguments.suggest({"bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"});
}

void declare_parameter_order(Arguments& arguments, ParameterOrder& order) {
  arguments.choice<ParameterOrder>(
      "--param-order", order, {{"saved", ParameterOrder::saved}, {"model", ParameterOrder::model}},
      "Order the parameters of each optimizer group as they were saved, or as model.parameters() gives them. "
      "The default is the order that the training script used");
  arguments.answers(Action::order_parameters);
}

void declare_choice_of_model(Arguments& arguments, Selection& selection) {
  arguments.option({"--at", "PATH", "Take only what is at this path, such as 'state/model'"}, selection.at);
  arguments.answers(Action::choose_subtree);
  arguments.flag("--ema", selection.averaged,
                 "Take only the EMA (averaged) weights, under the model's own names");
  arguments.option(
      {"--submodule", "NAME", "Take only this module's weights, under its own names, such as 'encoder_q'"},
      selection.submodule);
  arguments.answers(Action::choose_submodule);
}

void declare_like(Arguments& arguments, std::optional<Location>& model) {
  arguments.option(
      {"--like", "MODEL",
       "Fail unless the weights have exactly the names and shapes of the model in this checkpoint"},
      model);
}

void declare_selection(Arguments& arguments, Selection& selection) {
  declare_choice_of_model(arguments, selection);
  arguments.repeated(
      {"--include", "GLOB", "Take only the entries whose paths match, with or without wrappers"},
      selection.filter.include);
  declare_exclude(arguments, selection.filter, "Leave out the entries whose paths match");
  declare_anywhere(arguments, selection.anywhere);
}

void declare_exclude(Arguments& arguments, Filter& filter, const std::string& help) {
  arguments.repeated({"--exclude", "GLOB", help}, filter.exclude);
  arguments.answers(Action::exclude);
  arguments.flag("--allow-unmatched", filter.allow_unmatched, "Go on even if a glob matches no entry");
  arguments.answers(Action::allow_unmatched);
}

void declare_dequantize(Arguments& arguments, bool& dequantize, std::optional<BlockSize>& block_size,
                        const std::string& help) {
  arguments.flag("--dequantize", dequantize, help);
  arguments.answers(Action::dequantize);
  arguments.option(
      {"--block-size", "SIZE",
       "Give the size of the blocks that share a scale, such as 128 or 1x32, where no config.json does"},
      [&block_size](const std::string& text) {
        const std::size_t cross = text.find_first_of("x,");
        block_size = {parse_count(text.substr(0, cross), INT32_MAX),
                      parse_count(text.substr(cross + 1), INT32_MAX)};
      });
  arguments.answers(Action::give_block_size);
}

void declare_accept_zeros(Arguments& arguments, bool& accept) {
  arguments.flag("--accept-zeros", accept,
                 "Treat long runs of zeros as real values, and not as the sign of an unfinished copy");
  arguments.answers(Action::accept_zeros);
}

void declare_anywhere(Arguments& arguments, bool& anywhere) {
  arguments.flag(
      "--anywhere", anywhere,
      "Remove the wrappers, and also 'module' in the middle of a key, as in features.module.0.weight");
  arguments.answers(Action::strip_anywhere);
}

void declare_keep_inner_modules(Arguments& arguments, bool& keep) {
  arguments.flag(
      "--keep-inner-modules", keep,
      "Keep 'module' in the middle of a key, because it is the name of one of the model's own layers");
  arguments.answers(Action::keep_inner_modules);
}

void declare_changes(Arguments& arguments, commands::ConvertRequest& request) {
  arguments.flag("--strip-prefix", request.strip_prefix,
                 "Remove 'module.' and the other wrappers from the keys");
  arguments.answers(Action::strip_prefix);
  declare_keep_inner_modules(arguments, request.keep_inner_modules);
  declare_dequantize(arguments, request.dequantize, request.block_size,
                     "Multiply FP8, MXFP4 and int8 weights by their scales, and write them in --dtype, the "
                     "config's dtype or bfloat16");
  declare_dtype(arguments, request.dtype);
  arguments.flag("--allow-non-finite", request.casting.allow_overflow,
                 "Let values that are too large for --dtype overflow, instead of failing");
  arguments.answers(Action::allow_non_finite);
  arguments.choice<bool>("--device", request.to_cpu, {{"cpu", true}},
                         "Make every tensor load on the CPU, whatever device it was saved from");
  arguments.flag("--safe", request.safe,
                 "Simplify or drop every object that torch.load refuses with weights_only=True");
  arguments.answers(Action::make_safe);
  arguments.choice<OptimizerKeys>(
      "--optimizer-keys", request.arrangement.keys,
      {{"name", OptimizerKeys::name}, {"index", OptimizerKeys::index}},
      "Key the optimizer state by parameter name, or by position as torch.optim does");
  declare_parameter_order(arguments, request.arrangement.order);
}

}  // namespace ckpt::cli
