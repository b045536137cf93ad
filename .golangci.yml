version: "2"
run:
  build-tags: [cuda]
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - forbidigo
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    forbidigo:
      forbid:
        - pattern: ^math\.(Exp|Exp2|Expm1|Log|Log2|Log10|Log1p|Pow|Tanh|Erf|Erfc|Sin|Cos|Tan)$
          msg: its last bit differs between machines; use internal/engine/kernel
        - pattern: ^time\.Sleep$
          msg: wait on a condition, or use internal/sys/wait
    lll: {line-length: 120, tab-width: 4}
  exclusions:
    rules:
      - {path: _test\.go, linters: [forbidigo], text: its last bit}
      - {path: _test\.go, linters: [revive], text: "^(exported|package-comments)"}
      # avo is made to be imported this way.
      - {path: kernel/gen/, linters: [revive, staticcheck], text: dot.imports}
      # The linter sees the comparison 0 == 0, which cgo writes into calls that take a pointer.
      - {path: cuda/internal/driverapi/, linters: [gocritic], text: dupSubExpr}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
