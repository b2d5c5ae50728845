# From the repository's root: docker build -f docker/Dockerfile -t boltzflow .
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY boltzflow /src/boltzflow
COPY flows /src/flows
COPY learners /src/learners
COPY producers /src/producers
RUN python -m pip wheel --no-deps --wheel-dir /wheels /src \
    && python -m venv --without-pip /opt/boltzflow \
    && python -m pip --python /opt/boltzflow/bin/python install \
        --constraint /src/constraints.txt /wheels/*.whl

FROM python:3.11-slim
# LightGBM needs OpenMP. A new volume takes its owner from the folder that it covers.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data --no-create-home boltzflow \
    && install -d -o boltzflow /data /models
COPY --from=build /opt/boltzflow /opt/boltzflow
COPY flows/demo/january.parquet /usr/share/boltzflow/flights-train.parquet
COPY flows/demo/jfk-february-to-december.parquet /usr/share/boltzflow/flights-stream.parquet
ENV PATH=/opt/boltzflow/bin:$PATH
# By number, so that Kubernetes can tell that it is not root.
USER 10001
# Also the home folder, so that compiled code is cached beside the state.
WORKDIR /data
ENTRYPOINT ["boltzflow"]
CMD ["--help"]
