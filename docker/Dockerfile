# From the repository's top: docker build -f docker/Dockerfile -t halfhalt .
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY fuzz fuzz
COPY policies policies
COPY scenarios scenarios
COPY src src
RUN cargo build --release --locked

FROM alpine:3.22
RUN apk add --no-cache openssh-client ca-certificates \
 && adduser -D -u 10001 halfhalt \
 && install -d -o halfhalt -m 700 /state /workspace
COPY --from=build /source/target/release/halfhalt /usr/local/bin/
USER 10001
ENV HALFHALT_STATE_DIR=/state
WORKDIR /workspace
ENTRYPOINT ["halfhalt"]
CMD ["serve", "--workspace", "/workspace"]
