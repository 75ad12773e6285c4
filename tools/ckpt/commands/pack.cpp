// `pack` and `unpack`.
#include "ckpt/pack.hpp"

#include "ckpt/text.hpp"

#include "commands.hpp"
#include "json.hpp"
#include "output.hpp"
#include "signals.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

Json packed_json(const Packed& packed, bool dry_run) {
  Json files = Json::array();
  for (const auto& [name, size, sha256] : packed.files)
    files.push_back({{"name", name}, {"bytes", size}, {"sha256", sha256.empty() ? Json() : Json(sha256)}});
  return {{"files", files},
          {"bytes", packed.size},
          {"packed_bytes", packed.packed_size > 0 ? Json(packed.packed_size) : Json()},
          {"bytes_from_base", packed.size_from_base},
          {"dry_run", dry_run}};
}

class PackingCommand : public Command {
 public:
  Exit run(Console& console) final {
    require_no_pipe(output_);
    options_.run = console.run_options();
    Packed packed;
    {
      const DeferredSignals deferred;
      packed = call(input_, output_, options_);
    }
    console.notes(packed.notes);
    if (console.json()) {
      console.result(packed_json(packed, options_.dry_run));
    } else if (!console.quiet()) {
      const std::string all =
          fmt::format("{} in {}", size_text(packed.size), counted(packed.files.size(), "file"));
      console.print("{} {}: {}", options_.dry_run ? "would write" : "wrote", output_,
                    options_.dry_run ? all : result_text(packed, all));
    }
    return Exit::yes;
  }

 protected:
  void declare_with(Arguments& arguments, const std::string& input, const std::string& output,
                    const std::string& base) {
    arguments.required("IN", input_, input);
    arguments.required("OUT", output_, output);
    arguments.option({"--base", "EARLIER", base}, [this](const std::string& path) { options_.base = path; });
    declare_writing_flags(arguments, options_);
  }

 private:
  virtual Packed call(const std::string& input, const std::string& output, PackOptions options) const = 0;
  [[nodiscard]] virtual std::string result_text(const Packed& packed, const std::string& all) const = 0;

  std::string input_;
  std::string output_;
  PackOptions options_;
};

class Pack final : public PackingCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "pack",
        "Compress a checkpoint without loss, into a file that every command reads",
        {"ckpt pack model.safetensors model.ckz", "ckpt pack run/step-900 step-900.ckz --base run/step-800"}};
  }

  void declare(Arguments& arguments) override {
    declare_with(arguments, "A checkpoint file or a folder of shards", "The packed file, by custom NAME.ckz",
                 "Store the difference from this checkpoint, which has to be kept");
    arguments.count({"--level", "N", "From 1, the fastest and the default, to 19"}, level_,
                    kHighestPackLevel);
  }

 private:
  Packed call(const std::string& input, const std::string& output, PackOptions options) const override {
    options.level = static_cast<int>(level_.value_or(options.level));
    return pack(input, output, options);
  }

  [[nodiscard]] std::string result_text(const Packed& packed, const std::string& all) const override {
    const double share = 100.0 * static_cast<double>(packed.packed_size) /
                         static_cast<double>(std::max<std::uint64_t>(packed.size, 1));
    return fmt::format("{}, {:.1f}% of {}{}", size_text(packed.packed_size), share, all,
                       packed.size_from_base > 0 ? "; keep the base, which it needs" : "");
  }

  std::optional<std::int64_t> level_;
};

class Unpack final : public PackingCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "unpack",
        "Restore the very bytes of a packed file or folder",
        {"ckpt unpack model.ckz model.safetensors", "ckpt unpack step-900.ckz step-900 --base run/step-800"}};
  }

  void declare(Arguments& arguments) override {
    declare_with(arguments, "A file that 'ckpt pack' wrote", "The file or folder to restore",
                 "What it was packed against, if that is not beside it");
  }

 private:
  Packed call(const std::string& input, const std::string& output, PackOptions options) const override {
    return unpack(input, output, options);
  }

  [[nodiscard]] std::string result_text(const Packed& /*packed*/, const std::string& all) const override {
    return all + ", SHA-256 verified";
  }
};

}  // namespace

CommandPtr pack_command() {
  return std::make_unique<Pack>();
}

CommandPtr unpack_command() {
  return std::make_unique<Unpack>();
}

}  // namespace ckpt::cli
