#include "ckpt/torch.hpp"

#include "optimizer_fields.hpp"
#include "pytorch/optimizer_state.hpp"

namespace ckpt::torch {
namespace {

struct FieldWriter {
  Tree& tree;
  Value dict = tree.dict();

  void setting(std::string_view name, double number) const { tree.set(dict, name, Value::real(number)); }
  void setting(std::string_view name, bool flag) const { tree.set(dict, name, Value::boolean(flag)); }
  void setting(std::string_view name, const std::tuple<double, double>& pair) const {
    tree.set(dict, name, tree.tuple({Value::real(std::get<0>(pair)), Value::real(std::get<1>(pair))}));
  }
  void fixed(std::string_view name, bool flag) const { setting(name, flag); }

  void kernel_choice(std::string_view name, Value python_default) const {
    tree.set(dict, name, python_default);
  }
  void step(std::int64_t count) const { moment("step", at::scalar_tensor(count, at::kFloat), true); }
  void moment(std::string_view name, const at::Tensor& tensor, bool /*is_used*/) const {
    if (tensor.defined()) tree.set(dict, name, tree.tensor(from_torch(tensor)));
  }
};

}  // namespace

Value state_dict(Tree& tree, const optim::Optimizer& optimizer) {
  Groups groups;
  with_fields(optimizer, [&]<typename Fields>(Fields) {
    for (const optim::OptimizerParamGroup& own : optimizer.param_groups()) {
      auto options = dynamic_cast<const Fields::Options&>(own.options());
      const FieldWriter settings{tree};
      Fields::settings(options, settings);
      Group& group = groups.emplace_back(Group{.settings = settings.dict});
      for (const at::Tensor& parameter : own.params()) {
        Slot& slot = group.slots.emplace_back();
        const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
        if (found == optimizer.state().end()) continue;
        const FieldWriter state{tree};
        Fields::state(dynamic_cast<Fields::State&>(*found->second), options, state);
        slot.state = state.dict;
      }
    }
  });
  const Value saved = tree.dict();
  write_groups(tree, saved, groups, KeyedBy::position);
  return saved;
}

}  // namespace ckpt::torch
