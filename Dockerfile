FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && mkdir /state

# The C library and root certificates, and no shell. An `exec` check needs an image that has its program.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/zoocar /usr/local/bin/zoocar
COPY --from=build --chown=65532:65532 /state /var/lib/zoocar
ENV STATE_DIRECTORY=/var/lib/zoocar
USER 65532:65532
ENTRYPOINT ["zoocar"]
CMD ["run", "--config", "/etc/zoocar/agent.yaml"]
