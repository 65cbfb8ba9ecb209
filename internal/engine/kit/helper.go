package kit

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// Helper is the running script of a Python engine, which holds the model. The script writes one line of JSON when it
// is ready, and then answers each line of JSON on its input with one on its output. An answer with a "refusal" field
// is returned as an *Error.
type Helper struct {
	life    context.Context
	command []string
	turn    chan struct{} // held during a call
	child   *child        // nil after one was killed or died
}

type child struct {
	cmd *exec.Cmd
	in  io.Writer
	out *json.Decoder
}

// StartHelper returns once the script is ready. It ignores PYTHONPATH and the working folder.
func StartHelper(ctx context.Context, b Build, args ...string) (*Helper, error) {
	h := &Helper{life: ctx, command: append([]string{b.Path, "-I", b.Script}, args...), turn: make(chan struct{}, 1)}
	return h, h.start(ctx)
}

func (h *Helper) start(ctx context.Context) error {
	cmd := Command(h.life, h.command[0], h.command[1:]...)
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	h.child = &child{cmd, in, json.NewDecoder(out)}
	return h.exchange(ctx, nil, new(any))
}

// Call sends one request to the script, after any earlier calls have finished. If ctx ends, the script is killed and
// started again, since that is the only way to stop ONNX Runtime at once.
func (h *Helper) Call(ctx context.Context, request, reply any) error {
	select {
	case h.turn <- struct{}{}:
		defer h.release()
	case <-ctx.Done():
		return ctx.Err()
	}
	if h.child == nil {
		if err := h.start(ctx); err != nil {
			return err
		}
	}
	return h.exchange(ctx, request, reply)
}

// release lets the next call in. If the script has ended, it is first restarted in the background.
func (h *Helper) release() {
	if h.child != nil {
		<-h.turn
		return
	}
	go func() {
		_ = h.start(h.life) // the next call tries again, and has the cause
		<-h.turn
	}()
}

func (h *Helper) exchange(ctx context.Context, request, reply any) (err error) {
	c := h.child
	spared := context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })
	if request != nil {
		err = json.NewEncoder(c.in).Encode(request)
	}
	var line json.RawMessage
	if err == nil {
		err = c.out.Decode(&line)
	}
	if !spared() || err != nil {
		_ = c.cmd.Process.Kill() // it has most likely ended
		h.child = nil
		return fmt.Errorf("the engine's Python process ended (%w); `drayman logs` has its last words", c.cmd.Wait())
	}
	var failure struct{ Refusal *Error }
	if json.Unmarshal(line, &failure) == nil && failure.Refusal != nil {
		return failure.Refusal
	}
	return json.Unmarshal(line, reply)
}
