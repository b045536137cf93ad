version: v2
plugins:
  - local: .tools/protoc-gen-go
    out: .
    opt: module=github.com/assay/assay
  - local: .tools/protoc-gen-go-grpc
    out: .
    opt: module=github.com/assay/assay
