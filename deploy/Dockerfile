# The build context is an unpacked release archive for Linux; `make image` does it all.
# The base needs glibc, libstdc++ and CA certificates. It needs no shell.
ARG BASE=gcr.io/distroless/cc-debian13

FROM ${BASE} AS empty
WORKDIR /empty

FROM ${BASE}
COPY icesync /usr/local/bin/
COPY libonnxruntime.so /usr/local/lib/
COPY LICENSE /usr/share/doc/icesync/
COPY licenses /usr/share/doc/icesync/licenses/
# A new Docker volume takes the owner of the folder that it covers.
COPY --from=empty --chown=65532:65532 /empty /var/cache/icesync

ENV ORT_DYLIB_PATH=/usr/local/lib/libonnxruntime.so \
    ORT_DISABLE_TELEMETRY=1 \
    HF_HOME=/var/cache/icesync \
    ICESYNC_LISTEN=0.0.0.0:9464

# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/icesync"]
CMD ["controller"]
