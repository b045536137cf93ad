version: v2
modules:
  - path: proto
  - path: coordinator/internal/proto
  - path: internal/engine/onnx/proto
lint:
  use:
    - STANDARD
breaking:
  use:
    - FILE
