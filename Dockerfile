FROM rust:1.95.0-slim-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
# Cargo refuses a manifest that names a benchmark or an example that it cannot find.
COPY benches benches
COPY fuzz fuzz
COPY src src
RUN cargo build --profile dist --locked

# The same Debian release as above, for the same glibc.
FROM debian:12.12-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/dist/burstscale /usr/local/bin/
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# A published port does not reach a container's loopback. This overrides a config's `listen`.
ENV BURSTSCALE_LISTEN=0.0.0.0:9642
EXPOSE 9642
ENTRYPOINT ["burstscale"]
CMD ["--help"]
