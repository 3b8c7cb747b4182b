# From the repository's root: docker build --file deploy/Dockerfile --tag tidegate:0.1.0 .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/server --root /usr/local \
    && install --directory --mode 700 /state/tidegate

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/tidegate /usr/local/bin/
COPY --from=build --chown=65532:65532 /state/ /var/lib/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/tidegate/
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV STATE_DIRECTORY=/var/lib/tidegate
VOLUME /var/lib/tidegate
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/tidegate"]
CMD ["serve", "-c", "/etc/tidegate/policy.yaml"]
