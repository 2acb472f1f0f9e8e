// CUDA graphs, as a server would capture them: in the mode in which any unsafe call on any thread breaks the capture.
#pragma once

#include <functional>

#include "backends/cuda/driver.h"

namespace test {

inline const rtk::CudaDriver& cuda() {
  static const rtk::CudaDriver driver;
  return driver;
}

class Graph {
 public:
  Graph(void* stream, const std::function<void()>& enqueue) : stream_(stream) {
    constexpr int capture_global = 0;
    cuda().begin_capture(stream, capture_global);
    enqueue();
    cuda().end_capture(stream, &graph_);
    cuda().instantiate_graph(&instance_, graph_, 0);
    cuda().upload_graph(instance_, stream);  // Or its first replay might wait for a peer's, which polls.
    cuda().wait_for_stream(stream);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    cuda().destroy_graph_instance.unchecked(instance_);
    cuda().destroy_graph.unchecked(graph_);
  }

  void replay() const { cuda().launch_graph(instance_, stream_); }

 private:
  void* stream_;
  rtk::Handle graph_ = nullptr;
  rtk::Handle instance_ = nullptr;
};

}  // namespace test
