version: "2"
run:
  build-tags: [cuda]
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    # Imports run downward only.
    depguard:
      rules:
        numbers:
          files:
            - "**/internal/{aggregate,codec,dataset,graph,kernel,model,onnx,random,training}/**"
            - "!**/graph/conformance/**"
            - "!$test"
          deny:
            - {pkg: google.golang.org/grpc, desc: "training and all below it know nothing of gRPC"}
            - {pkg: github.com/assay/assay/proto, desc: "training and all below it know nothing of gRPC"}
            - {pkg: github.com/assay/assay/ledger, desc: "training and all below it know nothing of money"}
            - {pkg: math/rand, desc: "chance comes from internal/random"}
            - {pkg: time, desc: "the numbers never depend on a clock"}
            - {pkg: net, desc: "the numbers never depend on the network"}
        ledger:
          files: ["**/ledger/**"]
          deny:
            - {pkg: github.com/assay/assay/internal/training, desc: "the ledger knows nothing of training"}
        peers:
          files: ["**/{worker,verifier,internal/peer,internal/relay}/**", "!$test"]
          deny:
            - {pkg: github.com/assay/assay/coordinator, desc: "workers and verifiers never import the coordinator"}
    forbidigo:
      forbid:
        - pattern: ^math\.(Exp|Exp2|Expm1|Log|Log2|Log10|Log1p|Pow|Tanh|Erf|Erfc|Sin|Cos|Tan)$
          msg: its last bit differs between machines; use internal/kernel
        - pattern: ^time\.Sleep$
          msg: wait on a condition, or use internal/pause
  exclusions:
    rules:
      - {path: _test\.go, linters: [forbidigo], text: its last bit}
      - {path: _test\.go, linters: [revive], text: "^(exported|package-comments)"}
      # avo is made to be imported this way.
      - {path: kernel/gen/, linters: [revive, staticcheck], text: dot.imports}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
