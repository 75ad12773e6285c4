// All that the program prints. Results go to standard output, and the rest to standard error.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json_fwd.hpp>

#include "ckpt/checkpoint.hpp"
#include "ckpt/error.hpp"
#include "ckpt/io.hpp"

#include "arguments.hpp"
#include "commands/command.hpp"
#include "io/call_scope.hpp"
#include "progress.hpp"
#include "signals.hpp"

namespace ckpt::cli {

using commands::Json;

/// The flags that every command takes.
struct Settings {
  bool json = false;
  bool quiet = false;
  bool help = false;
  bool no_sign_request = false;
  std::optional<std::int64_t> threads;
  std::optional<std::uint64_t> memory;
  Limits limits;
};

/// The Python module, which runs commands in its own process. It gets what the program would print, and keeps
/// the signals to itself.
struct Host {
  const std::atomic<bool>* cancel = nullptr;
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;

  std::string output;
  std::vector<Note> notes;
  /// Those after which the command went on.
  std::vector<Error> errors;
  std::vector<std::shared_ptr<const void>> results;
};

enum class Style : std::uint8_t { plain, bold, dim, red, green, yellow };

/// Text from a file may stand in any argument: control characters are escaped here.
class Console {
 public:
  /// `arguments` are those of the running command, which alone its advice may name.
  explicit Console(Settings settings = {}, std::vector<Argument> arguments = {}, Host* host = nullptr);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  [[nodiscard]] bool json() const { return settings_.json; }
  [[nodiscard]] bool quiet() const { return settings_.quiet; }
  [[nodiscard]] std::optional<std::int64_t> threads() const { return settings_.threads; }
  /// Of the terminal; nullopt if results go elsewhere.
  [[nodiscard]] std::optional<std::size_t> width() const { return width_; }
  /// For a worker whose results and notes another one prints.
  void mute() {
    settings_.json = false;
    settings_.quiet = true;
    is_muted_ = true;
  }

  /// Threads, limits, the progress bar and Ctrl-C, for a call into the library.
  [[nodiscard]] commands::Context context();

  /// Runs a command, and prints its notes and any JSON. Without a host, the result lives to the end of the
  /// process, which frees it faster than its destructor.
  template <typename Request>
  const auto& call(const Request& request) {
    const auto kept = std::make_shared<decltype(run(request, context()))>(run(request, context()));
    (host_ != nullptr ? host_->results : results_).push_back(kept);
    deferred_.reset();
    notes(kept->notes);
    if (json()) print_json_of(*kept);
    return *kept;
  }

  /// Whether a command should describe what it did.
  [[nodiscard]] bool wants_report() const { return !json() && !quiet(); }

  /// The text with the remedies that this command can carry out.
  [[nodiscard]] std::string advised(std::string_view text, const Remedies& remedies) const;

  void line(std::string_view text = {}, Style style = Style::plain);
  template <typename... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    line(fmt::format(format, std::forward<Args>(args)...));
  }
  /// For text that is already safe, or that has to stay as it is.
  void verbatim(std::string_view text);
  /// A line with its newline that other programs will parse: it is escaped only for a terminal.
  void exact_line(std::string_view text);
  [[nodiscard]] std::string styled(std::string_view safe_text, Style style) const;

  /// Prints the JSON result, with every note that was given so far.
  void result(Json json);
  /// Throws if the output could not be written, as on a full disk.
  void flush();

  /// A line on the terminal that the next output replaces.
  void status(std::string_view text);

  void note(const Note& note);

  void notes(std::span<const Note> notes);

  void error(std::string_view text);
  void error(const Error& error);

 private:
  void print_json_of(const commands::Result& whole);
  void diagnostic(std::string_view label, Style style, std::string_view text);

  Settings settings_;
  std::vector<Argument> arguments_;
  Host* host_;
  CallScope scope_;
  bool colour_;
  std::optional<std::size_t> width_;
  bool is_muted_ = false;
  ProgressBar progress_;
  std::vector<Note> notes_;
  std::optional<DeferredSignals> deferred_;
  static inline std::vector<std::shared_ptr<const void>> results_;
};

}  // namespace ckpt::cli
