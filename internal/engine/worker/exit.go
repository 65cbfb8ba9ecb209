package worker

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"drayman/internal/core/reason"
)

// maxCause is the longest cause, in bytes: it ends up in error replies.
const maxCause = 400

// Exit is how a worker ended.
type Exit struct {
	Code    int    // -1 if a signal ended it
	Signal  string // "SIGKILL"; empty if it exited by itself
	Cause   string // the most telling line of its output
	OOM     bool   // it ran out of memory
	AtLimit bool   // the kernel killed it at its own memory limit; OOM is then false, as making room would not help
	Stopped bool   // Stop or Kill ended it; then there is no cause
}

// String completes a sentence that begins "the worker".
func (e Exit) String() string {
	how := fmt.Sprintf("exited with status %d", e.Code)
	if e.Signal != "" {
		how = "was killed by " + e.Signal
	}
	switch {
	case e.Stopped:
		return "was stopped"
	case e.Cause != "":
		return how + ": " + e.Cause
	}
	return how
}

// Reason is the code for an exit that was not asked for.
func (e Exit) Reason() reason.Code {
	switch {
	case e.AtLimit:
		return reason.MemoryLimit
	case e.OOM:
		return reason.OutOfMemory
	}
	return reason.WorkerExited
}

// killed reports SIGKILL, also as a shell or a container runtime passes it on.
func (e Exit) killed() bool { return e.Signal == "SIGKILL" || e.Code == 128+int(syscall.SIGKILL) }

func exitOf(state *os.ProcessState) Exit {
	e := Exit{Code: state.ExitCode()}
	if state != nil {
		if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			e.Signal = unix.SignalName(status.Signal())
		}
	}
	return e
}

// said is a line of a worker's output, and the stream that it came from.
type said struct {
	Line
	stderr bool
}

type patterns struct{ oom, harmless, llamaInfo, llamaError, exception, echo, fatal, loadFlag *regexp.Regexp }

var compiled = sync.OnceValue(func() patterns {
	return patterns{
		oom: regexp.MustCompile(`(?i:out of (device |host )?memory|OutOf(Device|Host)?Memory|out_of_(device_|host_)?memory|` +
			`bad_alloc|MemoryError|(failed|unable) to allocate|(cannot|can't) allocate memory|insufficient memory|not enough memory|` +
			`cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED|memory allocation of \d+ bytes failed|` +
			`No available memory for the cache|Free memory on device .* is less than|oom[- _]?kill)|\bOOM\b`),
		// Warnings that mention memory, after which the worker carries on.
		harmless:   regexp.MustCompile(`^[\d.]+ [WID] |\bWARN(ING)?\b|^\s*[Ww]arning\b|mlock|pinned memory|static TLS block`),
		llamaInfo:  regexp.MustCompile(`^\d+(\.\d+){3} [ID] `),
		llamaError: regexp.MustCompile(`^(?:[\d.]+ )?E +(\S.*)`),
		exception:  regexp.MustCompile(`(?:^|[\])] )((?:\w+\.)*\w*(?:Error|Exception)(?:: .*)?)$`),
		// vLLM's server ends with one of these, after its engine has given the cause.
		echo:     regexp.MustCompile(`See (root cause above|stack trace \(above\))|WorkerProc initialization failed`),
		fatal:    regexp.MustCompile(`^(panic: |fatal error: |error: |error while handling argument|docker: |\s*what\(\): )|GGML_ASSERT|CUDA error`),
		loadFlag: regexp.MustCompile(`^error: invalid argument: (--(no-)?(mmap|mlock|direct-io)|-n?dio)$`),
	}
})

// diagnose picks the line that best explains an exit. The last one rarely does: llama-server ends with
// "exiting due to model loading error", and Go with a stack.
func diagnose(lines []said) (cause string, oom bool) {
	re := compiled()
	var memory, llama, exception, fatal, lastErr, last string
	for _, l := range lines {
		text := l.Text
		if m := re.llamaError.FindStringSubmatch(text); m != nil {
			text = m[1]
			llama = cmp.Or(llama, text)
		}
		if m := re.exception.FindStringSubmatch(text); m != nil {
			text = m[1]
			if !re.echo.MatchString(text) || exception == "" {
				exception = text
			}
		}
		if re.oom.MatchString(text) && !re.harmless.MatchString(l.Text) && !strings.HasPrefix(text, "    ") {
			memory = cmp.Or(memory, text)
		}
		if re.fatal.MatchString(text) {
			fatal = cmp.Or(fatal, text)
		}
		last = text
		if l.stderr {
			lastErr = text
		}
	}
	cause = strings.TrimSpace(cmp.Or(memory, llama, exception, fatal, lastErr, last))
	if re.llamaInfo.MatchString(cause) {
		// llama-server prints from a thread of its own, and now and then exits before its error is out.
		cause = "it printed no error; its last line was: " + cause
	}
	if re.loadFlag.MatchString(cause) {
		cause += "; newer builds of llama.cpp take --load-mode instead, such as `--load-mode none` or `--load-mode mmap+mlock`"
	}
	return cut(cause, maxCause), memory != ""
}
