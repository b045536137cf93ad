version: v2
modules:
  - path: proto
  - path: coordinator/internal/proto
lint:
  use:
    - STANDARD
breaking:
  use:
    - FILE
