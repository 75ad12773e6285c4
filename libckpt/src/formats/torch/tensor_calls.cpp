#include "formats/torch/tensor_calls.hpp"

#include "formats/torch/rebuild.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kUtils = "torch._utils";

/// The calls nest: a parameter or a subclass around a copy from the CPU around the plain tensor.
class RebuildCall {
 public:
  RebuildCall(Pickler& out, const TensorObject& object, const std::function<void()>& write_storage,
              const View& view)
      : out_(out), object_(object), tensor_(object.tensor), write_storage_(write_storage), view_(view) {}

  void write() const {
    const auto data = [&] { call(kUtils, data_function(), [&] { data_arguments(); }); };
    if (!object_.python_class.is_none()) {
      const auto arguments = [&] {
        data_arguments();
        out_.memoize();
      };
      call("torch._tensor", "_rebuild_from_type_v2", [&] {
        out_.tuple([&] { out_.global(kUtils, data_function()); }, object_.python_class, arguments,
                   object_.attributes);
      });
    } else if (!object_.parameter) {
      data();
    } else {
      const bool has_state = !object_.attributes.is_none();
      call(kUtils, has_state ? "_rebuild_parameter_with_state" : "_rebuild_parameter", [&] {
        const Value requires_grad = Value::boolean(object_.requires_grad);
        const auto hooks = [&] { no_hooks(); };
        has_state ? out_.tuple(data, requires_grad, hooks, object_.attributes)
                  : out_.tuple(data, requires_grad, hooks);
      });
    }
  }

 private:
  bool is_copy_from_cpu() const { return object_.saved_through_cpu && object_.device != "cpu"; }
  bool names_dtype() const { return !storage_class_name(tensor_.dtype()); }

  std::string_view data_function() const {
    return is_copy_from_cpu() ? "_rebuild_device_tensor_from_cpu_tensor" : plain_function();
  }

  void data_arguments() const {
    const bool requires_grad = object_.requires_grad && !object_.parameter;
    if (!is_copy_from_cpu()) {
      plain_arguments(requires_grad);
      return;
    }
    out_.tuple([&] { call(kUtils, plain_function(), [&] { plain_arguments(false); }); }, [&] { dtype(); },
               [&] { out_.text(object_.device); }, Value::boolean(requires_grad));
  }

  std::string_view plain_function() const {
    if (!tensor_.has_data()) return "_rebuild_meta_tensor_no_storage";
    if (names_dtype()) return "_rebuild_tensor_v3";
    return object_.quantizer.is_none() ? "_rebuild_tensor_v2" : "_rebuild_qtensor";
  }

  void plain_arguments(bool requires_grad) const {
    if (!tensor_.has_data()) {
      out_.tuple([&] { dtype(); }, [&] { sizes(tensor_.shape()); }, [&] { sizes(tensor_.strides()); },
                 Value::boolean(requires_grad));
      return;
    }
    out_.emit(Op::MARK);
    write_storage_();
    out_.write(Value::integer(view_.offset));
    sizes(tensor_.shape());
    sizes(view_.strides);
    if (!object_.quantizer.is_none()) out_.write(object_.quantizer);
    out_.write(Value::boolean(requires_grad));
    no_hooks();
    if (names_dtype()) dtype();
    if (view_.conjugated || view_.negated) lazy_flags();
    out_.emit(Op::TUPLE);
  }

  void lazy_flags() const {
    out_.emit(Op::EMPTY_DICT);
    out_.memoize();
    out_.emit(Op::MARK);
    for (const auto& [name, is_set] :
         {std::pair("conj", view_.conjugated), std::pair("neg", view_.negated)}) {
      if (!is_set) continue;
      out_.text(name);
      out_.write(Value::boolean(true));
    }
    out_.emit(Op::SETITEMS);
  }

  void sizes(const Shape& shape) const {
    out_.tuple_of(shape.size(), [&] {
      for (const std::int64_t size : shape) out_.write(Value::integer(size));
    });
    out_.memoize();
  }

  void dtype() const { out_.global("torch", dtype_name(tensor_.dtype())); }
  void no_hooks() const {
    call("collections", "OrderedDict", [&] { out_.tuple(); });
  }

  template <typename Arguments>
  void call(std::string_view module, std::string_view name, const Arguments& write_arguments) const {
    out_.global(module, name);
    write_arguments();
    out_.emit(Op::REDUCE);
    out_.memoize();
  }

  Pickler& out_;
  const TensorObject& object_;
  const Tensor& tensor_;
  const std::function<void()>& write_storage_;
  const View& view_;
};

}  // namespace

void write_storage_id(Pickler& out, std::optional<DType> dtype, std::string_view key, std::string_view device,
                      std::int64_t count) {
  const auto storage_class = [&] {
    dtype ? out.global("torch", storage_class_name(*dtype).value())
          : out.global("torch.storage", "UntypedStorage");
  };
  out.tuple([&] { out.text("storage"); }, storage_class, [&] { out.text(key); }, [&] { out.text(device); },
            Value::integer(count));
  out.memoize();
  out.emit(Op::BINPERSID);
}

void write_rebuild_call(Pickler& out, const TensorObject& tensor, const std::function<void()>& write_storage,
                        const View& view) {
  RebuildCall(out, tensor, write_storage, view).write();
}

}  // namespace ckpt
