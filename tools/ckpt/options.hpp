// Options that several commands share.
#pragma once

#include <optional>
#include <string>

#include "ckpt/dequantize.hpp"
#include "ckpt/optimizer.hpp"
#include "ckpt/select.hpp"

#include "arguments.hpp"

namespace ckpt::cli {

void declare_dtype(Arguments& arguments, std::optional<DType>& dtype);
void declare_parameter_order(Arguments& arguments, ParameterOrder& order);
/// --exclude and --allow-unmatched.
void declare_exclude(Arguments& arguments, Filter& filter, const std::string& help);
/// --dequantize and --block-size.
void declare_dequantize(Arguments& arguments, bool& dequantize, std::optional<BlockSize>& block_size,
                        const std::string& help);
void declare_accept_zeros(Arguments& arguments, bool& accept);
/// --anywhere and --keep-inner-modules.
void declare_inner_modules(Arguments& arguments, bool& anywhere, bool& keep);

}  // namespace ckpt::cli
