package tune

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/text/suggest"
)

// Knob is one llama-server setting that the search can vary.
type Knob struct {
	Name  string
	Usage string

	flags       [][]string // the flags to set, each followed by its other spellings
	unset       string     // llama-server's own value, if that is fixed
	words       []string   // the allowed values; nil for a number
	least, most int
}

// The names of the knobs.
const (
	gpuLayers    = "gpu-layers"
	slots        = "slots"
	threads      = "threads"
	ubatch       = "ubatch"
	flash        = "flash-attn"
	cache        = "cache"
	batch        = "batch"
	threadsBatch = "threads-batch"
	speculation  = "speculation"
	draftMatch   = "draft-match"
	draftTokens  = "draft-tokens"
)

// The kinds of speculation. Those that share a table among callers are left out.
const noDrafts, ngrams, heads = "none", "ngram-simple", "draft-mtp"

// Knobs are in the order in which they are tried: those that tend to matter most come first.
var Knobs = []Knob{
	{Name: slots, Usage: "requests that run at once", flags: [][]string{{"--parallel"}}, least: 1, most: 256},
	{Name: speculation, Usage: "source of drafted tokens: none, ngram-simple or draft-mtp", flags: [][]string{{"--spec-type"}},
		unset: noDrafts, words: []string{noDrafts, ngrams, heads}},
	{Name: draftMatch, Usage: "tokens that must repeat before ngram-simple drafts", flags: [][]string{{"--spec-ngram-simple-size-n"}}, unset: "12", least: 1, most: 1024},
	{Name: draftTokens, Usage: "tokens in a draft of ngram-simple", flags: [][]string{{"--spec-ngram-simple-size-m"}}, unset: "48", least: 1, most: 1024},
	{Name: threads, Usage: "CPU threads", flags: [][]string{{"--threads", "-t"}}, least: 1, most: 1024},
	{Name: flash, Usage: "flash attention: on, off or auto", flags: [][]string{{"--flash-attn", "-fa"}}, unset: "auto", words: []string{"on", "off", "auto"}},
	{Name: ubatch, Usage: "prompt tokens computed at once", flags: [][]string{{"--ubatch-size", "-ub"}}, unset: "512", least: 1, most: 1 << 16},
	{Name: cache, Usage: "type of the key and value cache, such as f16 or q8_0", flags: [][]string{{"--cache-type-k", "-ctk"}, {"--cache-type-v", "-ctv"}},
		unset: "f16", words: strings.Fields("f32 f16 bf16 q8_0 q5_1 q5_0 q4_1 q4_0 iq4_nl")},
	{Name: batch, Usage: "prompt tokens read between two steps of generation", flags: [][]string{{"--batch-size", "-b"}}, unset: "2048", least: 1, most: 1 << 16},
	{Name: gpuLayers, Usage: "layers on the GPU", flags: [][]string{{"--n-gpu-layers", "-ngl", "--gpu-layers"}}, most: 1024},
	{Name: threadsBatch, Usage: "CPU threads for prompts", flags: [][]string{{"--threads-batch", "-tb"}}, least: 1, most: 1024},
}

// Keep is the value that leaves a knob as it is in the default launch.
const Keep = "default"

// Parse checks values as they were typed, and returns them in llama-server's spelling.
func (k Knob) Parse(typed []string) (values []string, err error) {
	for _, value := range typed {
		value = strings.ToLower(strings.TrimSpace(value))
		n, err := strconv.Atoi(value)
		switch {
		case value == Keep, slices.Contains(k.words, value):
		case k.words != nil:
			return nil, fmt.Errorf("--%s has %q%s: it takes %s or %s", k.Name, value, suggest.Hint(value, k.words), strings.Join(k.words, ", "), Keep)
		case err != nil || n < k.least || n > k.most:
			return nil, fmt.Errorf("--%s has %q: it takes numbers from %d to %d, or %s, with commas between", k.Name, value, k.least, k.most, Keep)
		default:
			value = strconv.Itoa(n)
		}
		values = append(values, value)
	}
	return values, nil
}

// in returns the knob's value in a command, where the last flag wins. It
// returns "" if the value is unknown, or the knob's flags disagree.
func (k Knob) in(command []string) string {
	var values []string
	for _, spellings := range k.flags {
		value := k.unset
		for i := 1; i < len(command); i++ {
			if slices.Contains(spellings, strings.ReplaceAll(command[i-1], "_", "-")) {
				value = command[i]
			}
		}
		values = append(values, value)
	}
	if len(slices.Compact(values)) > 1 {
		return ""
	}
	return values[0]
}

// Setting is how a launch differs from the default: a value for each knob that was turned.
type Setting map[string]string

// String names the launch.
func (s Setting) String() string {
	var parts []string
	for _, k := range Knobs {
		if value, ok := s[k.Name]; ok {
			parts = append(parts, k.Name+"="+value)
		}
	}
	return cmp.Or(strings.Join(parts, " "), Keep)
}

// Slots returns the number of slots, or zero if it is the default's.
func (s Setting) Slots() int { return whole(s[slots]) }

// Args are llama-server's arguments for all but the slots.
func (s Setting) Args() (args []string) {
	for _, k := range Knobs {
		if value, ok := s[k.Name]; ok && k.Name != slots {
			for _, spellings := range k.flags {
				args = append(args, spellings[0], value)
			}
		}
	}
	return args
}

// yaml formats the setting, and the context if one was asked for, as keys of a
// model's configuration.
func (s Setting) yaml(context int) string {
	var keys []string
	if context > 0 {
		keys = append(keys, fmt.Sprint("context: ", context))
	}
	if s.Slots() > 0 {
		keys = append(keys, "slots: "+s[slots])
	}
	if args := s.Args(); args != nil {
		keys = append(keys, "args: "+strings.Join(args, " "))
	}
	if keys == nil {
		return ""
	}
	return "{" + strings.Join(keys, ", ") + "}"
}

// lossy reports whether the cache type is less precise than llama-server's
// default, f16.
func (s Setting) lossy() bool { return s[cache] != "" && s[cache] != "f16" && s[cache] != "f32" }

// Space is the set of launches that may be tried.
type Space struct {
	Default Setting             // what is known of the default's values
	Values  map[string][]string // the others, by knob
	order   []Knob              // in which they are tried
}

// NewSpace chooses the values to try, to suit the default's command, the
// workload and the cores that drayman may use. For a knob in given, only the
// given values are tried.
func NewSpace(command []string, w Workload, cores int, given map[string][]string) Space {
	s := Space{Setting{}, map[string][]string{}, Knobs}
	for _, k := range Knobs {
		s.Default[k.Name] = k.in(command)
	}
	usual := s.usual(w, cores)
	if slices.Contains(command, "--kv-unified") {
		s.Default[slots] = "" // the same number of slots with separate caches is a different launch
		if s.Default[gpuLayers] == "0" {
			// Such a default runs requests together already, so on a CPU its threads matter more than its slots.
			i := slices.IndexFunc(Knobs, func(k Knob) bool { return k.Name == threads })
			s.order = slices.Concat(Knobs[i:i+1], Knobs[:i], Knobs[i+1:])
		}
	}
	for _, k := range Knobs {
		values, ok := given[k.Name]
		if !ok {
			values = usual[k.Name]
		}
		for _, value := range values {
			if value != Keep && value != s.Default[k.Name] && !slices.Contains(s.Values[k.Name], value) {
				s.Values[k.Name] = append(s.Values[k.Name], value)
			}
		}
	}
	return s
}

func (s Space) usual(w Workload, cores int) map[string][]string {
	numbers := func(keep func(int) bool, all ...int) (values []string) {
		for _, n := range all {
			if keep(n) {
				values = append(values, strconv.Itoa(n))
			}
		}
		return values
	}
	positive := func(n int) bool { return n > 0 }
	// Skip batch sizes that make no difference, because both they and the default
	// hold all prompts at once.
	differs := func(knob string) func(int) bool {
		now := whole(s.Default[knob])
		return func(n int) bool { return min(n, now) < w.ISL*w.Concurrency }
	}
	layers := whole(s.Default[gpuLayers])
	usual := map[string][]string{
		slots:   numbers(func(n int) bool { return n > 0 && n <= 256 }, min(w.Concurrency, 256), w.Concurrency/2, w.Concurrency/4, 1),
		threads: numbers(positive, cores/2, cores, cores*3/4, cores/4),
		flash:   {"off"},
		ubatch:  numbers(differs(ubatch), 2048, 128, 1024, 256, 32),
		cache:   {"f16"}, // a quantised cache changes replies, so it has to be asked for
		batch:   numbers(differs(batch), 512, 128),
		// drayman has put on the GPU all that fits. Less can be faster where the GPU is weak.
		gpuLayers:    numbers(func(int) bool { return layers > 0 }, 0, layers*3/4),
		threadsBatch: numbers(func(int) bool { return cores > 2 }, cores),
	}
	if s.Default[flash] == "off" {
		usual[flash] = []string{"on"}
	}
	if s.Default[speculation] == ngrams { // a batch that cannot hold every slot's draft turns drafts off
		least := whole(s.Default[slots]) * (1 + whole(s.Default[draftTokens]))
		usual[batch] = slices.DeleteFunc(usual[batch], func(n string) bool { return whole(n) < least })
	}
	if w.Prompts > 0 { // speculation cannot help with random text
		usual[speculation], usual[draftMatch], usual[draftTokens] = []string{noDrafts}, []string{"4", "12"}, []string{"31"}
	}
	if cores <= 1 {
		usual[threads] = nil
	}
	return usual
}

// addHeads makes the model's own prediction heads the first kind of speculation
// to try.
func (s Space) addHeads() {
	if s.Default[speculation] != heads {
		s.Values[speculation] = slices.Insert(s.Values[speculation], 0, heads)
	}
}

// turn returns the launches that differ from the given one only in this knob,
// including the one that resets it to the default.
func (s Space) turn(from Setting, knob string) (near []Setting) {
	for _, value := range append(slices.Clone(s.Values[knob]), "") {
		next := Setting{}
		maps.Copy(next, from)
		next[knob] = value
		if value == "" {
			delete(next, knob)
		}
		if knob == ubatch {
			s.fitBatch(next)
		}
		if value != from[knob] && s.Has(next) {
			near = append(near, next)
		}
	}
	return near
}

// fitBatch raises the batch size to the ubatch size, because llama-server would
// otherwise lower ubatch to the batch size.
func (s Space) fitBatch(setting Setting) {
	if !slices.Contains(s.Values[batch], setting[batch]) {
		delete(setting, batch)
	}
	if whole(setting[ubatch]) > whole(cmp.Or(setting[batch], s.Default[batch])) && setting[batch] == "" {
		setting[batch] = setting[ubatch]
	}
}

// whole parses an integer, and returns zero for anything else.
func whole(value string) int {
	n, _ := strconv.Atoi(value)
	return n
}

// Has reports whether a launch is in the space, and is one that llama-server runs as asked.
func (s Space) Has(setting Setting) bool {
	for knob, value := range setting {
		if !slices.Contains(s.Values[knob], value) && (knob != batch || value != setting[ubatch]) {
			return false
		}
	}
	value := func(knob string) string { return cmp.Or(setting[knob], s.Default[knob]) }
	quantised := strings.Contains(value(cache), "q")
	if value(speculation) != ngrams && (setting[draftMatch] != "" || setting[draftTokens] != "") {
		return false
	}
	return (!quantised || value(flash) != "off") && whole(setting[ubatch]) <= whole(value(batch)) &&
		(setting[threadsBatch] == "" || setting[threadsBatch] != value(threads))
}
