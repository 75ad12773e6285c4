#include "commands/recover.hpp"

#include "base/text.hpp"
#include "commands/json.hpp"

namespace ckpt::commands {

Json RecoverResult::json() const {
  Json lost = Json::array();
  for (const Loss& loss : recovered.losses)
    lost.push_back({{"path", loss.path},
                    {"parameter", loss.parameter},
                    {"reason", loss.reason},
                    {"filled", loss.filled}});
  return {{"rescued", recovered.tensors},
          {"unverified", recovered.unverified},
          {"lost", lost},
          {"output", output.json()}};
}

RecoverResult run(const RecoverRequest& request, const Context& context) {
  request.output.validate();
  const Opener opener(request.opening, context);
  RecoverResult result;
  const Checkpoint* older =
      request.fill_from ? &result.keep(opener.open_other(*request.fill_from, Need::what_is_unambiguous))
                        : nullptr;
  result.recovered = recover(request.input, {.open = opener.options(),
                                             .fill_from = older,
                                             .accept_zeros = request.accept_zeros,
                                             .order = request.order});
  opener.protect_parameters_file(result.recovered.checkpoint);
  result.output = request.output.write(result.recovered.checkpoint, context, result);
  result.is_yes = result.recovered.losses.empty();
  if (const std::size_t unverified = result.recovered.unverified; unverified > 0)
    result.notes.push_back(
        {Note::Level::info, counted(unverified, "rescued tensor has", "rescued tensors have") +
                                " no checksum, so damage within one would not show"});
  return result;
}

}  // namespace ckpt::commands
