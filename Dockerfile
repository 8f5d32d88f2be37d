FROM python:3.11-slim AS build
RUN python -m venv /opt/gatekeeper
WORKDIR /src
COPY . .
RUN /opt/gatekeeper/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/gatekeeper /opt/gatekeeper
# Our user is not in /etc/passwd, and the Kubernetes client library cannot be imported without a home.
ENV HOME=/ PATH=/opt/gatekeeper/bin:$PATH PYTHONUNBUFFERED=1
# A number, because the kubelet cannot tell whether a name is root.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["gatekeeper"]
CMD ["run"]
