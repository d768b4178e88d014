#pragma once

#include <nanobind/nanobind.h>

#include "tensorblame/view.h"

namespace tensorblame::python {

/// A view of any Python array, valid for as long as this lives. Create and destroy it with the GIL.
class BorrowedView {
 public:
  explicit BorrowedView(nanobind::handle array);
  ~BorrowedView();
  BorrowedView(const BorrowedView&) = delete;
  BorrowedView& operator=(const BorrowedView&) = delete;

  const View& operator*() const { return view_; }
  const View* operator->() const { return &view_; }

 private:
  bool from_buffer(nanobind::handle array);
  bool from_exchange_api(nanobind::handle array);
  void from_description(nanobind::handle array);

  View view_;
  Py_buffer buffer_{};
  nanobind::object owner_;
};

}  // namespace tensorblame::python
