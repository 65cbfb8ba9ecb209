# The configuration of drayman.service. It is read again whenever you save it.
# Every key: /usr/share/doc/drayman/docs/reference/configuration.md
#
# `sudo draymanctl COMMAND` runs drayman as the service does:
#   sudo draymanctl check
#   sudo draymanctl pull
#   sudo draymanctl ps

listen: 127.0.0.1:8090

models:
#  chat:
#    source: hf:HuggingFaceTB/SmolLM2-135M-Instruct
#    hot: true
#  embed:
#    source: hf:sentence-transformers/all-MiniLM-L6-v2

# To listen on 0.0.0.0:8090, set keys in drayman.env, name them here, and restart the service.
#keys:
#  admin: {env: ADMIN_KEY, scope: admin}
#  apps: {env: APPS_KEY}
