// Options that several commands share.
#pragma once

#include <optional>
#include <string>

#include "ckpt/dequantize.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/select.hpp"

#include "arguments.hpp"
#include "commands/convert.hpp"

namespace ckpt::cli {

void declare_dtype(Arguments& arguments, std::optional<DType>& dtype);
void declare_parameter_order(Arguments& arguments, ParameterOrder& order);
/// --at, --ema and --submodule.
void declare_choice_of_model(Arguments& arguments, Selection& selection);
/// The same, with the globs and --anywhere.
void declare_selection(Arguments& arguments, Selection& selection);
/// --exclude and --allow-unmatched.
void declare_exclude(Arguments& arguments, Filter& filter, const std::string& help);
void declare_like(Arguments& arguments, std::optional<Location>& model);
/// --dequantize and --block-size.
void declare_dequantize(Arguments& arguments, bool& dequantize, std::optional<BlockSize>& block_size,
                        const std::string& help);
void declare_accept_zeros(Arguments& arguments, bool& accept);
void declare_anywhere(Arguments& arguments, bool& anywhere);
void declare_keep_inner_modules(Arguments& arguments, bool& keep);

/// All that `convert` can change, from --strip-prefix to --param-order.
void declare_changes(Arguments& arguments, commands::ConvertRequest& request);

}  // namespace ckpt::cli
