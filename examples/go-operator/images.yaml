# The scenarios include this file, and --audit-images takes it too. Run `make go-example` first.
vars:
  build: fixed

images:
  controller:
    files:
      /manager: bin/${build}/manager
    entrypoint: [/manager]
    user: "65532:65532"
    build:
      context: .
      args: {VARIANT: "${build}"}
  example.com/operand:
    build: ../../scenarios/stand-in/operand
