# From the top of the repository: docker build -f deploy/Dockerfile -t castellan:0.1.0 .

# The full image has the compilers that the native modules need.
FROM node:24-bookworm AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc buf.gen.yaml tsconfig.json LICENSE ./
COPY scripts scripts
COPY proto proto
COPY keystores keystores
COPY src src
# `npm ci` also builds.
RUN npm ci && npm prune --omit=dev --ignore-scripts

FROM node:24-bookworm-slim
WORKDIR /app
COPY --from=build /app/package.json /app/LICENSE ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/proto proto
COPY --from=build /app/dist dist
COPY deploy/docker.yaml /etc/castellan/default.yaml
RUN ln -s /app/dist/src/cli/main.js /usr/local/bin/castellan \
  && install -d -o 1000 -g 1000 -m 0700 /var/lib/castellan
ENV NODE_ENV=production CASTELLAN_CONFIG=/etc/castellan/default.yaml
# A number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /var/lib/castellan
EXPOSE 15012 15014
ENTRYPOINT ["castellan"]
CMD ["serve"]
