package cli

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestSimulateWhatWasServed(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/simulate", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "HOME="+env.WorkDir, "GORACE=atexit_sleep_ms=0", "CUDA_VISIBLE_DEVICES=")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"json": jsonHas, "await": await, "chat": chat},
	})
}

// chat STATUS MODEL [DEADLINE] sends a request to $URL.
func chat(ts *testscript.TestScript, _ bool, args []string) {
	body := fmt.Sprintf(`{"model":%q,"max_tokens":8,"messages":[{"role":"user","content":"a secret"}]}`, args[1])
	request, err := http.NewRequest(http.MethodPost, ts.Getenv("URL")+"/v1/chat/completions", strings.NewReader(body))
	ts.Check(err)
	request.Header.Set("Content-Type", "application/json")
	if len(args) > 2 {
		request.Header.Set("X-Drayman-Deadline", args[2])
	}
	reply, err := http.DefaultClient.Do(request)
	ts.Check(err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || strconv.Itoa(reply.StatusCode) != args[0] {
		ts.Fatalf("status %d, want %s: %s, %v", reply.StatusCode, args[0], text, err)
	}
}
