# One image for the client, the scheduler and the workers. Build it from the repository root:
#   docker build --file cluster/docker/Dockerfile --tag dgbt .
FROM python:3.15-slim
COPY pyproject.toml README.md /src/
COPY dgbt /src/dgbt
RUN pip install --no-cache-dir "/src[all]" cryptography \
    && useradd --create-home --uid 1000 dgbt \
    && install --directory --owner dgbt /scratch
USER 1000
WORKDIR /home/dgbt
ENV TMPDIR=/scratch
CMD ["dgbt", "--help"]
