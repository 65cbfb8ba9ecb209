package install

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"drayman/internal/engine/kit"
)

// runTimeout is long because a GPU backend's first start compiles kernels.
const runTimeout = 2 * time.Minute

// run runs a build's program and returns its output. It withholds the LLAMA_ variables, which could make llama-server
// load or fetch a model.
func run(ctx context.Context, path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	cmd := kit.Command(ctx, path, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LLAMA_") })
	text, err := kit.Output(cmd)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%s did not answer: %w", path, ctx.Err())
	}
	return text, err
}
