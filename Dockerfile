# docker build -t weir .
# docker run -e WEIR_PASSWORD=secret -p 127.0.0.1:5480-5481:5480-5481 -v weir:/var/lib/weir weir

FROM rust:1.95-bookworm AS build
WORKDIR /weir
COPY . .
RUN cargo build --locked --profile dist --features kafka-tls --bin weir

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 5480 --home-dir /var/lib/weir weir \
    && install -d -o weir -g weir /var/lib/weir
COPY --from=build /weir/target/dist/weir /usr/local/bin/weir

USER 5480
# Weir refuses these addresses unless WEIR_PASSWORD is set.
ENV WEIR_DATA=/var/lib/weir WEIR_LISTEN=0.0.0.0:5480 WEIR_HTTP=0.0.0.0:5481
VOLUME /var/lib/weir
EXPOSE 5480 5481
HEALTHCHECK --start-period=1m CMD ["curl", "-fsS", "http://127.0.0.1:5481/ready"]
ENTRYPOINT ["weir"]
CMD ["serve"]
