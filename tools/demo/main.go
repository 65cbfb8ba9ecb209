// Command demo is `make demo`: it gets an engine and two small models, serves them, and shows them at work.
//
// With MODEL set to a GGUF file, or given such files as arguments, it serves those instead, and needs no hub.
// DRAYMAN names another program than the checkout's.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

const (
	chatSource  = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
	embedSource = "hf:sentence-transformers/all-MiniLM-L6-v2"
)

var program = cmp.Or(os.Getenv("DRAYMAN"), "bin/drayman")

// demo is what the steps share.
type demo struct {
	dir     string // temporary
	sources []string
	// Once the server runs: its address, and its models' names. A name is empty if there is no such model.
	url, chat, embedder, reranker string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	models := os.Args[1:]
	if model := os.Getenv("MODEL"); model != "" {
		models = append(models, model)
	}
	err := run(ctx, models)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, models []string) error {
	d := &demo{}
	for _, model := range models {
		path, err := localModel(model)
		if err != nil {
			return err
		}
		d.sources = append(d.sources, path)
	}
	if len(models) == 0 {
		d.sources = []string{chatSource, embedSource}
	}
	var err error
	d.dir, err = os.MkdirTemp("", "drayman-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(d.dir)
	return each(ctx, d.isolate, d.installEngine, d.pull, func(ctx context.Context) error {
		return d.serve(ctx, d.findModels, d.showAnswer, d.showEmbedding, d.showRanking, d.showCutIn, d.showStatus)
	}, d.showNextSteps)
}

type step func(context.Context) error

func each(ctx context.Context, steps ...step) error {
	for _, s := range steps {
		if err := s(ctx); err != nil {
			return err
		}
	}
	return nil
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }

// localModel returns the absolute path of MODEL. Not every shell expands the ~ in MODEL=~/file.
func localModel(path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = filepath.Join(os.Getenv("HOME"), rest)
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("MODEL must be the path of a GGUF file: %w", err)
	}
	return filepath.Abs(path)
}

func (d *demo) showNextSteps(context.Context) error {
	heading("The server has stopped. To go on:")
	line := program + " serve"
	for _, source := range d.sources {
		line += " " + quote(source)
	}
	path, body := "/v1/chat/completions", fmt.Sprintf(`{"model": %q, "messages": [{"role": "user", "content": "Hello"}]}`, d.chat)
	switch {
	case d.chat != "":
	case d.embedder != "":
		path, body = "/v1/embeddings", fmt.Sprintf(`{"model": %q, "input": "Hello"}`, d.embedder)
	default:
		path, body = "/v1/rerank", fmt.Sprintf(`{"model": %q, "query": "fruit", "documents": ["cart", "apple"]}`, d.reranker)
	}
	fmt.Printf("\n  %s\n\nThen give any OpenAI client the base URL http://127.0.0.1:8090/v1, or try:\n\n", line)
	fmt.Printf("  curl http://127.0.0.1:8090%s \\\n    -d %s\n", path, quote(body))
	return nil
}

// quote makes one word for a shell.
func quote(word string) string {
	if regexp.MustCompile(`^[\w./:@+-]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
