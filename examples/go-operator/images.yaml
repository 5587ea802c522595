# For --audit-images, in place of --audit-binary. Run `make go-example` first.
controller:
  files: {/manager: bin/fixed/manager}
  entrypoint: [/manager]
  user: "65532:65532"
