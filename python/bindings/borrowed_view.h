#pragma once

#include <nanobind/nanobind.h>

#include "tensorblame/tensor.h"

namespace tensorblame::python {

/// A view of any Python array, valid for as long as this lives. Create and destroy it with the GIL.
class BorrowedView {
 public:
  enum class OnGpu : std::uint8_t { copy_to_host, stay };

  explicit BorrowedView(nanobind::handle array, OnGpu on_gpu = OnGpu::copy_to_host);
  ~BorrowedView();
  BorrowedView(const BorrowedView&) = delete;
  BorrowedView& operator=(const BorrowedView&) = delete;

  const View& operator*() const { return view_; }
  const View* operator->() const { return &view_; }

  /// Set for a sparse array, whose view then has a dtype and shape and no data.
  const std::optional<Tensor>& sparse() const { return sparse_; }

  /// Throws for a sparse array.
  const View& dense() const { return sparse_ ? sparse_->view() : view_; }

 private:
  bool from_tensor(nanobind::handle array);
  bool from_buffer(nanobind::handle array);
  bool from_exchange_api(nanobind::handle array);
  bool from_array_struct(nanobind::handle array);
  void from_description(nanobind::handle array);

  View view_;
  std::optional<Tensor> sparse_;
  std::optional<Tensor> host_copy_;
  Py_buffer buffer_{};
  nanobind::object owner_;
};

/// Giving up the GIL for under a microsecond of work risks a far longer wait to get it back.
template <class Work>
auto on_view(const BorrowedView& view, Work work) {
  std::optional<nanobind::gil_scoped_release> released;
  if (view->size() > 4096 || !view->device.is_cpu()) released.emplace();
  return work(*view);
}

}  // namespace tensorblame::python
