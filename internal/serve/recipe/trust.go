package recipe

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/config"
)

// tuningFlags are the canonical names of the flags of llama-server that change only how fast a model runs and how
// much memory it takes. None of them names a file, an address or a program.
var tuningFlags = strings.Fields(`threads threads-batch batch-size ubatch-size cache-type-k cache-type-v cache-ram flash-attn
	gpu-layers n-cpu-moe cpu-moe tensor-split split-mode main-gpu kv-offload kv-unified swa-full cont-batching mmap warmup
	spec-ngram-simple-size-n spec-ngram-simple-size-m`)

// privateDrafts are the kinds of speculation that read no file, and share nothing among callers.
var privateDrafts = []string{"--spec-type none", "--spec-type ngram-simple", "--spec-type draft-mtp"}

// plainFlag matches a flag whose values are all numbers or single words.
var plainFlag = regexp.MustCompile(`^--?[a-z][a-z_-]*(\x00(-?\d[\d.,]*|[a-z]\w*))*$`)

// UntrustedFlag returns the first of llama-server's flags, with its values, that neither only tunes the launch nor
// is among the trusted arguments with the same values. It returns "" if there is none.
func UntrustedFlag(args, trusted []string) string {
	for _, flag := range flags(args) {
		tunes := plainFlag.MatchString(strings.Join(flag, "\x00")) && slices.Contains(tuningFlags, dialects[LlamaCpp].canonical(flag[0]))
		listed := slices.ContainsFunc(flags(trusted), func(t []string) bool { return slices.Equal(t, flag) })
		if !tunes && !listed && !slices.Contains(privateDrafts, strings.Join(flag, " ")) {
			return fmt.Sprintf("%.200q", strings.Join(flag, " "))
		}
	}
	return ""
}

// digest hashes everything in a recipe that could make an engine read a file or run code.
func (r Recipe) digest() string {
	text, _ := json.Marshal(Recipe{Engine: r.Engine, Model: r.Model, Args: r.Args, Env: r.Env, Config: r.Config, ConfigPath: r.ConfigPath}) // strings always encode
	return fmt.Sprintf("r-%.16x", sha256.Sum256(text))
}

// CheckTrust refuses a recipe from a fleet's database that asks more of a node than the node's own file allows.
// It goes by the recipe's content alone, since a writer of the database can give it any id and origin.
func (r Recipe) CheckTrust(trust config.Trust) error {
	var asks string
	switch flag := UntrustedFlag(r.Args, trust.Args); {
	case r.Engine != LlamaCpp:
		asks = "chooses what " + r.Engine + " loads"
	case len(r.Env) > 0:
		asks = "sets environment variables"
	case r.Config != "" || r.ConfigPath != "":
		asks = "has a config file"
	case flag != "":
		asks = "has the flag " + flag
	default:
		return nil
	}
	digest := r.digest()
	if slices.Contains(trust.Recipes, digest) || slices.ContainsFunc(BuiltIn(), func(b Recipe) bool { return b.digest() == digest }) {
		return nil
	}
	return fmt.Errorf("it comes from the fleet's database and %s; read it with `drayman recipe show %s`, and to launch it add %s to `fleet.trust.recipes` in this node's file",
		asks, Quote(r.ID), digest)
}
