# The image of any provider. `cargo xtask release` builds it, from a context with two files: the provider's
# static binary, and Mozilla's CA roots.
FROM scratch

ARG PROVIDER
ARG VERSION
LABEL org.opencontainers.image.title=$PROVIDER \
      org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.licenses=Apache-2.0

COPY ca-certificates.crt /etc/ssl/certs/
# The path that the Go providers' Deployments name as their command.
COPY $PROVIDER /manager

USER 65532:65532
ENTRYPOINT ["/manager"]
