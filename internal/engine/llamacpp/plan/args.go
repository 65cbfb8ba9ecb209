package plan

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// options are what the user's arguments say about memory and kind.
type options struct {
	keyBytes, valueBytes float64 // per cached number
	promptCache          int64
	batch                int64 // physical; 0 if not given
	logicalBatch         int64 // 0 if not given
	unshared             bool  // they rule out a cache that the slots share
	checkpoints          int64
	gpuLayers            int64 // negative if drayman chooses
	cpuExperts           int64 // layers whose experts stay on the CPU
	expertCache          int64 // bytes on the cards for those experts
	split                []float64
	noFlash, fullWindow  bool
	cpuCache, cpuVision  bool
	byHand               bool // they place tensors in ways that the estimate does not follow
	noRepack             bool
	loadMode             string // as --load-mode spells it; empty if not given
	imageTokens          int64  // the most that an image may take; 0 if not given
	stretched            bool   // the context may exceed the model's
	impliedKind          launch.Kind
	pooling              string
	projectorPath        string
	draftPath            string
	loraPaths            []string
	speculation          speculation
}

// insteadOf says what to do in place of a flag that drayman must own, or "".
func insteadOf(flag string) string {
	switch flag {
	case "-m", "--model", "-mu", "--model-url", "-hf", "-hfr", "--hf-repo", "-hff", "--hf-file", "-dr", "--docker-repo",
		"--models-dir", "--models-preset":
		return "name the model in `source`"
	case "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf", "-mmu", "--mmproj-url":
		return "download the file, and pass its path so that its memory is counted"
	case "--slot-save-path":
		return "slots are saved in the state folder; set `state_dir` or `checkpoint_limit`"
	case "--host", "--port", "--api-prefix", "--ssl-key-file", "--ssl-cert-file", "--connect", "--connect-code":
		return "workers listen on a private socket; set drayman's own address with `listen`"
	case "-c", "--ctx-size", "-kvu", "--kv-unified", "--kv-unified-per-slot":
		return "set `context`, which is per request"
	case "-np", "--parallel":
		return "set `slots`"
	case "-a", "--alias":
		return "set `aliases`"
	case "--api-key", "--api-key-file":
		return "set `keys`"
	case "-dev", "--device", "-mg", "--main-gpu":
		return "set `gpus`"
	case "--sleep-idle-seconds":
		return "set `unload_after`"
	}
	return ""
}

func parseArgs(args []string) (options, error) {
	o := options{keyBytes: 2, valueBytes: 2, gpuLayers: -1, checkpoints: defaultCheckpoints}
	for i, arg := range args {
		flag, value := arg, ""
		if strings.HasPrefix(flag, "--") {
			flag = strings.ReplaceAll(flag, "_", "-") // as llama-server does
		}
		name, _, _ := strings.Cut(flag, "=")
		if instead := insteadOf(name); instead != "" {
			return o, fmt.Errorf("`args` cannot have %s: %s", name, instead)
		}
		if i+1 < len(args) {
			value = args[i+1]
		}
		o.note(flag, value)
		o.speculation.note(flag, value)
		if err := o.parse(flag, value); err != nil {
			return o, fmt.Errorf("`args` has %s %q, but it needs %w", flag, value, err)
		}
	}
	return o, nil
}

// note records the flags whose values need no validation.
func (o *options) note(flag, value string) {
	switch flag {
	case "-fa", "--flash-attn":
		o.noFlash = slices.Contains([]string{"off", "0", "false", "disabled"}, value)
	case "-ot", "--override-tensor", "-ncffn", "--n-cpu-ffn":
		o.byHand = true
	case "-nr", "--no-repack":
		o.noRepack = true
	case "-lm", "--load-mode":
		o.loadMode = value
	case "--no-mmap", "--mlock": // of older builds
		o.loadMode = "none"
	case "-no-kvu", "--no-kv-unified", "-nocb", "--no-cont-batching":
		o.unshared = true
	case "-b", "--batch-size":
		o.logicalBatch, _ = strconv.ParseInt(value, 10, 64) // llama-server refuses anything else
	case "--swa-full":
		o.fullWindow = true
	case "-nkvo", "--no-kv-offload":
		o.cpuCache = true
	case "--no-mmproj-offload":
		o.cpuVision = true
	case "-mmdev", "--mmproj-device":
		o.cpuVision = value == "none"
	case "-cmoe", "--cpu-moe":
		o.cpuExperts = maxLayers
	case "--rope-scale", "--rope-scaling", "--rope-freq-scale", "--override-kv":
		o.stretched = true
	case "--embedding", "--embeddings":
		if o.impliedKind == launch.Unknown {
			o.impliedKind = launch.Embedding
		}
	case "--rerank", "--reranking":
		o.impliedKind = launch.Rerank
	case "--pooling":
		o.pooling = value
		if value == "rank" {
			o.impliedKind = launch.Rerank
		}
	case "-mm", "--mmproj":
		o.projectorPath = value
	case "-md", "--model-draft", "--spec-draft-model":
		o.draftPath = value
	case "--lora":
		o.loraPaths = append(o.loraPaths, strings.Split(value, ",")...)
	case "--lora-scaled":
		for scaled := range strings.SplitSeq(value, ",") {
			path, _, _ := strings.Cut(scaled, ":")
			o.loraPaths = append(o.loraPaths, path)
		}
	}
}

// parse takes the flags whose values are sizes. Its error says what the value should be.
func (o *options) parse(flag, value string) (err error) {
	switch flag {
	case "-ctk", "--cache-type-k":
		o.keyBytes, err = cacheType(value)
	case "-ctv", "--cache-type-v":
		o.valueBytes, err = cacheType(value)
	case "-cram", "--cache-ram":
		o.promptCache, err = whole(value, 0, 1<<24)
		o.promptCache *= size.MiB
		o.unshared = o.unshared || o.promptCache > 0 // llama-server would empty a slot between two slices of its prompt
	case "-ub", "--ubatch-size":
		o.batch, err = whole(value, 1, 1<<20)
	case "-ctxcp", "--ctx-checkpoints", "--swa-checkpoints":
		o.checkpoints, err = whole(value, 0, 1<<12)
	case "--image-max-tokens":
		if value != "-1" {
			o.imageTokens, err = whole(value, 0, 1<<20)
		}
	case "-ncmoe", "--n-cpu-moe":
		o.cpuExperts, err = whole(value, 0, math.MaxInt32)
	case "--moe-cache-mib":
		o.expertCache, err = whole(value, 0, 1<<24)
		o.expertCache *= size.MiB
	case "-ngl", "--gpu-layers", "--n-gpu-layers":
		// With --fit off, llama-server takes "auto" to mean all.
		o.gpuLayers = math.MaxInt32
		if value != "all" && value != "auto" && value != "-1" {
			o.gpuLayers, err = whole(value, 0, math.MaxInt32)
		}
	case "-ts", "--tensor-split":
		o.split, err = shares(value)
	}
	return err
}

func whole(value string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("a number from %d to %d, so that its memory can be counted", least, most)
	}
	return n, nil
}

func cacheType(name string) (float64, error) {
	perBlock := map[string]float64{"f32": 128, "f16": 64, "bf16": 64, "q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20, "q4_0": 18, "iq4_nl": 18}
	bytes, ok := perBlock[name]
	if !ok {
		return 0, fmt.Errorf("one of %s", strings.Join(slices.Sorted(maps.Keys(perBlock)), ", "))
	}
	return bytes / 32, nil
}

func shares(value string) ([]float64, error) {
	var list []float64
	for part := range strings.SplitSeq(strings.ReplaceAll(value, "/", ","), ",") {
		share, err := strconv.ParseFloat(part, 64)
		if err != nil || math.IsNaN(share) || share < 0 || share > 1e9 {
			return nil, fmt.Errorf("one share per card, such as %q", "3,1")
		}
		list = append(list, share)
	}
	return list, nil
}
