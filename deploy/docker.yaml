# The image's configuration. To use your own, mount it and name it in CASTELLAN_CONFIG.
dataDir: /var/lib/castellan/castellan-data
# A published port reaches the container's network address, and not its loopback.
server:
  listen: 0.0.0.0:15012
http:
  listen: 0.0.0.0:15014
