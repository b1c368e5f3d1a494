# From the project's root: docker build -f deploy/container/Dockerfile -t tiercron .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY scheduler scheduler
RUN python -m venv /opt/tiercron \
 && /opt/tiercron/bin/pip install --no-cache-dir -c constraints.txt ".[postgres]"

FROM python:3.11-slim
# tini reaps what jobs' commands leave behind; curl is for those commands and the health check.
# bubblewrap is the sandbox of the `shell` tool, and git is for its commands.
# state/ is open to any user id, so that the container can run as the owner of a mounted home.
# The database in it is for its owner alone.
RUN apt-get update \
 && apt-get install -y --no-install-recommends bubblewrap curl git tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --user-group --home-dir /tmp --no-create-home tiercron \
 && install -d -o 1000 -g 1000 /tiercron \
 && install -d -m 1777 /tiercron/state
COPY --from=build /opt/tiercron /opt/tiercron
ENV PATH=/opt/tiercron/bin:$PATH TIERCRON_HOME=/tiercron HOME=/tmp
USER 1000:1000
WORKDIR /tiercron
EXPOSE 8642
ENTRYPOINT ["tini", "--", "tiercron"]
CMD ["serve"]
