# What screening knows of frameworks and cards. A user's file has the same form, and its entries are laid over these.
#
# A format is `yes`, `no` or `unknown`. It is looked up under the card, and then under the framework; `other` stands for
# the formats that neither names. gguf/Q4_0 is looked for before gguf.
version: 1

frameworks:
  vllm:
    engine: vllm
    memory_share: 0.9
    overhead: 1GiB # on each card, beside what the estimate counts
    own_code: yes
    formats:
      safetensors: yes
      pytorch: yes
      mlx: no
      exl2: no
      exl3: no
      onnx: no
      tensorrt: no
      tflite: no
      coreml: no
      mnn: no
      rkllm: no
      nemo: no
      tensorflow: no
      flax: no
      diffusers: no
      whisper.cpp: no
      piper: no
      other: unknown
  vllm_tokenizer_patch: {like: vllm}
  vllm-mlu: {like: vllm}
  llamacpp:
    engine: llama.cpp
    memory_share: 1
    formats: {gguf: yes, other: no}
  llama.cpp: {like: llamacpp}

# The formats under `vllm` are those that each vendor's plugin listed in 2026. A platform may run an older one.
cards:
  MetaX_c-500:
    memory: 64GiB
    formats:
      # FP8 is off unless VLLM_METAX_SUPPORTS_FP8=1.
      vllm: {awq: yes, gptq: yes, compressed-tensors: yes, moe_wna16: yes, gguf: yes, fp8: no, other: no}
  Ascend_910-b3:
    memory: 64GiB
    formats:
      # FP8 needs a later chip.
      vllm: {ascend: yes, compressed-tensors: yes, fp8: no, other: no}
      llamacpp: {gguf/F16: yes, gguf/Q8_0: yes, gguf/Q4_0: yes, gguf: unknown}
  Ascend_910-b4: {like: Ascend_910-b3, memory: 32GiB}
  Ascend_910-b4-1: {like: Ascend_910-b3}
  Kunlunxin_p-800:
    memory: 96GiB
    formats:
      vllm: {awq: yes, gptq: yes, compressed-tensors: yes, other: no}
  Cambricon_mlu-370-x4: {memory: 24GiB}
  hygon_k100-ai: {memory: 64GiB}
