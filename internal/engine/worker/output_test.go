package worker

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestLines(t *testing.T) {
	mask := masker([]string{"HF_TOKEN=secret-1", "MY_APIKEY=secret-1-longer", "DB=postgres://u:pw@db/x", "MAX_TOKENS=100000", "USE_AUTH=true"}, "")
	long := strings.Repeat("x", maxLine-4)
	for input, want := range map[string][]string{
		"a\nb\r\n\nc":                           {"a", "b", "c"},
		"1%\r50%\r100%\r\ndone\n":               {"100%", "done"},
		"\x1b[31mred\x1b[0m\x07\tbad \xff\n":    {"red\tbad \ufffd"},
		"secret-1-longer secret-1 100000 true":  {"*** *** 100000 true"},
		"at postgres://u:pw@db/x":               {"at ***"},
		long + "secret-1":                       {long + "***"},
		long + "xxxé" + long + long + "\nafter": {long + "xxx…", "after"},
	} {
		for _, size := range []int{1, len(input)} {
			var got []string
			w := &lineWriter{mask: mask, emit: func(s string) { got = append(got, s) }}
			for piece := range slices.Chunk([]byte(input), size) {
				_, _ = w.Write(piece)
			}
			if w.Close(); !slices.Equal(got, want) {
				t.Errorf("%.40q in pieces of %d: got %.60q, want %.60q", input, size, got, want)
			}
		}
	}
}

func TestLogIsBoundedAndNeverWaits(t *testing.T) {
	l := NewLog()
	l.add("first")
	l.Note("pid %d", 7)
	ctx, cancel := context.WithCancel(t.Context())
	lines := l.Follow(ctx, 1)
	for i := range 3 * logLines {
		l.add(strconv.Itoa(i))
	}
	cancel()
	var got []string
	for line := range lines {
		got = append(got, line.Text)
	}
	if len(got) != 1+followLag || got[0] != "drayman: pid 7" || got[1] != "0" {
		t.Errorf("the follower got %d lines, from %q", len(got), got[:2])
	}
	if tail := l.Tail(2); len(l.Tail(-1)) != logLines || len(l.Tail(0)) != 0 || len(tail) != 2 || tail[1].Text != fmt.Sprint(3*logLines-1) {
		t.Errorf("%d lines, ending in %v", len(l.Tail(-1)), tail)
	}
	for range logLines {
		l.add(strings.Repeat("x", maxLine))
	}
	if n := len(l.Tail(-1)); n != logBytes/maxLine {
		t.Errorf("%d long lines are kept", n)
	}
}

func TestDiagnose(t *testing.T) {
	for _, c := range []struct {
		output, cause string
		oom           bool
	}{
		{"0.00.01 I loading\n0.00.02 E bad magic\n0.00.03 E exiting due to model loading error", "bad magic", false},
		{"0.00.02 E cudaMalloc failed: out of memory\n0.00.03 E exiting", "cudaMalloc failed: out of memory", true},
		{"0.00.02 E ggml_aligned_malloc: insufficient memory\n0.00.03 E exiting", "ggml_aligned_malloc: insufficient memory", true},
		{"warning: failed to mlock 9-byte buffer: Cannot allocate memory\n0.00.03 E no such tensor", "no such tensor", false},
		{"Traceback (most recent call last):\n    except MemoryError:\nKeyError: 'a'\nValueError: no voice\nShutting down", "ValueError: no voice", false},
		{"(Engine pid=7) torch.OutOfMemoryError: CUDA out of memory.\nRuntimeError: Engine failed", "torch.OutOfMemoryError: CUDA out of memory.", true},
		{"Traceback (most recent call last):\nMemoryError", "MemoryError", true},
		{"terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc", "terminate called after throwing an instance of 'std::bad_alloc'", true},
		{"fatal error: runtime: out of memory\nmain.main()", "fatal error: runtime: out of memory", true},
		{"panic: no config\ngoroutine 1 [running]:\nmain.main()", "panic: no config", false},
		{"docker: no such image\nSee 'docker run --help'.", "docker: no such image", false},
		{"OOM", "OOM", true},
		{"(EngineCore pid=7) ValueError: no such dtype\n(APIServer pid=6) RuntimeError: Engine core initialization failed. See root cause above.", "ValueError: no such dtype", false},
		{"(EngineCore pid=7) ValueError: Free memory on device cuda:0 (2/24 GiB) on startup is less than desired", "ValueError: Free memory on device cuda:0 (2/24 GiB) on startup is less than desired", true},
		{"loading BLOOM\nno ROOM", "no ROOM", false},
	} {
		var lines []said
		for text := range strings.SplitSeq(c.output, "\n") {
			lines = append(lines, said{Line{Text: text}, true})
		}
		if cause, oom := diagnose(lines); cause != c.cause || oom != c.oom {
			t.Errorf("%q: got %q, %v", c.output, cause, oom)
		}
	}
}

func TestOldErrorsDoNotExplainACrash(t *testing.T) {
	p := newProcess(shellLaunch(t, ""), NewLog())
	o := newOutput(p, nil)
	o.add(`INFO: "GET /health HTTP/1.1" 503`, false)
	o.add("0.00.01 E failed to allocate a slot", true)
	later := o.last[0].Time.Add(2 * recentLineAge)
	if got := o.recentLines(later); len(got) != 1 {
		t.Errorf("a load is explained by %v", got)
	}
	p.setReady()
	if got := o.recentLines(later); len(got) != 0 {
		t.Errorf("a later crash is explained by %v", got)
	}
}

func TestRoutineLineIsNotGivenAsTheCause(t *testing.T) {
	const line = "0.00.026.434 I srv          main: loading model"
	if cause, _ := diagnose([]said{{Line{Text: line}, true}}); cause != "it printed no error; its last line was: "+line {
		t.Errorf("got %q", cause)
	}
}
