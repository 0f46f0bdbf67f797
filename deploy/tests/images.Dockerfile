# Stand-ins for the images that the chart and the Compose file name, so that the tests need no registry.
# DEBIAN comes from debootstrap. The build context holds Chroma's native module, from its Python package.
ARG DEBIAN

FROM ${DEBIAN} AS libraries
RUN mkdir /base && cd / && cp --archive --dereference --parents --target-directory=/base \
    etc/ssl/certs/ca-certificates.crt etc/nsswitch.conf lib*/ld-linux* \
    $(for name in c dl gcc_s m pthread rt stdc++; do ls lib/*-linux-*/lib$name.so.?; done)

# As bare as the default base: C libraries and CA certificates, and no shell.
FROM scratch AS base
COPY --from=libraries /base /
ENV PATH=/usr/local/bin

FROM ${DEBIAN} AS etcd

FROM ${DEBIAN} AS chroma
COPY . /usr/lib/python3/dist-packages/chromadb_rust_bindings/
ENTRYPOINT ["python3", "-c", "import sys, chromadb_rust_bindings; chromadb_rust_bindings.cli(['chroma', *sys.argv[1:]])"]
