# A whole edge-scheduler-v2 appliance, for Chinese and English, in about 12 GiB. See docs/reference/edge.md.
#
#   drayman engine install llama.cpp rapidocr whisper.cpp piper
#   drayman pull -f examples/edge.yaml
#   drayman serve -f examples/edge.yaml

listen: 127.0.0.1:8090

edge:
  # The contract's client never calls a model that is not READY, so it would never wake a cold one.
  loadable_is_ready: true
  # The client names recordings by their path. Only these folders can be read.
  file_roots: [~/recordings]

leases:
  accelerator: exclusive # one large model at a time; remove it where they fit together

models:
  llm-chat:
    source: hf:unsloth/Qwen3-1.7B-GGUF:Q4_K_M
    context: 8192
    hot: true
    leases: [accelerator]
  llm-summary:
    source: hf:unsloth/Qwen3.5-9B-GGUF:Q4_K_M
    context: 8192
    leases: [accelerator]
  vlm:
    source: hf:unsloth/Qwen3.5-4B-GGUF:Q4_K_M
    context: 4096
    leases: [accelerator]

  embedding-int8:
    source: hf:BAAI/bge-small-zh-v1.5 # 512 dimensions, which is what the client assumes
    pinned: true
    replicas: 2
  reranker-int8:
    source: hf:gpustack/bge-reranker-v2-m3-GGUF:Q8_0
    context: 1024

  ocr-rec:
    engine: rapidocr
    aliases: [ocr-det]
    unload_after: 10m
  asr-whisper:
    engine: whisper.cpp
    source: hf:openai/whisper-small:Q8_0
  tts-default:
    engine: piper
    source: hf:rhasspy/piper-voices:en_US-ljspeech-medium
    unload_after: 10m
  tts-zh-CN: # speaks for tts-default when the language is zh-CN
    engine: piper
    source: hf:rhasspy/piper-voices:zh_CN-huayan-medium
    unload_after: 10m
