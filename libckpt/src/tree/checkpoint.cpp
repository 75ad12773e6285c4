#include "ckpt/checkpoint.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tree/provenance.hpp"

namespace ckpt {

Checkpoint::Checkpoint() : provenance(std::make_unique<Provenance>()) {}
Checkpoint::Checkpoint(Checkpoint&&) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&&) noexcept = default;
Checkpoint::~Checkpoint() = default;

void Checkpoint::note(std::string text, Remedies remedies) {
  notes.push_back({Note::Level::info, std::move(text), std::move(remedies)});
}

void Checkpoint::warn(std::string text, Remedies remedies) {
  notes.push_back({Note::Level::warning, std::move(text), std::move(remedies)});
}

void add_doubt(Checkpoint& checkpoint, Doubt::Kind kind, std::string text, Remedies remedies) {
  checkpoint.provenance->doubts.push_back({kind, std::move(text), std::move(remedies)});
}

void add_inputs(Checkpoint& checkpoint, const Checkpoint& other) {
  std::ranges::copy(other.provenance->inputs, std::back_inserter(checkpoint.provenance->inputs));
}

}  // namespace ckpt
