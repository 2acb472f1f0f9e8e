// The entry points of rt_hadamard_matrix.
#include "api/status.h"
#include "api/structs.h"
#include "ops/rows/matrix/dense_rotation.h"

using namespace rtk;

namespace {

void give_handle(const rt_hadamard_matrix** place, const SignMatrix& matrix) {
  *non_null(place, "the place for the result") = reinterpret_cast<const rt_hadamard_matrix*>(&matrix);
}

}  // namespace

rt_status rt_hadamard_matrix_create(const rt_tensor* signs, const rt_hadamard_matrix** matrix) {
  return guarded([&] {
    Tensor tensor;
    read_tensor(non_null(signs, "signs"), "signs", tensor);
    give_handle(matrix, SignMatrix::of(tensor));
  });
}

rt_status rt_hadamard_matrix_factor(const rt_tensor* dense, const rt_tensor* pre, const rt_hadamard_matrix** matrix) {
  return guarded([&] {
    Tensor whole, signs;
    read_tensor(non_null(dense, "dense"), "dense", whole);
    read_tensor(non_null(pre, "pre"), "pre", signs);
    non_null(matrix, "the place for the result");
    give_handle(matrix, factor_rotation(whole, signs));
  });
}

rt_status rt_hadamard_matrix_for_width(int64_t width, const rt_hadamard_matrix** matrix) {
  return guarded([&] {
    check_width("for_width", width, nullptr);
    give_handle(matrix, SignMatrix::paley(default_order(width)));
  });
}

rt_status rt_hadamard_matrix_parse(const char* name, const rt_hadamard_matrix** matrix) {
  return guarded([&] { give_handle(matrix, SignMatrix::parse(lowercase(trim(non_null(name, "name"))))); });
}

rt_status rt_hadamard_matrix_transpose(const rt_hadamard_matrix* matrix, const rt_hadamard_matrix** transposed) {
  return guarded([&] { give_handle(transposed, from_handle(matrix).transposed()); });
}

rt_status rt_hadamard_matrix_describe(const rt_hadamard_matrix* matrix, rt_hadamard_matrix_description* description) {
  return guarded([&] {
    const SignMatrix& found = from_handle(matrix);
    write_struct(non_null(description, "description"), {0, found.order, found.signs.data(), found.name.c_str()},
                 "description");
  });
}
