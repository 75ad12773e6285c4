#pragma once

#include <span>
#include <string>

#include "arguments.hpp"
#include "commands/output.hpp"

namespace ckpt::cli {

/// --force, --sync and --dry-run.
void declare_writing_flags(Arguments& arguments, auto& options) {
  arguments.in_section(Argument::Section::writing, [&] {
    arguments.flag("-f,--force", options.overwrite, "Replace an existing output");
    arguments.answers(Action::overwrite);
    arguments.flag("--sync", options.sync, "Wait until the output is on the disk");
    arguments.flag("-n,--dry-run", options.dry_run, "Say what would be written, and write nothing");
  });
}

/// Throws for "-", by which users mean standard output.
void require_no_pipe(const Location& output);

[[nodiscard]] std::uint64_t total_size(std::span<const FileEntry> files);

/// "wrote out.pt: 12 tensors, 3.4 MB".
[[nodiscard]] std::string written_text(const commands::Written& written);

/// The arguments of every command that writes one checkpoint.
class OutputArguments {
 public:
  /// The positional OUT, --in-place, and the flags.
  void declare(Arguments& arguments);
  void declare_without_in_place(Arguments& arguments);
  /// -o OUT and the flags, for a command with several inputs.
  void declare_as_option(Arguments& arguments);

  /// Throws unless the arguments name exactly one output.
  [[nodiscard]] commands::Output parsed() const;

 private:
  void declare_flags(Arguments& arguments);

  std::string path_;
  bool in_place_ = false;
  bool offers_in_place_ = false;
  commands::Output output_;
};

}  // namespace ckpt::cli
