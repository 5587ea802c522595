# `make go-example` builds the binaries first, so that this build needs no network.
FROM scratch
ARG VARIANT=fixed
COPY bin/${VARIANT}/manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
