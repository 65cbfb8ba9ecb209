version: 1
listen: 0.0.0.0:8090
state_dir: ./state
data_dir: ~/data
memory: {ram: 8GiB, gpu0: 24 GiB}
trusted_networks: [192.168.1.7/24, "::1"]
allowed_hosts: [Box.LAN:8090, "*.example.org"]
allowed_origins: [HTTPS://chat.example.org:443/]
heartbeat: off
x-common: &common
  slots: 2
  unload_after: 5m
models:
  chat:
    source: hf:ORG/REPO:Q4_K_M # a comment
    hot: yes
    aliases: [gpt-4o-mini, "claude-*"]
  summary:
    slots: 3
    <<: *common
    source: ./big.gguf
    class: batch
    context: 8192
    gpus: []
    args: [--flash-attn, on, -t, 2, 010, 1.10, null, ""]
    leases: [npu]
  mine:
    <<: [*common]
    cmd: |
      bin/server --port ${PORT} \
        # a comment
        --name 'café au lait'
    stop: docker stop mine
    env: {X: 4, Y: true, EMPTY: ""}
    memory: 600MiB
    stall_timeout: never
    leases: {link: 2}
  remote:
    url: http://127.0.0.1:8000/v1/
    engine: llama.cpp
    api_key_env: TEST_KEY
leases: {npu: exclusive, link: 2}
classes:
  batch: {max_wait: never}
  urgent: {priority: 99}
keys:
  agents: {env: TEST_KEY, class: batch, scope: admin, max_running: 2}
jobs: {max_queued: 10, attempts: 2, expire_after: 1h, keep: 2d, min_free: 1KiB}
responses: {store: false, keep: 1d, max_size: 1MiB}
edge: {loadable_is_ready: true, file_roots: inbox}
tasks:
  brief: {like: doc.summarize, model: chat, class: urgent, system: s, prompt: p, async_only: false, context_tokens: 100, max_output_tokens: 9}
