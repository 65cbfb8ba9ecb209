package modelhub

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/tools/campaign"
)

func isVLLM(framework string) bool { return strings.HasPrefix(strings.ToLower(framework), "vllm") }

// vllm follows the one known example, in which the service mounts the weights at /model and calls the model llm.
func vllm(port string) []string {
	return strings.Fields("vllm serve /model --port " + port + " --served-model-name llm --max-model-len ${CONTEXT} --dtype ${DTYPE} " +
		"--tensor-parallel-size ${GPUS} --gpu-memory-utilization 0.9 --enforce-eager --trust-remote-code")
}

// configParams returns a task's YAML. Values are written as JSON, which is YAML too and leaves no text unquoted.
func (t *Target) configParams(r campaign.Request) (string, error) {
	context := cmp.Or(r.Screening.Context, t.Context)
	sut, ref := t.ModelHub.Command, t.ModelHub.RefCommand
	if sut == nil {
		sut = vllm("20644")
	}
	if ref == nil {
		ref = sut
		if isVLLM(t.Framework) {
			ref = vllm("80")
		}
	}
	if r.File == "" && strings.Contains(strings.Join(slices.Concat(sut, ref), " "), "${FILE}") {
		return "", errors.New("the command has ${FILE}, and screening chose no GGUF file")
	}
	params := map[string]any{
		"framework": t.Framework, "api": "completion", "lang": "en", "max_model_len": context, "max_tokens": min(1024, context/2),
		"temperature": 0.7, "repetition_penalty": 1.1, "top_p": 0.9,
	}
	if !isVLLM(t.Framework) {
		params["nv_framework"] = t.Framework
	}
	for key, text := range t.ModelHub.Params {
		var scalar any
		params[key] = text
		if json.Unmarshal([]byte(text), &scalar) == nil {
			params[key] = json.RawMessage(text)
		}
	}
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(params)) {
		fmt.Fprintf(&out, "%s: %s\n", plainKey(key), quote(params[key]))
	}
	fill := strings.NewReplacer("${CONTEXT}", strconv.Itoa(context), "${DTYPE}", cmp.Or(t.DType, "auto"), "${FILE}", r.File, "${GPUS}", strconv.Itoa(t.GPUs))
	for n, command := range [][]string{sut, ref} {
		fmt.Fprintf(&out, "%s:\n  gpu_num: %d\n  values:\n    command:\n", []string{"sut_config", "ref_config"}[n], t.GPUs)
		for _, word := range command {
			fmt.Fprintf(&out, "      - %s\n", quote(fill.Replace(word)))
		}
	}
	return out.String(), nil
}

func plainKey(key string) string {
	if strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_") == "" {
		return key
	}
	return quote(key)
}

func quote(value any) string {
	text, _ := json.Marshal(value) // plain data always encodes
	return string(text)
}
