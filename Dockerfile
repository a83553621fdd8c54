# occlum-verify, occlum-serve, occlum-load and occlum-fs, run as a user with no privileges.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates cargo-web g++ libsodium-dev libtomlplusplus-dev make pkg-config \
        libfuse3-dev libsqlite3-dev \
        python3-dev python3-venv
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/occlum \
    && /opt/occlum/bin/pip install --no-cache-dir '.[serve]' \
    && make -C enclave-loader \
    && install -s enclave-loader/build/occlum-load enclave-loader/build/occlum-load-toml \
        enclave-loader/build/occlum-fs /opt/occlum/bin/

FROM ${BASE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates libfuse3-3 libsodium23 libtomlplusplus3 python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /nonexistent occlum \
    && install -d -o occlum -g occlum -m 0700 /data /data/private
COPY --from=build /opt/occlum /opt/occlum
ENV PATH=/opt/occlum/bin:/usr/local/bin:/usr/bin:/bin \
    OCCLUM_SERVE_DATA_DIR=/data \
    OCCLUM_SERVE_HOST=0.0.0.0
USER 10001:10001
VOLUME /data
EXPOSE 8000
CMD ["occlum-serve"]
