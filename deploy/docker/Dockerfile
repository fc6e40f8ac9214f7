# From the checkout's root: docker build --file deploy/docker/Dockerfile --tag htl-agent .
# Add --build-arg EXTRAS='[trainer]' for an image that can also run the watcher.
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=""
COPY . /source
RUN python -m venv /opt/htl-agent \
    && /opt/htl-agent/bin/pip install --no-cache-dir \
        --constraint /source/constraints.txt "/source${EXTRAS}"

FROM python:3.11-slim-bookworm
RUN useradd --uid 19847 --user-group --no-create-home --shell /usr/sbin/nologin htl \
    && install --directory --mode 700 --owner htl --group htl /var/lib/htl-agent
COPY --from=build /opt/htl-agent /opt/htl-agent
ENV PATH=/opt/htl-agent/bin:$PATH STATE_DIRECTORY=/var/lib/htl-agent
USER 19847:19847
VOLUME /var/lib/htl-agent
# It sees the sockets of its own network namespace, and listens on that namespace's loopback.
ENTRYPOINT ["htl-agent"]
