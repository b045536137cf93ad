# From the root of the repository: docker build -f deploy/docker/Dockerfile -t assay .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build && mkdir -p /empty/data /empty/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty/ /
COPY --from=build /src/bin/assay /usr/bin/
USER 65532:65532
ENV HOME=/data
WORKDIR /data
VOLUME /data
EXPOSE 7400
ENTRYPOINT ["/usr/bin/assay"]
CMD ["help"]
