// `pack` and `unpack`.
#include "commands/pack.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

std::string contents_text(const Packed& packed) {
  return fmt::format("{} in {}", size_text(packed.size), counted(packed.files.size(), "file"));
}

/// `details` words what was done.
Exit run_packing(const commands::PackRequest& request, Console& console,
                 std::string (*details)(const Packed&)) {
  require_no_pipe(request.output);
  const commands::PackResult& result = console.call(request);
  if (console.wants_report())
    console.print("{} {}: {}", result.dry_run ? "would write" : "wrote", request.output.name(),
                  (result.dry_run ? contents_text : details)(result.packed));
  return Exit::yes;
}

class Pack final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "pack",
        "Compress a checkpoint without loss, into a file that every command reads",
        {"ckpt pack model.safetensors model.ckz", "ckpt pack run/step-900 step-900.ckz --base run/step-800"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input, "A checkpoint file or a folder of shards");
    arguments.required("OUT", request_.output, "The packed file to write. Its usual extension is .ckz");
    arguments.repeated(
        {"--base", "EARLIER",
         "Store only the difference from this earlier checkpoint, which you then have to keep. If that is "
         "packed against a base that has moved, repeat the option to say where"},
        request_.options.bases);
    arguments.answers(Action::give_base);
    declare_writing_flags(arguments, request_.options);
    arguments.count({"--level", "N", "Compress at this level, from 1 (the fastest, and the default) to 19"},
                    level_, kHighestPackLevel);
  }

  Exit run(Console& console) override {
    request_.options.level = static_cast<int>(level_.value_or(request_.options.level));
    return run_packing(request_, console, [](const Packed& packed) {
      const double share = 100.0 * static_cast<double>(packed.packed_size) /
                           static_cast<double>(std::max<std::uint64_t>(packed.size, 1));
      return fmt::format("{}, {:.1f}% of {}{}", size_text(packed.packed_size), share, contents_text(packed),
                         packed.size_from_base > 0 ? "; keep the base, which it needs" : "");
    });
  }

 private:
  commands::PackRequest request_;
  std::optional<std::int64_t> level_;
};

class Unpack final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "unpack",
        "Restore a packed file or folder, byte for byte",
        {"ckpt unpack model.ckz model.safetensors", "ckpt unpack step-900.ckz step-900 --base run/step-800"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input, "A file that 'ckpt pack' wrote");
    arguments.required("OUT", request_.output, "The file or folder to restore");
    declare_bases(arguments, request_.options.bases);
    declare_writing_flags(arguments, request_.options);
  }

  Exit run(Console& console) override {
    request_.direction = commands::PackRequest::Direction::unpack;
    return run_packing(request_, console,
                       [](const Packed& packed) { return contents_text(packed) + ", SHA-256 verified"; });
  }

 private:
  commands::PackRequest request_;
};

}  // namespace

CommandPtr pack_command() {
  return std::make_unique<Pack>();
}

CommandPtr unpack_command() {
  return std::make_unique<Unpack>();
}

}  // namespace ckpt::cli
