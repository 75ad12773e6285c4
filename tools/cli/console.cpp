#include "console.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "ckpt/text.hpp"

#include "advice.hpp"
#include "signals.hpp"
#include "wrap.hpp"

namespace ckpt::cli {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets a variable
  return value == nullptr ? "" : value;
}

bool is_terminal(int descriptor) {
  return isatty(descriptor) == 1 && environment("TERM") != "dumb";
}

bool takes_colour(int descriptor) {
  return is_terminal(descriptor) && environment("NO_COLOR").empty();
}

std::string coloured(std::string_view text, Style style) {
  const auto with = [&](int code) { return fmt::format("\x1b[{}m{}\x1b[0m", code, text); };
  switch (style) {
    case Style::bold: return with(1);
    case Style::dim: return with(2);
    case Style::red: return with(31);
    case Style::green: return with(32);
    case Style::yellow: return with(33);
    case Style::plain: break;
  }
  return std::string(text);
}

}  // namespace

Console::Console(Settings settings, std::vector<Argument> arguments, Host* host)
    : settings_(settings),
      arguments_(std::move(arguments)),
      host_(host),
      scope_({host != nullptr ? host->cancel : &interrupted(), settings.no_sign_request}),
      colour_(takes_colour(STDOUT_FILENO)),
      width_(terminal_width(STDOUT_FILENO)) {}

Console::~Console() {
  progress_.erase();
}

commands::Context Console::context() {
  RunOptions run{.threads = static_cast<unsigned>(settings_.threads.value_or(0)),
                 .cancel = &interrupted(),
                 .memory = settings_.memory.value_or(0)};
  if (host_ != nullptr) {
    run.cancel = host_->cancel;
    run.progress = host_->progress;
    return {run, settings_.limits};
  }
  if (!settings_.quiet && is_terminal(STDERR_FILENO)) {
    run.progress = [this](std::uint64_t done, std::uint64_t total) { progress_.update(done, total); };
  }
  return {run, settings_.limits, [this] { deferred_.emplace(); }};
}

std::string Console::advised(std::string_view text, const Remedies& remedies) const {
  return with_advice(text, remedies, arguments_, host_ != nullptr ? Language::python : Language::shell);
}

void Console::line(std::string_view text, Style style) {
  verbatim(styled(printable(text), style) + '\n');
}

void Console::verbatim(std::string_view text) {
  if (host_ != nullptr) {
    host_->output += text;
    return;
  }
  progress_.erase();
  std::fwrite(text.data(), 1, text.size(), stdout);
}

void Console::exact_line(std::string_view text) {
  if (isatty(STDOUT_FILENO) == 1) {
    line(text.substr(0, text.size() - 1));
  } else {
    verbatim(text);
  }
}

std::string Console::styled(std::string_view safe_text, Style style) const {
  return colour_ && !safe_text.empty() ? coloured(safe_text, style) : std::string(safe_text);
}

void Console::result(Json json) {
  Json& notes = json["notes"] = Json::array();
  for (const Note& note : notes_) {
    notes.push_back(
        {{"level", note.level == Note::Level::warning ? "warning" : "info"}, {"text", note.text}});
  }
  verbatim(json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n');
}

void Console::print_json_of(const commands::Result& whole) {
  result(whole.json());
}

void Console::flush() {
  progress_.erase();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw Error(ErrorKind::io, "standard output", "cannot write: " + std::generic_category().message(errno));
  }
}

void Console::status(std::string_view text) {
  if (!settings_.quiet && is_terminal(STDERR_FILENO)) progress_.draw(printable(text));
}

void Console::note(const Note& note) {
  if (is_muted_) return;
  const std::string text = advised(note.text, note.remedies);
  if (std::ranges::count(notes_, text, &Note::text) > 0) return;  // two inputs often have the same
  notes_.push_back({note.level, text});
  if (host_ != nullptr) {
    host_->notes.push_back(notes_.back());
  } else if (note.level == Note::Level::warning) {
    diagnostic("warning: ", Style::yellow, text);
  } else if (!settings_.quiet) {
    diagnostic("note: ", Style::dim, text);
  }
}

void Console::notes(std::span<const Note> notes) {
  for (const Note& one : notes) note(one);
}

void Console::error(std::string_view text) {
  diagnostic("ckpt: ", Style::red, text);
}

void Console::error(const Error& error) {
  if (host_ != nullptr) {
    host_->errors.push_back(error);
    return;
  }
  diagnostic("ckpt: ", Style::red, advised(error.what(), error.remedies()));
}

void Console::diagnostic(std::string_view label, Style style, std::string_view text) {
  progress_.erase();
  std::fflush(stdout);  // keeps the order when both go to one file
  const std::string start = takes_colour(STDERR_FILENO) ? coloured(label, style) : std::string(label);
  std::fputs((start + printable(text) + '\n').c_str(), stderr);
}

}  // namespace ckpt::cli
