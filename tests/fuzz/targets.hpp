// What the fuzz targets share. ckpt::Error is the one allowed way for a target to fail.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/io.hpp"

namespace ckpt::fuzz {

inline const RunOptions kOneThread{.threads = 1};
/// A few bytes may rightly stand for gigabytes, which would only make the run slow.
constexpr std::uint64_t kMostBytesToRead = 1U << 18U;

void attempt(const std::function<void()>& work);
[[nodiscard]] bool is_small(const Checkpoint& checkpoint);
/// What a parser lets through has to be safe for all that comes after it.
void use(Checkpoint checkpoint);

/// Names and contents.
using Records = std::vector<std::pair<std::string, std::string>>;

/// An archive as torch.save lays it out, with the right CRCs.
[[nodiscard]] std::string zip_of(Records records);

/// An input of several parts has the line `==> NAME <==` before each, as `head` prints files.
[[nodiscard]] Records parts_of(std::string_view input);
[[nodiscard]] std::string input_of(const Records& parts);

/// The parts are the files of the folder `run`. One named `FILE!RECORD` is a record of the zip archive FILE.
void as_folder(const std::string& input);
/// Exports `run` too, with `base` as its base model if there is such a folder.
void as_model_folder(const std::string& input);
/// The first part names a call, and the others are the server's replies to its requests.
void as_replies(const std::string& input);

}  // namespace ckpt::fuzz
