version: "2"

run:
  # Several checkouts may be linted at once.
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - godox
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        interop:
          files: ["**/interop/**"]
          list-mode: lax
          deny:
            - pkg: github.com/xdpfab/xdpfab/internal
              desc: an adapter may use only what any other module can
    gocyclo:
      min-complexity: 20
    staticcheck:
      # The defaults, less QF1008: naming the embedded part says which one acts.
      checks: [all, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022, -QF1008]
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    presets:
      - std-error-handling # Close, Flush and printing
    rules:
      # Methods that implement a documented interface need no comment of their own.
      - path: (^|/)(internal|cmd)/
        linters: [revive]
        text: "exported method"

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
