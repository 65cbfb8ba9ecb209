# From a node, or from any machine whose drayman.yaml has the fleet's `store:` line:
#   drayman fleet list                                  # on a node: each one's kind of hardware
#   drayman campaign plan examples/campaign-fleet.yaml
#   drayman campaign run examples/campaign-fleet.yaml --wait
#   drayman campaign report on-every-kind
name: on-every-kind

sources:
  - hf:HuggingFaceTB/SmolLM2-135M-Instruct
  - hf:sentence-transformers/all-MiniLM-L6-v2

# `targets: fleet` alone takes every kind, with the defaults.
targets:
  fleet:
    # only: [l4, a100]
    context: 2048
    disk: 5GiB        # on each node
    time_limit: 15m
