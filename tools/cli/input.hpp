#pragma once

#include <string>
#include <vector>

#include "arguments.hpp"
#include "commands/input.hpp"

namespace ckpt::cli {

constexpr const char* kInputHelp =
    "The checkpoint to read: a file, a folder of shards or a Hub index, on disk or at a URL";

/// The flags of every command that opens a checkpoint.
void declare_opening(Arguments& arguments, commands::Opening& opening,
                     const std::string& world_size_flag = "--world-size",
                     const std::string& parameters_flag = "--params");

/// --base, for a command that reads a packed file.
void declare_bases(Arguments& arguments, std::vector<Location>& bases);

}  // namespace ckpt::cli
