#pragma once

#include "command.hpp"
#include "run.hpp"

namespace trainer {

ckpt::cli::CommandPtr train_command();
ckpt::cli::CommandPtr verify_command();
ckpt::cli::CommandPtr update_bn_command();

[[nodiscard]] std::string_view strategy_name(Strategy strategy);
[[nodiscard]] Json outcome_json(const Outcome& outcome);

}  // namespace trainer
