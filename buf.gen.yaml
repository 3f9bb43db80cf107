version: v2
clean: true
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    opt:
      [
        outputServices=grpc-js,
        esModuleInterop=true,
        importSuffix=.js,
        outputJsonMethods=false,
        env=node,
        forceLong=string,
      ]
