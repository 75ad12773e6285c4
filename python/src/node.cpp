#include "node.hpp"

#include <bit>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "formats/torch/storage_layout.hpp"
#include "pytorch/name_lookup.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"
#include "workflows/resume.hpp"

namespace ckpt::python {
namespace {

nb::list entries_of(const Node& node) {
  nb::list entries;
  const auto add = [&](const std::string& label, Value value) {
    entries.append(nb::make_tuple(decoded(label), Node{node.owner, value, join_path(node.path, label)}));
  };
  if (const Dict* dict = node.value.mapping()) {
    for (const auto& [key, value] : *dict) add(key.is(Kind::string) ? key.text() : key_text(key), value);
  } else if (node.value.is_sequence()) {
    for (const Value item : node.value.items()) add(std::to_string(entries.size()), item);
  }
  return entries;
}

std::optional<NamedTensor> tensor_of(const Node& node) {
  if (!node.value.is(Kind::tensor) && !node.value.is(Kind::storage)) return std::nullopt;
  return NamedTensor{node.path, node.value.tensor()};
}

bool is_plain(const Node& node) {
  return node.value.is(Kind::tensor) && node.value.tensor().has_data() &&
         node.value.tensor_object().quantizer.is_none();
}

nb::tuple optimizer_of(const Node& root, const std::string& model_at, const std::string& optimizer_at) {
  const SavedOptimizer saved = saved_optimizer(*root.owner, model_at, optimizer_at);
  nb::list groups;
  for (const Group& group : saved.groups) {
    nb::list slots;
    for (const Slot& slot : group.slots)
      slots.append(
          nb::make_tuple(decoded(slot.name), Node{root.owner, slot.state, join_path(saved.path, slot.name)}));
    groups.append(nb::make_tuple(Node{root.owner, group.settings, saved.path}, slots));
  }
  return nb::make_tuple(groups, saved.guessed_names);
}

std::vector<std::optional<std::size_t>> positions_of(const Names& saved, const Names& own) {
  const NameLookup lookup(own, saved);
  std::vector<std::optional<std::size_t>> positions;
  for (const std::string& name : saved) positions.push_back(lookup.find(name));
  return positions;
}

void bind_layout(nb::module_& module) {
  nb::class_<StorageLayout>(module, "Layout")
      .def("__init__", [](StorageLayout* self, const Node& node,
                          bool trim) { new (self) StorageLayout(node.value, trim); })
      .def("storages",
           [](const StorageLayout& layout) {
             nb::list storages;
             for (const StorageLayout::Record& record : layout.records())
               storages.append(nb::make_tuple(NamedTensor(record.content), decoded(record.device)));
             return storages;
           })
      .def("placement", [](const StorageLayout& layout, const Node& node) {
        const auto& [record, view] = layout.placement(node.value);
        return nb::make_tuple(record, view.offset, view.strides, view.conjugated, view.negated);
      });
}

}  // namespace

void bind_nodes(nb::module_& module) {
  bind_layout(module);
  nb::class_<Node>(module, "Node")
      .def_prop_ro("kind", [](const Node& node) { return kind_name(node.value.kind()); })
      .def_prop_ro("path", [](const Node& node) { return decoded(path_text(node.path)); })
      .def_prop_ro("identity",
                   [](const Node& node) { return std::bit_cast<std::uintptr_t>(node.value.identity()); })
      .def_prop_ro("tensor", tensor_of)
      .def_prop_ro("is_plain_tensor", is_plain)
      .def_prop_ro("is_parameter", [](const Node& node) { return node.value.tensor_object().parameter; })

      .def_prop_ro("requires_grad", [](const Node& node) { return node.value.tensor_object().requires_grad; })
      .def_prop_ro("versions",
                   [](const Node& node) {
                     const Value versions = node.value.dict().attributes.get("_metadata");
                     return versions.is_none() ? std::nullopt
                                               : std::optional(Node{node.owner, versions, node.path});
                   })
      .def_prop_ro("is_counter",
                   [](const Node& node) {
                     return node.value.is(Kind::object) &&
                            node.value.object().callable.is_global("collections.Counter");
                   })
      .def("entries", entries_of)
      .def("convert", to_python)
      .def_prop_ro("source", [](const Node& node) { return decoded(node.owner->origin.name); })
      .def_prop_ro("source_format", [](const Node& node) { return format_name(node.owner->origin.format); })
      .def_prop_ro("source_layout", [](const Node& node) { return decoded(node.owner->origin.layout); })
      .def_prop_ro("is_from_one_file",
                   [](const Node& node) { return node.owner->provenance->file != nullptr; })
      .def("weights",
           [](const Node& root, const std::string& at, const Names& own) {
             const Part part = saved_weights(*root.owner, at, own);
             return Node{root.owner, part.value, part.path};
           })
      .def("optimizer", optimizer_of)
      .def("key_optimizers_by_name", [](const Node& root) { return key_optimizers_by_name(*root.owner); });
  module.def("positions_of", positions_of);
  module.def("is_moment_name", is_moment_name);
}

}  // namespace ckpt::python
