# The built-in profiles. docs/reference/inspect.md explains the keys.
version: 1
engines:
  any: # applies to every engine
    ignore: [--host, --port, --uds, --log-file]
    environment: [LD_PRELOAD, CUDA_VISIBLE_DEVICES, CUDA_DEVICE_ORDER, HIP_VISIBLE_DEVICES, OMP_NUM_THREADS]
    markers:
      - ["<think>", "</think>"]
      - ["[THINK]", "[/THINK]"]
      - ["<seed:think>", "</seed:think>"]
      - ["<|START_THINKING|>", "<|END_THINKING|>"]

  llama.cpp:
    match: [llama-server, "llama-server-*"]
    libraries: ["libggml*"]
    aliases:
      -m: --model
      -c: --ctx-size
      -np: --parallel
      -t: --threads
      -b: --batch-size
      -ub: --ubatch-size
      -ngl: --n-gpu-layers
      --gpu-layers: --n-gpu-layers
      -fa: --flash-attn
      -ctk: --cache-type-k
      -ctv: --cache-type-v
      -a: --alias
      -mm: --mmproj
      -md: --spec-draft-model
      --model-draft: --spec-draft-model
      -hft: --hf-token
    flags:
      weights: [--model, $LLAMA_ARG_MODEL]
      projector: [--mmproj, $LLAMA_ARG_MMPROJ]
      draft: [--spec-draft-model, $LLAMA_ARG_SPEC_DRAFT_MODEL]
      adapter: [--lora, --lora-scaled, --control-vector, --control-vector-scaled]
      template: [--chat-template, --chat-template-file, $LLAMA_ARG_CHAT_TEMPLATE, $LLAMA_ARG_CHAT_TEMPLATE_FILE]
      config: [--grammar-file, --json-schema-file, -jf, --models-preset]
      reasoning_parser: [--reasoning-format, $LLAMA_ARG_THINK]
      reasoning_budget: [--reasoning-budget, $LLAMA_ARG_THINK_BUDGET]
      speculative_method: [--spec-type, $LLAMA_ARG_SPEC_TYPE]
      speculative_tokens: [--spec-draft-n-max, --draft-max, --draft-n, --draft]
      host: [--host, $LLAMA_ARG_HOST]
      port: [--port, $LLAMA_ARG_PORT]
      sleep: [--sleep-idle-seconds]
    ignore: [--alias, --slot-save-path]
    environment: ["LLAMA_*", "GGML_*"]
    port: [8080, 9931] # newer builds take the second
    health: /health
    running: llamacpp:requests_processing
    waiting: llamacpp:requests_deferred

  vllm:
    match: [vllm, "vllm.entrypoints.*"]
    packages: [vllm]
    files:
      patch: ["/opt/anvil-sampling/*"]
    aliases:
      serve: --model
      -tp: --tensor-parallel-size
      -q: --quantization
    flags:
      weights: [--model]
      revision: [--revision]
      tokenizer: [--tokenizer]
      draft: [--speculative-config.model, -sc.model, --spec-model, --speculative-model]
      adapter: [--lora-modules]
      template: [--chat-template]
      config: [--config, --reasoning-parser-plugin, --tool-parser-plugin]
      reasoning_parser: [--reasoning-parser]
      reasoning_start: [--reasoning-config.reasoning_start_str]
      reasoning_end: [--reasoning-config.reasoning_end_str]
      speculative_method: [--speculative-config.method, -sc.method, --spec-method]
      speculative_tokens: [--speculative-config.num_speculative_tokens, -sc.num_speculative_tokens, --spec-tokens, --num-speculative-tokens]
      host: [--host, --uds]
      port: [--port]
    environment: ["VLLM_*"]
    port: 8000
    health: /health
    running: vllm:num_requests_running
    waiting: vllm:num_requests_waiting

  sglang: # its /health generates a token, so it is not asked
    match: [sglang, sglang.launch_server]
    packages: [sglang]
    aliases:
      --model: --model-path
      --tp: --tp-size
      --tensor-parallel-size: --tp-size
      --speculative-draft-model: --speculative-draft-model-path
    flags:
      weights: [--model-path]
      revision: [--revision]
      tokenizer: [--tokenizer-path]
      draft: [--speculative-draft-model-path]
      adapter: [--lora-paths]
      template: [--chat-template]
      config: [--config]
      reasoning_parser: [--reasoning-parser]
      speculative_method: [--speculative-algorithm]
      speculative_tokens: [--speculative-num-draft-tokens]
      host: [--host]
      port: [--port]
    ignore: [--nccl-port]
    environment: ["SGLANG_*"]
    port: 30000
    running: sglang:num_running_reqs
    waiting: sglang:num_queue_reqs
