FROM node:24-bookworm AS build
WORKDIR /src
COPY . .
RUN npm ci && npm prune --omit=dev --ignore-scripts

FROM node:24-bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends wireguard-go && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/package.json /opt/patchbay/
COPY --from=build /src/dist /opt/patchbay/dist
COPY --from=build /src/node_modules /opt/patchbay/node_modules
RUN ln -s /opt/patchbay/dist/patchbay.js /usr/local/bin/patchbay
ENTRYPOINT ["patchbay"]
