package screen

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/convert"
	"drayman/internal/model/gguf"
	"drayman/internal/model/hub"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"

	"github.com/tidwall/gjson"
)

const (
	configFile = "config.json"
	maxConfig  = 4 * size.MiB
	maxIndex   = 64 * size.MiB
	maxHeader  = 32 * size.MiB
)

// The formats that the code knows by name. Any other is a quant_method, as config.json spells it.
const (
	formatSafetensors = "safetensors"
	formatPyTorch     = "pytorch"
	formatGGUF        = "gguf"
	formatWhisper     = "whisper.cpp"
	formatPiper       = "piper"
)

var (
	// weightSets are tried in turn: many repositories hold the same weights in several of these.
	weightSets = []*regexp.Regexp{
		regexp.MustCompile(`^model\.safetensors$`), regexp.MustCompile(`^model[^/]*-of-\d+\.safetensors$`),
		regexp.MustCompile(`^[^/]*\.safetensors$`), regexp.MustCompile(`^pytorch_model[^/]*\.bin$`),
	}
	shardCount = regexp.MustCompile(`-of-(\d+)\.\w+$`)
	// Python writes these where JSON has no number.
	notNumbers = regexp.MustCompile(`([:,\[]\s*)(-?Infinity|NaN)\b`)
)

// readTensors returns nil unless the model is laid out for transformers.
func (r *reader) readTensors() *Tensors {
	var files []hub.File
	for _, set := range weightSets {
		if len(files) == 0 {
			files = slices.DeleteFunc(r.matching(set), func(f hub.File) bool { return adapterFiles.MatchString(f.Path) })
		}
	}
	if len(files) == 0 || !r.has(configFile) {
		return nil
	}
	t := &Tensors{Format: formatPyTorch, Bytes: total(files)}
	config, err := r.readJSON(configFile, maxConfig)
	if err != nil {
		t.Problem = problem(Broken, "%v", err)
		return t
	}
	files, t.Problem = r.wholeSet(files)
	if t.Problem != nil {
		return t
	}
	t.Bytes, t.Bits = total(files), 16
	if strings.Contains(config.Get("[torch_dtype,dtype]").Raw, "float32") {
		t.Bits = 32
	}
	var head tensorHeader
	if strings.HasSuffix(files[0].Path, ".safetensors") {
		head, err = r.readHeader(files[0].Path)
		if err != nil {
			t.Problem = problem(Broken, "%s %v", files[0].Path, err)
			return t
		}
		t.Format, t.Bits = formatSafetensors, head.bits()
	}
	if method := cmp.Or(r.quantization(config), head.quantization()); method != "" {
		t.Format, t.Bits = fmt.Sprintf("%.40s", OneLine(method)), 0
	}
	t.Problem = draftOf(config, head)
	r.describe(t, config)
	return t
}

func (r *reader) readJSON(name string, limit int64) (gjson.Result, error) {
	content, length, err := r.open(name)
	if err != nil {
		return gjson.Result{}, err
	}
	defer content.Close()
	if length > limit {
		return gjson.Result{}, fmt.Errorf("%s is larger than %s", name, size.Format(limit))
	}
	text, err := textfile.ReadFrom(name, content, limit)
	if err != nil {
		return gjson.Result{}, err
	}
	if !json.Valid(text) {
		text = notNumbers.ReplaceAll(text, []byte("${1}null"))
	}
	if !json.Valid(text) || !gjson.ParseBytes(text).IsObject() {
		return gjson.Result{}, fmt.Errorf("%s is not a JSON object", name)
	}
	return gjson.ParseBytes(text), nil
}

// wholeSet returns the shards that belong together. Their names usually tell; if not, the index does.
func (r *reader) wholeSet(files []hub.File) ([]hub.File, *Problem) {
	counts := map[int]bool{}
	for _, f := range files {
		n := 1
		if m := shardCount.FindStringSubmatch(f.Path); m != nil {
			n, _ = strconv.Atoi(m[1])
		}
		counts[n] = true
	}
	if len(counts) == 1 && counts[len(files)] {
		return files, nil
	}
	name := "model.safetensors.index.json"
	if strings.HasSuffix(files[0].Path, ".bin") {
		name = "pytorch_model.bin.index.json"
	}
	if !r.has(name) {
		if want := slices.Min(slices.Collect(maps.Keys(counts))); want > len(files) {
			return nil, problem(Incomplete, "it has only %d of its %d files of weights", len(files), want)
		}
		return files, nil
	}
	index, err := r.readJSON(name, maxIndex)
	if err != nil {
		return nil, problem(Broken, "%v", err)
	}
	named := map[string]bool{}
	for _, file := range index.Get("weight_map").ForEach {
		named[file.Str] = true
	}
	var set []hub.File
	for _, shard := range slices.Sorted(maps.Keys(named)) {
		file, ok := r.find(shard)
		if !ok {
			return nil, problem(Incomplete, "%s names %s, which is missing", name, shard)
		}
		set = append(set, file)
	}
	if len(set) == 0 {
		return nil, problem(Broken, "%s names no weights", name)
	}
	return set, nil
}

// tensorHeader is the start of a safetensors file.
type tensorHeader map[string]struct {
	Type    string   `json:"dtype"`
	Offsets [2]int64 `json:"data_offsets"`
}

// readHeader reads a safetensors header. Its errors are worded to follow the
// file's name.
func (r *reader) readHeader(name string) (tensorHeader, error) {
	content, length, err := r.open(name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	var claimed uint64
	if binary.Read(content, binary.LittleEndian, &claimed) != nil || claimed > uint64(min(maxHeader, length-8)) {
		return nil, errors.New("is truncated, or not a safetensors file")
	}
	var head tensorHeader
	if err := json.NewDecoder(io.LimitReader(content, int64(claimed))).Decode(&head); err != nil {
		return nil, fmt.Errorf("has a damaged header: %w", err)
	}
	for _, t := range head {
		if t.Offsets[0] < 0 || t.Offsets[0] > t.Offsets[1] {
			return nil, errors.New("has a damaged header: a tensor ends before it begins")
		} else if t.Offsets[1] > length-8-int64(claimed) {
			return nil, errors.New("is truncated: a tensor lies beyond its end")
		}
	}
	return head, nil
}

// bits returns the width of the floats in which most of the file is stored.
func (h tensorHeader) bits() int {
	var balance int64
	for _, t := range h {
		if bytes := t.Offsets[1] - t.Offsets[0]; t.Type == "F32" {
			balance += bytes
		} else {
			balance -= bytes
		}
	}
	if balance > 0 {
		return 32
	}
	return 16
}

// quantization detects the formats that config.json may not mention.
func (h tensorHeader) quantization() (format string) {
	for name, t := range h {
		stem, scaled := strings.CutSuffix(name, ".scales")
		switch {
		case scaled && h[stem+".weight"].Type == "U32":
			return "mlx"
		case strings.HasPrefix(t.Type, "F8_"):
			format = "fp8"
		}
	}
	return format
}

// quantization returns the model's quantization format, or "". Where the method
// is only a container, it returns the number type inside, since that is what a
// card must support.
func (r *reader) quantization(config gjson.Result) string {
	var q gjson.Result
	for _, key := range []string{"quantization_config", "text_config.quantization_config", "compression_config"} {
		q = config.Get(key)
		if q.IsObject() {
			break
		}
	}
	if !q.IsObject() && r.has("hf_quant_config.json") {
		beside, _ := r.readJSON("hf_quant_config.json", maxConfig) // a damaged one says nothing
		q = beside.Get("quantization")
	}
	method, algorithm := strings.ToLower(q.Get("quant_method").Str), strings.ToLower(q.Get("quant_algo").Str)
	mlx := config.Get("quantization")
	switch {
	case mlx.Get("bits").Exists() && mlx.Get("group_size").Exists():
		return "mlx"
	case slices.Contains([]string{"fp8", "nvfp4", "mxfp8"}, algorithm):
		return algorithm
	case method != "" || algorithm != "":
		return cmp.Or(floatGroups(q), method, "modelopt")
	case q.Get("load_in_4bit").Bool(), q.Get("load_in_8bit").Bool():
		return "bitsandbytes"
	case r.has("quant_model_description.json"):
		return "ascend"
	case r.has("quantize_config.json"):
		return "gptq"
	case q.Get("bits").Exists():
		return "quantised"
	}
	return ""
}

// floatGroups returns the narrowest float type among the groups of compressed-tensors, or "".
func floatGroups(q gjson.Result) (format string) {
	for _, group := range q.Get("config_groups").ForEach {
		switch w := group.Get("weights"); {
		case w.Get("type").Str != "float":
		case w.Get("num_bits").Int() == 8:
			format = "fp8"
		case w.Get("group_size").Int() == 32:
			return "mxfp4"
		default:
			return "nvfp4"
		}
	}
	return format
}

func draftOf(config gjson.Result, head tensorHeader) *Problem {
	if class := config.Get("architectures.0").Str; draftDesign.MatchString(class) && !seeingDesign.MatchString(class) {
		return problem(Draft, draftAdvice, class)
	}
	for _, key := range []string{"speculators_config", "draft_vocab_size", "dflash_config", "medusa_num_heads"} {
		if config.Get(key).Type != gjson.Null {
			return problem(Draft, draftAdvice, "config.json has "+key)
		}
	}
	// The first version of EAGLE declares the Llama architecture.
	if _, joins := head["fc.weight"]; joins && config.Get("num_hidden_layers").Int() == 1 {
		return problem(Draft, draftAdvice, "one layer behind fc.weight")
	}
	return nil
}

// describe adds what the model is, and whether drayman can convert it.
func (r *reader) describe(t *Tensors, config gjson.Result) {
	text := plan.ConfigOf(config)
	t.Outline, _ = text.Outline(t.Bytes) // the verdict says so if there is none
	t.KVHeads, t.OwnCode = text.KVHeads(), len(config.Get("auto_map").Map()) > 0
	switch class := config.Get("architectures.0").Str; {
	case strings.HasPrefix(class, "Whisper"):
		t.Kind = launch.Transcription
	case strings.HasSuffix(class, "ForSequenceClassification"):
		t.Kind, t.Outline.Pooling = launch.Rerank, gguf.PoolRank
	case t.Outline.Encoder, r.has("modules.json"):
		t.Kind = launch.Embedding
	case config.Get("vision_config").IsObject():
		t.Kind = launch.Vision
	case len(t.Outline.Layers) > 0:
		t.Kind = launch.Chat
	}
	if t.Kind == launch.Rerank || t.Kind == launch.Embedding {
		t.Outline.Kind = t.Kind
	}
	switch _, err := convert.Check([]byte(config.Raw)); {
	case t.Format != formatSafetensors:
		t.Unconvertible = "drayman converts only plain safetensors, and this is " + t.Format
	case err != nil:
		// Drop the converter's list and advice, which are too long for a table.
		cause, _, _ := strings.Cut(err.Error(), ";")
		cause, _, _ = strings.Cut(cause, ": drayman converts")
		t.Unconvertible = OneLine(cause)
	}
}
