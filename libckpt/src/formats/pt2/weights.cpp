#include "formats/pt2/weights.hpp"

#include "formats/pt2/records.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

void read_exported_weights(const SourcePtr& file, Checkpoint& out) {
  pt2::Records records(file);
  records.verify_other_records();
  // torch.export.load unpickles the example inputs, so check() must see the classes that they name.
  const Checkpoint examples = records.example_inputs();
  for (const std::string& name : examples.provenance->classes) {
    const std::size_t dot = name.rfind('.');
    std::ignore = out.tree.global(name.substr(0, dot), name.substr(dot + 1));
  }
  out.root = records.state_dict(out.tree);
  for (const auto& [key, value] : out.root.dict()) {
    if (!records.is_parameter(key.text())) out.provenance->buffer_names.push_back(key.text());
  }
  out.provenance->lists_all_buffers = true;
  out.origin.format = Format::torch_export;
  out.origin.layout = "torch.export archive";
}

}  // namespace ckpt
