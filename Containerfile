# podman build --format docker -t drayman .
# docker build -f Containerfile -t drayman .
FROM --platform=$BUILDPLATFORM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN make share cross/linux/$TARGETARCH && mv bin/drayman-linux-$TARGETARCH /drayman

# llama.cpp's releases are built on Ubuntu, and need its libraries.
FROM docker.io/library/ubuntu:24.04
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl libgomp1 libvulkan1 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/drayman drayman \
    && install -d -m 770 -o drayman -g 0 /var/lib/drayman
COPY --from=build /drayman /usr/bin/drayman
COPY --from=build /src/bin/share/doc/drayman /usr/share/doc/drayman
# It is first on PATH, so that `exec CONTAINER drayman ps` finds the server.
COPY packaging/container/entrypoint /usr/local/bin/drayman
COPY packaging/container/drayman.yaml /etc/drayman/drayman.yaml
LABEL org.opencontainers.image.title=drayman org.opencontainers.image.licenses=Apache-2.0

USER 10001
ENV HOME=/var/lib/drayman DRAYMAN_DATA_DIR=/var/lib/drayman/data
WORKDIR /var/lib/drayman
VOLUME /var/lib/drayman
EXPOSE 8090
# It asks through the control socket, so it holds whatever the port and with TLS.
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m CMD ["drayman", "ps"]
# tini reaps what workers leave behind, and signals only drayman, which then drains.
ENTRYPOINT ["tini", "--", "drayman"]
CMD ["serve"]
