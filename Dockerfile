FROM python:3.14-slim AS build
COPY . /source
RUN python -m venv /opt/rankband \
    && /opt/rankband/bin/pip install --no-cache-dir --only-binary=:all: \
        -c /source/constraints.txt /source

FROM python:3.14-slim
COPY --from=build /opt/rankband /opt/rankband
# For `rankband serve`, whose nodes are its own child processes.
RUN apt-get update && apt-get install -y --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --system --uid 10001 rankband && install -d -o rankband -m 700 /archive /data
# By number, so that Kubernetes can tell that it is not root.
USER 10001
ENV PATH=/opt/rankband/bin:$PATH XDG_DATA_HOME=/data XDG_STATE_HOME=/tmp/state
EXPOSE 7420 7421
ENTRYPOINT ["rankband"]
CMD ["router"]
