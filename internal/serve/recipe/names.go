package recipe

import (
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"drayman/internal/text/suggest"
)

const (
	kilo      = 1024
	maxTokens = 1 << 27
	maxSlots  = 4096
	maxGPUs   = 4096
	maxUsers  = 1 << 20
)

var (
	countForm = regexp.MustCompile(`^(?:(\d+|\d{1,3}(?:[,_]\d{3})+)|(\d+(?:\.\d+)?) ?([km])i?)$`)
	hubPrefix = regexp.MustCompile(`^(?i:hf:|(https?://)?(www\.)?(huggingface\.co|hf\.co)/)/*`)
)

// ParseCount reads a number above zero, such as 8192, 8,192 or 8k, where k is 1024.
func ParseCount(text string) (int, error) {
	if m := countForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); m != nil {
		n, _ := strconv.ParseFloat(strings.NewReplacer(",", "", "_", "").Replace(m[1]+m[2]), 64) // the pattern allows only numbers
		n = math.Ceil(n * map[string]float64{"": 1, "k": kilo, "m": kilo * kilo}[m[3]])
		if n >= 1 && n <= maxTokens {
			return int(n), nil
		}
	}
	return 0, fmt.Errorf("it takes a whole number from 1 to %d, such as 512 or 8k", maxTokens)
}

// Count writes a number as ParseCount reads it, and as short as it can.
func Count(n int) string {
	if n >= kilo && n%kilo == 0 {
		return fmt.Sprintf("%dk", n/kilo)
	}
	return strconv.Itoa(n)
}

// ParseEngine takes an engine by any of its usual names.
func ParseEngine(text string) (string, error) {
	switch squash(text) {
	case "llamacpp", "llamaserver":
		return LlamaCpp, nil
	case "vllm":
		return VLLM, nil
	case "sglang":
		return SGLang, nil
	case "trtllm", "trtllmserve", "tensorrtllm":
		return TRTLLM, nil
	}
	return "", unknown("engine", text, []string{LlamaCpp, VLLM, SGLang, TRTLLM})
}

// ParseOrigin takes an origin in any letter case.
func ParseOrigin(text string) (Origin, error) {
	origins := []string{string(Builtin), string(Imported), string(Tuned), string(Validated)}
	if !slices.Contains(origins, squash(text)) {
		return "", unknown("origin", text, origins)
	}
	return Origin(squash(text)), nil
}

func unknown(what, text string, choices []string) error {
	if hint := suggest.Hint(text, choices); hint != "" {
		return fmt.Errorf("unknown %s %.40q%s", what, text, hint)
	}
	return fmt.Errorf("unknown %s %.40q (choose from: %s)", what, text, strings.Join(choices, ", "))
}

// words splits a name at its punctuation. A version such as 3.1 stays whole.
func words(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) && c != '.' })
}

func squash(name string) string { return strings.ReplaceAll(strings.Join(words(name), ""), ".", "") }

// partOf reports whether what was typed is made of whole words of the name, so that b200 is not a GB200,
// nor gpt-oss-20b a gpt-oss-120b.
func partOf(typed, name []string) bool {
	if len(typed) == 0 {
		return false
	}
	joined := strings.Join(typed, "")
	for from := range name {
		for to := from + 1; to <= len(name); to++ {
			if strings.Join(name[from:to], "") == joined {
				return true
			}
		}
	}
	return !slices.ContainsFunc(typed, func(word string) bool { return !slices.Contains(name, word) })
}

// ofModel returns the recipes of the models that a name fits best: in full, without the organisation, or in part.
func ofModel(all []Recipe, typed string) []Recipe {
	parts := words(hubPrefix.ReplaceAllString(strings.TrimSpace(typed), ""))
	joined := strings.Join(parts, "")
	for _, fits := range []func(string) bool{
		func(name string) bool { return strings.Join(words(name), "") == joined },
		func(name string) bool { return strings.Join(words(path.Base(name)), "") == joined },
		func(name string) bool { return partOf(parts, words(name)) },
	} {
		if found := keep(all, func(r Recipe) bool { return fits(hubPrefix.ReplaceAllString(r.Model, "")) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

// defaultID builds an id from the fields that tell the recipe from others.
func (r Recipe) defaultID() string {
	parts := []string{slug(r.Model)}
	if r.Engine != TRTLLM {
		parts = append(parts, squash(r.Engine))
	}
	if r.Hardware != "" {
		parts = append(parts, slug(fmt.Sprintf("%dx%s", max(r.GPUs, 1), r.Hardware)))
	}
	if r.ISL > 0 || r.OSL > 0 {
		parts = append(parts, Count(r.ISL)+"-"+Count(r.OSL))
	}
	if r.Concurrency > 0 {
		parts = append(parts, fmt.Sprint("c", r.Concurrency))
	}
	if r.Profile != "" {
		parts = append(parts, r.Profile)
	}
	return strings.Join(parts, "-")
}

func keep(all []Recipe, wanted func(Recipe) bool) []Recipe {
	return slices.DeleteFunc(slices.Clone(all), func(r Recipe) bool { return !wanted(r) })
}

// distinct returns one name of each recipe, sorted and without repeats.
func distinct(all []Recipe, name func(Recipe) string) []string {
	var names []string
	for _, r := range all {
		names = append(names, name(r))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
