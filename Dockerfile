FROM python:3.11-slim AS build
RUN python -m venv /opt/attachsvc
WORKDIR /source
COPY pyproject.toml requirements.txt README.md ./
COPY packages/backend packages/backend
COPY attachsvc attachsvc
RUN /opt/attachsvc/bin/pip install --no-cache-dir --constraint requirements.txt '.[postgres]'

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin attachsvc \
    && install -d -o attachsvc -g attachsvc -m 700 /var/lib/attachsvc
COPY --from=build /opt/attachsvc /opt/attachsvc
# Beyond loopback the service starts only with a certificate or ATTACHSVC_BEHIND_PROXY=true.
ENV PATH=/opt/attachsvc/bin:$PATH \
    ATTACHSVC_HOST=0.0.0.0 \
    ATTACHSVC_DATABASE=sqlite:////var/lib/attachsvc/state.db
USER 10001
# Existing containers have their database here. The host's folder of this name is the agent's.
VOLUME /var/lib/attachsvc
EXPOSE 8470
ENTRYPOINT ["attachsvc"]
CMD ["serve"]
