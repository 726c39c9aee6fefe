# One image for Ray's head, its workers and the MLflow server. torch's wheels bring CUDA.
FROM python:3.11-slim-trixie

# KubeRay probes with wget, and the cluster launcher works through ssh and rsync.
# Debian withdraws superseded versions, so pins would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# The dependencies go first, around an empty project, so that an edit does not fetch them again.
# There is no virtual environment, because Ray starts in login shells, which reset PATH.
WORKDIR /usr/src/disco-nets
COPY pyproject.toml constraints.txt ./
RUN mkdir -p disco pipelines/disco_pipelines \
    && touch README.md LICENSE \
    && pip install --no-cache-dir --constraint constraints.txt '.[cluster]'
COPY LICENSE dvc.yaml params.yaml ./
COPY .dvc/config .dvc/
COPY disco disco
COPY pipelines pipelines
RUN pip install --no-cache-dir --no-deps --force-reinstall .

# 1000 is also the cluster launcher's SSH user, who owns the token that is mounted into ~/.ray.
RUN useradd --create-home --uid 1000 disco \
    && install --directory --owner disco --group disco \
        /home/disco/.cache /home/disco/.ray /home/disco/project /home/disco/project/.dvc
USER 1000:1000

# The folder in which `disco job` runs when nothing is uploaded.
WORKDIR /home/disco/project
COPY --chown=1000:1000 dvc.yaml params.yaml .dvcignore ./
COPY --chown=1000:1000 .dvc/config .dvc/

ARG DISCO_REVISION
# Some Kubernetes services mount the GPU driver under /usr/local/nvidia.
ENV DISCO_REVISION=$DISCO_REVISION \
    HOME=/home/disco \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
CMD ["bash"]
