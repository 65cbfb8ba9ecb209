# drayman campaign plan examples/campaign.yaml
# drayman campaign run examples/campaign.yaml
name: small-models

sources:
  - hf:HuggingFaceTB/SmolLM2-135M-Instruct
  - hf:sentence-transformers/all-MiniLM-L6-v2
  - hf:cross-encoder/ms-marco-MiniLM-L6-v2
  # - ./my-model.gguf
  # - list: models.txt
  # - {search: hf, task: text-generation, library: gguf, sort: modified, limit: 20}
  # - {search: modelscope, author: Qwen, sort: downloads, limit: 20}

policy:
  max_size: 2GiB
  # min_age: 1d
  # max_age: 30d
  # max_submissions_per_day: 50

targets:
  here:
    kind: local
    context: 2048
    disk: 5GiB
    time_limit: 15m

  # metax:
  #   kind: modelhub
  #   url: https://modelhub.example
  #   token_env: MODELHUB_TOKEN
  #   strategy: 00000000-0000-0000-0000-000000000000
  #   card: MetaX_c-500
  #   framework: vllm_tokenizer_patch
  #   gpus: 1
  #   context: 4096
  #   refusals:   # take the words from `drayman campaign status --model ORG/REPO`
  #     - {means: capacity, message: no free slot}
