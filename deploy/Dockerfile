# From the repository's root: docker build -f deploy/Dockerfile -t qitos:local .
FROM python:3.11-slim AS build
WORKDIR /opt/source
COPY . .
RUN python -m venv /opt/qitos
RUN /opt/qitos/bin/pip install --no-cache-dir -c constraints.txt '.[documents,web,mcp,otel]'

FROM python:3.11-slim
# Without git, a coder's `git status` and `git diff` do not work.
RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -r /var/lib/apt/lists/*
COPY --from=build /opt/qitos /opt/qitos
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/qitos qitos
RUN install -d -o qitos -g qitos -m 700 /var/cache/qitos /var/lib/qitos-store
ENV PATH=/opt/qitos/bin:$PATH QITOS_HOME=/var/lib/qitos XDG_CACHE_HOME=/var/cache
# Put the modules that you name with --app here.
WORKDIR /app
USER 10001:10001
EXPOSE 8766 9464
ENTRYPOINT ["qitos"]
CMD ["--help"]
