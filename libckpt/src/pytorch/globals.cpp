#include "pytorch/globals.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "ckpt/walk.hpp"

namespace ckpt {
namespace {

constexpr auto kAllowed = std::to_array<std::string_view>({
    "_codecs.encode",
    "builtins.bytearray",
    "builtins.complex",
    "builtins.set",
    "collections.Counter",
    "collections.OrderedDict",
    "torch.Size",
    "torch.Tensor",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch._utils._rebuild_nested_tensor",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.device",
    "torch.nn.parameter.Parameter",
    "torch.per_channel_affine",
    "torch.per_channel_affine_float_qparams",
    "torch.per_channel_symmetric",
    "torch.per_tensor_affine",
    "torch.per_tensor_symmetric",
    "torch.serialization._get_layout",
    "torch.storage.TypedStorage",
    "torch.storage.UntypedStorage",
});

// torch.FloatStorage, torch.cuda.HalfTensor and the like.
constexpr auto kTypedClassModules =
    std::to_array<std::string_view>({"torch", "torch.cuda", "torch.sparse", "torch.cuda.sparse"});
constexpr auto kElementWords = std::to_array<std::string_view>(
    {"BFloat16", "Bool", "Byte", "Char", "ComplexDouble", "ComplexFloat", "Double", "Float", "Half", "Int",
     "Long", "QInt32", "QInt8", "QUInt2x4", "QUInt4x2", "QUInt8", "Short"});

// A name here also covers every name inside that module or class.
constexpr auto kDangerous = std::to_array<std::string_view>({
    // Commands and processes
    "os",
    "posix",
    "nt",
    "subprocess",
    "_posixsubprocess",
    "pty",
    "commands",
    "popen2",
    "multiprocessing",
    "asyncio",
    "signal",
    "ctypes",
    "_ctypes",
    "platform.popen",
    "pip",
    "ensurepip",
    "venv",
    "webbrowser",
    "distutils",
    "setuptools",
    // Source text and code objects
    "builtins.eval",
    "builtins.exec",
    "builtins.execfile",
    "builtins.compile",
    "builtins.breakpoint",
    "builtins.apply",
    "builtins.input",
    "code",
    "codeop",
    "runpy",
    "timeit",
    "trace",
    "profile",
    "cProfile",
    "pdb",
    "bdb",
    "doctest",
    "pydoc",
    "idlelib",
    "marshal",
    "types.CodeType",
    "types.FunctionType",
    "numpy.testing",
    "numpy.f2py",
    "sympy.sympify",
    "sympy.core.sympify",
    "sympy.parsing",
    "sympy.utilities.lambdify",
    "lib2to3",
    "torch.fx.graph_module.reduce_graph_module",
    "torch.fx.graph_module.reduce_package_graph_module",
    "torch.fx.graph_module.reduce_deploy_graph_module",
    "torch.fx.graph_module._deserialize_graph_module",
    "torch.fx.graph_module._exec_with_source",
    "torch.fx.graph_module._forward_from_src",
    "torch.fx.graph_module._method_from_src",
    "torch.fx.experimental.symbolic_shapes.ShapeEnv.evaluate_guards_expression",
    "torch._dynamo.guards",
    "torch._inductor.codecache",
    "torch.jit.unsupported_tensor_ops",
    "torch.utils.bottleneck",
    "dill._dill._eval_repr",
    "dill._dill._get_attr",
    "dill._dill._getattr",
    "cloudpickle.cloudpickle.dynamic_subimport",
    "cloudpickle.cloudpickle_fast._make_function",
    "cloudpickle.cloudpickle._make_skel_func",
    "dill._dill._create_code",
    "dill._dill._create_function",
    "dill._dill._import_module",
    "cloudpickle.cloudpickle._make_function",
    "cloudpickle.cloudpickle._builtin_type",
    "cloudpickle.cloudpickle.subimport",
    // Ways to look up any other function
    "builtins.__import__",
    "builtins.getattr",
    "builtins.setattr",
    "builtins.delattr",
    "builtins.globals",
    "builtins.locals",
    "builtins.vars",
    "importlib",
    "imp",
    "pkgutil",
    "zipimport",
    "sys",
    "operator.attrgetter",
    "operator.methodcaller",
    "_operator.attrgetter",
    "_operator.methodcaller",
    // Loaders of a nested pickle, whose globals we cannot see
    "pickle",
    "_pickle",
    "dill.load",
    "dill.loads",
    "dill._dill.load",
    "dill._dill.loads",
    "joblib.load",
    "shelve",
    "numpy.load",
    "torch.load",
    "torch.serialization.load",
    "torch.storage._load_from_bytes",
    "torch.jit.load",
    "torch.jit._serialization",
    "torch.export.load",
    "torch.package",
    "torch.utils.data.datapipes.utils.decoder",
    "cloudpickle.load",
    "cloudpickle.loads",
    "joblib.numpy_pickle.load",
    "numpy.lib.npyio.load",
    "numpy.lib._npyio_impl.load",
    "pandas.io.pickle",
    "pandas.read_pickle",
    "yaml.load",
    "yaml.unsafe_load",
    "torch.hub",
    "torch.utils.cpp_extension",
    "torch.utils.collect_env",
    // Files and the network
    "builtins.open",
    "builtins.file",
    "io.open",
    "_io.open",
    "io.FileIO",
    "_io.FileIO",
    "codecs.open",
    "shutil",
    "tempfile",
    "socket",
    "_socket",
    "ssl",
    "http",
    "httplib",
    "urllib",
    "urllib2",
    "urllib3",
    "requests",
    "httpx",
    "aiohttp",
    "ftplib",
    "smtplib",
    "telnetlib",
});

// Enums and records from the modules above, which turn up among a run's saved arguments.
constexpr auto kInert = std::to_array<std::string_view>(
    {"signal.Signals", "signal.Handlers", "signal.Sigmasks", "http.HTTPStatus", "http.HTTPMethod",
     "socket.AddressFamily", "socket.SocketKind", "ssl.TLSVersion", "ssl.VerifyMode", "os.stat_result",
     "os.terminal_size", "os.times_result", "posix.uname_result", "posix.times_result",
     "urllib.parse.ParseResult", "urllib.parse.SplitResult"});

// Ordinary classes pickle through these: nested classes and bound methods through getattr, and traced models
// with their source code.
constexpr auto kRoutine =
    std::to_array<std::string_view>({"builtins.getattr", "dill._dill._get_attr", "dill._dill._getattr",
                                     "torch.fx.graph_module.reduce_graph_module"});

bool is_at_or_below(std::string_view name, std::string_view scope) {
  return name.starts_with(scope) && (name.size() == scope.size() || name[scope.size()] == '.');
}

bool is_typed_class(std::string_view module, std::string_view name) {
  return std::ranges::count(kTypedClassModules, module) > 0 &&
         std::ranges::any_of(kElementWords, [&](std::string_view word) {
           return name.starts_with(word) &&
                  (name.substr(word.size()) == "Storage" || name.substr(word.size()) == "Tensor");
         });
}

/// torch.int4, torch.uint1 and the like, which torch defines but has no storage type for.
bool is_sub_byte_dtype(std::string_view name) {
  if (name.starts_with('u')) name.remove_prefix(1);
  return name.size() == 4 && name.starts_with("int") && name.back() >= '1' && name.back() <= '7';
}

/// The globals that writing this one value would name, without those of its children.
Names own_globals(Value value) {
  Names names;
  const auto add = [&](Value global) {
    if (global.is(Kind::global)) names.push_back(global.global().qualified_name);
  };
  add(value);
  if (value.is(Kind::frozenset)) names.emplace_back("builtins.frozenset");
  if (value.is(Kind::tensor)) add(value.tensor_object().python_class);
  if (value.is(Kind::object)) {
    add(value.object().callable);
    add(value.object().state_setter);
  }
  if (const Dict* entries = value.mapping()) {
    for (const auto& [key, entry] : *entries) add(key);
  }
  return names;
}

}  // namespace

bool is_allowed_global(std::string_view qualified_name) {
  const std::size_t dot = qualified_name.rfind('.');
  const std::string_view module = qualified_name.substr(0, dot);
  const std::string_view name = qualified_name.substr(dot + 1);
  return std::ranges::count(kAllowed, qualified_name) > 0 || is_typed_class(module, name) ||
         (module == "torch" && (dtype_from_name(name) || is_sub_byte_dtype(name)));
}

bool is_routine_global(std::string_view qualified_name) {
  return std::ranges::count(kRoutine, qualified_name) > 0;
}

bool is_dangerous_global(std::string_view qualified_name) {
  if (std::ranges::count(kInert, qualified_name) > 0) return false;
  // Protocol 4 follows dots in a name, so "torch.serialization" with "os.system" reaches os.system.
  for (const std::string_view module : {".os.", ".sys.", ".subprocess.", ".builtins.", ".pickle.", ".shutil.",
                                        ".__builtins__", ".__globals__"}) {
    if (qualified_name.find(module) != std::string_view::npos) return true;
  }
  return std::ranges::any_of(kDangerous,
                             [&](std::string_view scope) { return is_at_or_below(qualified_name, scope); });
}

Names refused_globals(Value root) {
  std::set<std::string> refused;
  walk(root, [&](const Visit& at) {
    for (std::string& name : own_globals(at.value)) {
      if (!is_allowed_global(name)) refused.insert(std::move(name));
    }
    return true;
  });
  return {refused.begin(), refused.end()};
}

}  // namespace ckpt
