#pragma once

#include "commands/inspect.hpp"
#include "console.hpp"

namespace ckpt::cli {

/// `all` shortens no list.
void print_facts(const commands::Inspection& inspection, bool all, Console& console);
void print_tree(const commands::Inspection& inspection, bool fold, Console& console);
void print_statistics(const commands::Inspection& inspection, Console& console);

}  // namespace ckpt::cli
