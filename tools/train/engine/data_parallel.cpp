#include "engine/parallel.hpp"
#include "engine/scatter.hpp"

namespace trainer {
namespace {

/// The model itself is the first replica, so only its buffers' updates survive.
class DataParallel final : public Parallel {
 public:
  DataParallel(std::shared_ptr<Model> original, std::int64_t replicas,
               const std::function<std::shared_ptr<Model>()>& make_replica)
      : Parallel(original), replicas_{std::move(original)} {
    while (std::ssize(replicas_) < replicas) replicas_.push_back(make_replica());
  }

  Values forward(const Values& inputs, bool /*completes_step*/) override {
    for (std::size_t replica = 1; replica < replicas_.size(); ++replica) rebuild(replica);
    const auto call = [this](std::size_t replica, const c10::IValue& piece) {
      return c10::IValue(
          c10::ivalue::Tuple::create(replicas_[replica]->forward(piece.toTupleRef().elements().vec())));
    };
    return apply_in_parallel(c10::ivalue::Tuple::create(inputs), std::ssize(replicas_), call)
        .toTupleRef()
        .elements()
        .vec();
  }

  void backward(const at::Tensor& loss) override {
    loss.backward();
    const std::vector<at::Tensor> originals = model().parameters();
    for (std::size_t replica = 1; replica < replicas_.size(); ++replica) {
      const std::vector<at::Tensor> copies = replicas_[replica]->parameters();
      for (std::size_t index = 0; index < copies.size(); ++index) {
        const at::Tensor gradient = std::exchange(copies[index].mutable_grad(), {});
        at::Tensor& total = originals[index].mutable_grad();
        if (gradient.defined()) total = total.defined() ? total.add_(gradient) : gradient;
      }
    }
  }

 private:
  /// A replica shares the parameters' memory, and has buffers and random numbers of its own.
  void rebuild(std::size_t replica) {
    Model& copy = *replicas_[replica];
    const std::vector<at::Tensor> parameters = model().parameters();
    for (std::size_t index = 0; const at::Tensor& parameter : copy.parameters())
      parameter.set_data(parameters[index++].detach());
    const std::vector<at::Tensor> buffers = model().buffers();
    for (std::size_t index = 0; const at::Tensor& buffer : copy.buffers()) buffer.copy_(buffers[index++]);
    copy.generator.set_current_seed(model().generator.current_seed() + replica);
  }

  std::vector<std::shared_ptr<Model>> replicas_;
};

}  // namespace

std::unique_ptr<Parallel> data_parallel(std::shared_ptr<Model> model, std::int64_t replicas,
                                        const std::function<std::shared_ptr<Model>()>& make_replica) {
  return std::make_unique<DataParallel>(std::move(model), replicas, make_replica);
}

}  // namespace trainer
