// The one call of every op. It converts each argument as the op's description says, and runs the op without the GIL,
// since any call may compile or wait.
#pragma once

#include <cmath>
#include <forward_list>

#include "geometry.h"
#include "matrix.h"
#include "rank.h"
#include "tensors.h"

namespace rtpy {

inline bool is_sequence(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

/// A call's arguments, in the order of the op's parameters. They are borrowed, and null where one was left out.
struct Values {
  /// Refuses more than the op has parameters.
  Values(const Op& op, const nb::tuple& positional);

  /// Adds those of the keywords that name a parameter. Returns a dict of the others, which may be shared.
  nb::object add_keywords(const Op& op, const nb::dict& keywords);

  PyObject* operator[](int at) const { return objects[static_cast<std::size_t>(at)]; }

  int count;
  bool allocates = false;  // An output that is left out will be a new tensor.
  std::array<PyObject*, Op::most_parameters> objects{};
};

class Call {
 public:
  // NOLINTNEXTLINE(*-member-init): `convert` sets the entries that are used.
  Call(const Op& op, const Values& values, nb::handle launch)
      : op_(op), values_(values), count_(values.count), launch_(op.name, launch) {
    // A quantiser has ten options, which most calls leave alone. The library reads none beyond `count_`.
    while (count_ > 0 && is_default(count_ - 1)) --count_;
    for (int at = 0; at < count_; ++at) convert(at);
    tensors_.prepare(op_.name);
  }

  void set_algorithm(nb::handle name) {
    static const nb::handle codes = [] {
      nb::dict made;
      made["automatic"] = 0;
      made["one_shot"] = int{RT_ONE_SHOT};
      made["two_shot"] = int{RT_TWO_SHOT};
      return made.release();
    }();
    launch_.set_algorithm(code_of({op_.name, "algorithm"}, name, codes));
  }

  /// Has the library fill in the layouts of the outputs that were left out. There is one for each parameter.
  void lay_out(rt_tensor_layout* layouts) {
    for (; count_ < std::ssize(op_.parameters); ++count_) arguments_[static_cast<std::size_t>(count_)] = left_out;
    rt::detail::check(rt_op_output_layouts(op_.handle, arguments_.data(), count_, layouts));
  }

  /// For an output that has just been allocated for this call.
  void give(int at, nb::handle tensor) {
    const auto index = static_cast<std::size_t>(at);
    arguments_[index].tensor = tensors_.add_fresh({op_.name, op_.parameters[index].name}, tensor);
  }

  const rt_tensor* first_tensor() const { return count_ > 0 ? arguments_[0].tensor : nullptr; }

  void run() {
    GeometryErrors::raise_from([&] {
      if (rank_ != nullptr) return rank_->call(op_.handle, arguments_.data(), count_, launch_.c());
      const WithoutGil released;
      rt::detail::check(rt_op_call(op_.handle, arguments_.data(), count_, launch_.c()));
    });
    tensors_.finish(op_.name);
  }

 private:
  static constexpr rt_argument left_out{sizeof(rt_argument), 0, nullptr, nullptr, nullptr, nullptr};

  union Number {
    std::int64_t integer;
    double real;
    std::int32_t narrow_integer;
    float narrow_real;
  };

  /// It holds the rank, since another thread may close the communicator during the call.
  struct Peers {
    nb::object rank;
    rt_lamport_view view;
  };

  nb::handle value_at(int at) const { return is_given(at) ? values_[at] : Py_None; }
  bool is_given(int at) const { return at < values_.count && values_[at] != nullptr; }

  /// To PyTorch an eps of None is the machine epsilon, so here it may not mean another number.
  static bool takes_none(const Parameter& parameter) {
    return parameter.optional != 0 && (parameter.kind != RT_PARAMETER_REAL || parameter.default_value == 0);
  }

  /// It may miss a default that is spelled in an unusual way, which is then converted like any other value.
  bool is_default(int at) const {
    const Parameter& parameter = op_.parameters[static_cast<std::size_t>(at)];
    const nb::handle value = value_at(at);
    if (parameter.optional == 0 || parameter.keyword == 0) return false;
    if (!is_given(at)) return true;
    if (value.is_none()) return takes_none(parameter);
    if (value.is(parameter.default_choice) || (value.is(Py_False) && parameter.kind == RT_PARAMETER_FLAG)) return true;
    return parameter.kind == RT_PARAMETER_REAL && PyFloat_CheckExact(value.ptr()) &&
           PyFloat_AsDouble(value.ptr()) == parameter.default_value;
  }

  bool is_written(const Parameter& parameter) const {
    return parameter.access != RT_READ ||
           (parameter.stands_in_for >= 0 && value_at(parameter.stands_in_for).is_none() && !values_.allocates);
  }

  void convert(int at) {
    const auto index = static_cast<std::size_t>(at);
    const Parameter& parameter = op_.parameters[index];
    const ArgumentName name{op_.name, parameter.name};
    const nb::handle value = value_at(at);
    rt_argument& argument = arguments_[index] = left_out;
    if (!is_given(at) || (value.is_none() && (takes_none(parameter) || op_.is_recipe))) return;

    const auto set = [&](rt_dtype type, Number number) {
      argument.type = type;
      argument.number = &(numbers_[index] = number);
    };
    switch (parameter.kind) {
      case RT_PARAMETER_TENSOR_MAP:  // It gets the tile that the template declares.
      case RT_PARAMETER_TENSOR:
        argument.tensor = tensors_.add(name, value, is_written(parameter), parameter.access != RT_WRITTEN);
        return;
      case RT_PARAMETER_VECTORS: return convert_vectors(name, value, is_written(parameter), argument);
      case RT_PARAMETER_INTEGER: return set(RT_I64, {.integer = cast<std::int64_t>(name, value, "an int of 64 bits")});
      case RT_PARAMETER_FLAG: return set(RT_I64, {.integer = nb::bool_(value) ? 1 : 0});
      case RT_PARAMETER_REAL: return set(RT_F64, {.real = cast<double>(name, value, "a float")});
      case RT_PARAMETER_CHOICE:
      case RT_PARAMETER_DTYPE: return set(RT_I64, {.integer = code_of(name, value, parameter.codes)});
      case RT_PARAMETER_COMMUNICATOR:
        rank_ = cast<Rank*>(name, value, "a communicator");
        argument.type = RT_COMMUNICATOR;
        argument.number = rank_ != nullptr ? rank_->communicator().handle() : nullptr;
        return;
      case RT_PARAMETER_MATRIX:
        argument.type = RT_MATRIX;
        argument.number = matrix_of(name, value).handle();
        return;
      case RT_PARAMETER_SCALAR: return set(parameter.scalar_type, scalar_of(name, value, parameter.scalar_type));
      case RT_PARAMETER_LAMPORT:
        argument.type = RT_LAMPORT_VIEW;
        argument.number = &view_of(name, value);
        return;
      default: name.refuse("is of a kind that only C and C++ can pass");
    }
  }

  /// A template takes a number only as the type that it declares, which Python's numbers do not have.
  static Number scalar_of(const ArgumentName& name, nb::handle value, rt_dtype type) {
    if (type == RT_I32) return {.narrow_integer = cast<std::int32_t>(name, value, "an int of 32 bits")};
    if (type == RT_I64) return {.integer = cast<std::int64_t>(name, value, "an int of 64 bits")};
    const auto wide = cast<double>(name, value, "a float");
    if (type == RT_F64) return {.real = wide};
    const auto narrow = static_cast<float>(wide);
    if (wide != 0 && narrow == 0) name.refuse("is too small for an f32, in which it would be 0");
    if (std::isfinite(wide) && !std::isfinite(narrow)) name.refuse("is too large for an f32");
    return {.narrow_real = narrow};
  }

  const rt_lamport_view& view_of(const ArgumentName& name, nb::handle communicator) {
    if (!nb::isinstance(communicator, nb::module_::import_("rtkernels").attr("Communicator")))
      throw nb::type_error(name.says("is a " + class_of(communicator) + "; it must be a Communicator").c_str());
    nb::object rank = call_python(nb::object(communicator.attr("_open")));
    rank_ = nb::cast<Rank*>(rank);
    peers_.push_front({std::move(rank), rank_->communicator().view()});
    return peers_.front().view;
  }

  void convert_vectors(const ArgumentName& name, nb::handle value, bool written, rt_argument& argument) {
    if (!is_sequence(value)) {
      if (!op_.is_recipe) name.refuse("is a " + class_of(value) + "; it must be a tuple of up to two vectors");
      argument.tensor = tensors_.add(name, value, written);
      return;
    }
    const Py_ssize_t count = Py_SIZE(value.ptr());
    if (count > 2) name.refuse("has " + std::to_string(count) + " vectors; it takes up to two");
    if (count > 0) argument.tensor = tensors_.add(name, value[0], written);
    if (count > 1) argument.second_tensor = tensors_.add(name, value[1], written);
  }

  template <typename Value>
  static Value cast(const ArgumentName& name, nb::handle value, const char* wanted) {
    Value result{};
    if (!nb::try_cast(value, result))
      throw nb::type_error(name.says("is " + repr_of(value) + "; it must be " + wanted).c_str());
    return result;
  }

  static int code_of(const ArgumentName& name, nb::handle value, nb::handle codes) {
    if (PyObject* const code = PyDict_GetItem(codes.ptr(), value.ptr())) return nb::cast<int>(nb::handle(code));
    name.refuse("is " + repr_of(value) + "; it must be one of " + nb::str(nb::str(", ").attr("join")(codes)).c_str());
  }

  const Op& op_;
  const Values& values_;
  int count_;
  Launch launch_;
  Tensors tensors_{launch_};
  Rank* rank_ = nullptr;
  std::forward_list<Peers> peers_;
  std::array<rt_argument, Op::most_parameters> arguments_;
  std::array<Number, Op::most_parameters> numbers_;
};

}  // namespace rtpy
