# The image's configuration. Name models after `serve`, or mount a folder with your own drayman.yaml at /etc/drayman.
listen: 0.0.0.0:8090
# Other containers call it by whatever name it was given. Every request needs the key.
allowed_hosts: ["*"]
keys:
  admin: {env: DRAYMAN_API_KEY, scope: admin}
