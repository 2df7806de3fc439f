# The same image as `make image`, for hosts that are not Linux or have no Rust.
ARG RUST_IMAGE=rust:1.95-bookworm
FROM $RUST_IMAGE AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock Makefile ./
# Cargo cannot read the manifest without every target and member that it names.
COPY examples/fuzz.rs examples/
COPY tests/harness/Cargo.toml tests/harness/
COPY src src
COPY templates templates
RUN make static

FROM scratch
COPY --from=build /src/target/image/deflake /deflake
USER 65532:65532
ENTRYPOINT ["/deflake"]
