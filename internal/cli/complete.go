package cli

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"drayman/internal/cli/agent"
	"drayman/internal/config"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/job"
	"drayman/internal/text/phrase"
)

// completeLimit is how long a press of Tab may wait for the server.
const completeLimit = time.Second

// offer is what may stand in a place of the command line.
type offer struct {
	// words finds nothing rather than fail. A word may be followed by a tab and its description.
	words          func(context.Context) []string
	files, folders bool // for when no word fits
}

func fixed[T ~string](words ...T) offer {
	return offer{words: func(context.Context) (all []string) {
		for _, word := range words {
			all = append(all, string(word))
		}
		return all
	}}
}

// offerFor goes by the placeholder that --help shows, so that a new command or flag completes by itself.
func (e *env) offerFor(placeholder string) offer {
	switch placeholder {
	case "FILE", "PATH", "SOURCE", "TRACE":
		return offer{files: true}
	case "DIR":
		return offer{folders: true}
	case "MODEL":
		return offer{words: e.modelWords}
	case "A", "B": // results to compare
		return offer{words: e.modelWords, files: true}
	case "CLASS":
		return offer{words: func(context.Context) []string { return slices.Collect(maps.Keys(e.configToComplete().Classes)) }}
	case "JOB":
		return offer{words: e.jobWords}
	case "STATE":
		return fixed(job.Statuses...)
	case "AGENT":
		return fixed(agent.Names()...)
	case "ENGINE":
		return fixed(engineNames()...)
	}
	return offer{}
}

// choices are the flags, as "COMMAND --FLAG", whose few values only their help names.
var choices = [...]struct{ flag, words string }{
	{"install --from", "release debian conda"},
	{"install --variant", "cpu cuda rocm vulkan blas"},
	{"inspect --format", "text json anvil"},
	{"run --api", "sglang vllm llama.cpp openai"},
	{"run --arrivals", "poisson even"},
	{"run --template", "qwen glm deepseek server"},
	{"serve --log-format", "text json"},
}

func (e *env) offerForFlag(cmd *cobra.Command, flag *pflag.Flag) offer {
	for _, choice := range choices {
		if choice.flag == cmd.Name()+" --"+flag.Name {
			return fixed(strings.Fields(choice.words)...)
		}
	}
	placeholder, _ := pflag.UnquoteUsage(flag)
	return e.offerFor(placeholder)
}

// completeIfAsked teaches the commands to complete, when the command line is a shell's question.
func (e *env) completeIfAsked(root *cobra.Command, args []string) {
	if slices.Contains(args, cobra.ShellCompRequestCmd) || slices.Contains(args, cobra.ShellCompNoDescRequestCmd) {
		e.teach(root)
	}
}

func (e *env) teach(cmd *cobra.Command) {
	cmd.DisableFlagParsing = false // one that parses its own would get no help with their values
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.NoOptDefVal != "" {
			return // it takes no value
		}
		// The only error is that the flag has a function of its own, which stays.
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return complete([]offer{e.offerForFlag(cmd, flag)}, nil, typed)
		})
	})
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgs = nil // cobra would offer them for the first argument alone
		cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			var offers []offer
			for _, placeholder := range placeholdersAt(cmd.Use, len(args)) {
				offers = append(offers, e.offerFor(placeholder))
			}
			return complete(offers, args, typed)
		}
	}
	for _, sub := range cmd.Commands() {
		e.teach(sub)
	}
}

// placeholdersAt reads a usage line such as "compare A B | MODEL" or "pull [SOURCE|MODEL...]", and returns
// what an argument may be, counting from 0.
func placeholdersAt(use string, n int) (found []string) {
	_, use, _ = strings.Cut(strings.NewReplacer("[", "", "]", "").Replace(use), " ")
	for form := range strings.SplitSeq(use, " | ") {
		words := strings.Fields(form)
		if i := slices.IndexFunc(words, func(word string) bool { return word[0] == '-' }); i >= 0 {
			words = words[:i]
		}
		if len(words) == 0 {
			continue
		}
		if word, repeats := strings.CutSuffix(words[min(n, len(words)-1)], "..."); repeats || n < len(words) {
			found = append(found, strings.Split(word, "|")...)
		}
	}
	return found
}

func complete(offers []offer, given []string, typed string) (words []string, directive cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(context.Background(), completeLimit)
	defer cancel()
	directive = cobra.ShellCompDirectiveNoFileComp
	for _, o := range offers {
		if o.words != nil {
			words = append(words, o.words(ctx)...)
		}
		if o.files {
			directive = cobra.ShellCompDirectiveDefault
		} else if o.folders {
			return nil, cobra.ShellCompDirectiveFilterDirs
		}
	}
	words = slices.DeleteFunc(words, func(entry string) bool {
		word, _, _ := strings.Cut(entry, "\t")
		// The shells' scripts evaluate what they are given, and the names may be from a stranger's folder.
		return !strings.HasPrefix(word, typed) || slices.Contains(given, word) || phrase.Plain(word) != word || strings.ContainsAny(word, "$`\\\"';&|<>()")
	})
	slices.Sort(words)
	return slices.Compact(words), directive
}

// configToComplete falls back on the defaults while the file is wrong.
func (e *env) configToComplete() *config.Config {
	path, _ := config.Find(e.file)
	for _, path := range []string{path, ""} {
		if cfg, err := config.LoadWithoutSecrets(path); err == nil {
			return cfg
		}
	}
	return &config.Config{}
}

// modelWords asks the server too, which may have models from its command line.
func (e *env) modelWords(ctx context.Context) []string {
	cfg, _ := datadir.WithPulled(e.configToComplete()) // it has the models even if their stored names are damaged
	names := slices.Collect(maps.Keys(cfg.Models))
	if server, err := e.connect(); err == nil {
		status, _ := server.Status(ctx)
		for _, m := range status.Models {
			names = append(names, m.Name)
		}
	}
	return names
}

func (e *env) jobWords(ctx context.Context) (words []string) {
	if server, err := e.connect(); err == nil {
		list, _ := server.Jobs(ctx, url.Values{"limit": {"50"}})
		for _, v := range list.Jobs {
			words = append(words, v.JobID+"\t"+phrase.Plain(string(v.Status)+", "+v.Model))
		}
	}
	return words
}
