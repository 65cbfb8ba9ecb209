package recipe

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file says what a recipe runs on: which kind of device, and how many cards.

var (
	countFirst = regexp.MustCompile(`^(\d{1,4}) ?[x×*] ?(\D.*)$`)
	countLast  = regexp.MustCompile(`^(.*\d) ?[x×*:] ?(\d{1,2})$`)
	// cardNoise is what nvidia-smi and vendors say of a card beyond its name.
	cardNoise = regexp.MustCompile(`^(nvidia|geforce|amd|gpu|hgx|dgx|\d+gi?b|hbm\d?e?)$`)
	// nvidiaWord is a word that only the name of one of NVIDIA's cards has.
	nvidiaWord = regexp.MustCompile(`^(nvidia|geforce|quadro|tesla|[dh]gx|ampere|hopper|blackwell|rubin|[rg]tx\w*|[2-5]0[5-9]0(ti)?|` +
		`(a(2|10g?|16|30|40|[18]00|\d[05]00)|g?h(20|[128]00)|g?b(10|[123]00)|l(2|4|20|40s?)|t4|v100)(sxm\d?|pcie|nvl\d*)?)$`)
	processorWord = regexp.MustCompile(`^(cpus?|cores|xeon|epyc|ryzen|threadripper)$`)
)

// splitCount takes the number of cards out of a name such as 8xH200 or H200x8. It is zero if the name has none.
func splitCount(name string) (card string, count int) {
	lower := strings.ToLower(strings.TrimSpace(name))
	if m := countFirst.FindStringSubmatch(lower); m != nil {
		count, _ = strconv.Atoi(m[1]) // the pattern allows only digits
		return m[2], count
	}
	if m := countLast.FindStringSubmatch(lower); m != nil {
		count, _ = strconv.Atoi(m[2])
		return m[1], count
	}
	return name, 0
}

func cardWords(name string) []string {
	name, _ = splitCount(name)
	parts := slices.DeleteFunc(words(name), cardNoise.MatchString)
	for i, part := range parts {
		if strings.HasPrefix(part, "sxm") {
			parts[i] = "sxm"
		} else if part == "cores" { // only a processor is named with these
			parts[i] = "cpu"
		}
	}
	return parts
}

// RunsOn reports whether the recipe is for this card or processor, or names none and can run on it.
func (r Recipe) RunsOn(hardware string) bool {
	if r.Hardware == "" {
		return r.suitsKind(words(hardware))
	}
	if strings.EqualFold(r.Hardware, hardware) {
		return true
	}
	typed, own := cardWords(hardware), cardWords(r.Hardware)
	return partOf(typed, own) || slices.ContainsFunc(strings.Split(r.Hardware, ","), func(one string) bool {
		// A recipe for an H100 is also one for an H100 SXM.
		named := cardWords(one)
		return len(named) > 0 && slices.Equal(named, slices.DeleteFunc(slices.Clone(typed), isFormFactor))
	})
}

func isFormFactor(word string) bool { return word == "sxm" || word == "pcie" || word == "nvl" }

// suitsKind reports whether the recipe's engine and launch can run on the kind of device that the words name.
func (r Recipe) suitsKind(device []string) bool {
	switch {
	case r.Engine == TRTLLM:
		return slices.ContainsFunc(device, nvidiaWord.MatchString)
	case slices.ContainsFunc(device, processorWord.MatchString):
		return r.NeededGPUs() == 0
	}
	return !r.cpuOnly()
}

func (r Recipe) cpuOnly() bool { return r.Cards != nil && len(r.Cards) == 0 }

// NeededGPUs returns how many cards the launch takes, which is the most that any part of the recipe says.
// It is zero if none says.
func (r Recipe) NeededGPUs() int {
	_, named := splitCount(r.Hardware)
	return max(cmp.Or(r.GPUs, named), len(r.Cards), r.parallelSize())
}

// mayNeedMoreGPUs reports whether the number of cards is stated only in a config file that is not at hand.
func (r Recipe) mayNeedMoreGPUs() bool { return r.GPUs == 0 && r.LacksConfig() }

// parallelSize returns the number of cards that the arguments and the config file spread the model over, or zero if they do not say.
func (r Recipe) parallelSize() int {
	o := r.options()
	size := func(name string) int {
		typed, _ := r.flag(name)
		// Releases differ in whether a flag or the file wins.
		return min(max(engineCount(typed), o.parallel[name]), maxGPUs)
	}
	factors := []int{size(tensorParallel), size(pipelineParallel), size(contextParallel)}
	if !o.dpAttention && !r.hasFlag("--enable-dp-attention") { // with which SGLang's copies share the cards of one
		factors = append(factors, size(dataParallel))
	}
	product := min(slices.Max(factors), 1)
	for _, factor := range factors {
		product *= max(factor, 1)
	}
	return max(product, size(expertParallel))
}

// device names the hardware, without the number of cards.
func (r Recipe) device() string {
	switch {
	case r.Hardware != "":
		return r.Hardware
	case r.Engine == TRTLLM:
		return "any NVIDIA GPU"
	case r.cpuOnly():
		return "any CPU"
	case r.NeededGPUs() > 0:
		return "any GPU"
	}
	return "any"
}

// Machine names the hardware, with the number of cards.
func (r Recipe) Machine() string {
	if _, named := splitCount(r.Hardware); named > 0 || r.NeededGPUs() == 0 {
		return r.device()
	}
	return fmt.Sprintf("%dx %s", r.NeededGPUs(), r.device())
}
