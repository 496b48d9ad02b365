# The image of `runlog serve`. Build it in the folder of a release archive, which holds the command and this file.
ARG BASE=debian:13-slim
FROM $BASE

RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home --home-dir /var/lib/runlog runlog \
 && mkdir /etc/runlog \
 && printf '[[token]]\nname = "admin"\nsecret_env = "RUNLOG_ADMIN_TOKEN"\ncan = ["admin"]\n' >/etc/runlog/runlog.toml
COPY runlog /usr/local/bin/runlog

USER 10001
WORKDIR /var/lib/runlog
VOLUME /var/lib/runlog
ENV RUNLOG_CONFIG=/etc/runlog/runlog.toml
EXPOSE 8080
# The settings decide whether the port speaks TLS.
HEALTHCHECK --interval=30s --timeout=10s --start-period=10s \
  CMD curl --fail --silent --noproxy '*' http://127.0.0.1:8080/healthz || curl --fail --silent --noproxy '*' --insecure https://127.0.0.1:8080/healthz
ENTRYPOINT ["runlog"]
CMD ["serve", "--http", "0.0.0.0:8080", "--log-format", "json"]
