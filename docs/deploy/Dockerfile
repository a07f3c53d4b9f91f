# One image for nodes, `orbit-admin` and commands, and the base of your workers' image.
# Build it from the root of the repository: docker build -f docs/deploy/Dockerfile -t orbit:0.1.0 .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY orbit orbit
COPY sdk/orbit_sdk sdk/orbit_sdk
COPY bench/orbit_bench bench/orbit_bench
RUN python -m venv /opt/orbit && /opt/orbit/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/orbit /opt/orbit
RUN useradd --uid 10001 --no-create-home orbit
ENV PATH=/opt/orbit/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
# A worker looks for your app here.
WORKDIR /app
EXPOSE 8420
CMD ["orbit", "--help"]
