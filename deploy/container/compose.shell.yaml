# Add this to either other file to let the `shell` tool start its sandbox.
# See docs/how-to/deploy.md.
services:
  tiercron:
    security_opt:
      - seccomp=unconfined # Docker's filter forbids new namespaces.
      - apparmor=unconfined # Its profile forbids mounts.
      - systempaths=unconfined # The kernel refuses a new /proc while parts of this one are covered.
