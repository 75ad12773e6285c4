#pragma once

#include <string>

#include "ckpt/optimizer.hpp"
#include "ckpt/save.hpp"
#include "ckpt/select.hpp"

#include "arguments.hpp"
#include "console.hpp"
#include "input.hpp"

namespace ckpt::cli {

/// --force, --sync and --dry-run.
void declare_writing_flags(Arguments& arguments, auto& options) {
  arguments.in_section(Argument::Section::writing, [&] {
    arguments.flag("-f,--force", options.overwrite, "Replace an existing output");
    arguments.flag("--sync", options.sync, "Wait until the output is on the disk");
    arguments.flag("-n,--dry-run", options.dry_run, "Say what would be written, and write nothing");
  });
}

/// --dtype.
void declare_dtype(Arguments& arguments, std::optional<DType>& dtype);

/// --param-order.
void declare_parameter_order(Arguments& arguments, ParameterOrder& order);
/// --allow-unmatched.
void declare_allow_unmatched(Arguments& arguments, Filter& filter);
/// --accept-zeros.
void declare_accept_zeros(Arguments& arguments, bool& accept);
/// --anywhere and --keep-inner-modules.
void declare_inner_modules(Arguments& arguments, auto& options) {
  arguments.flag("--anywhere", options.anywhere,
                 "Also remove 'module' inside a key, as in features.module.0");
  arguments.flag("--keep-inner-modules", options.keep_inner_modules,
                 "Take 'module' inside a key for the model's own name");
}

/// Throws for "-", by which users mean standard output.
void require_no_pipe(const std::string& output);

[[nodiscard]] std::uint64_t total_size(std::span<const FileEntry> files);

/// The arguments of every command that writes one checkpoint.
class Output {
 public:
  /// The positional OUT, --in-place, and the flags.
  void declare(Arguments& arguments);
  void declare_without_in_place(Arguments& arguments);
  /// -o OUT, and the flags: for a command with several inputs.
  void declare_as_option(Arguments& arguments);

  /// Throws if the arguments do not name exactly one output. Call it before any long work.
  void validate() const;

  /// What the output's format can hold of an input.
  [[nodiscard]] Need need() const;
  [[nodiscard]] OutputFormat format() const;
  void share_among(std::optional<Team> team) { options_.team = std::move(team); }
  void keep_whole_storages() { options_.trim_storages = false; }

  /// Saves, and passes on the notes of the checkpoint and of the writer.
  Saved write(const Checkpoint& checkpoint, Console& console) const;

  [[nodiscard]] std::string text(const Saved& saved) const;
  [[nodiscard]] Json json(const Saved& saved) const;

 private:
  void declare_flags(Arguments& arguments);

  std::string path_;
  bool in_place_ = false;
  bool offers_in_place_ = false;
  bool has_shard_size_ = false;
  SaveOptions options_;
};

}  // namespace ckpt::cli
