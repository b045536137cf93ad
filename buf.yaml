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
  ignore_only:
    # The Go package of ONNX's messages is internal, so it may move.
    FILE_SAME_GO_PACKAGE:
      - internal/engine/onnx/proto
