package worker

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/sys/host"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/text/size"
)

func byRequests() *launch.Sleep {
	return &launch.Sleep{
		Steps: []launch.Step{launch.Post(scripted.SleepKeepPath, "")}, Wake: []launch.Step{launch.Post(scripted.WakePath, "")}, KeepsRequests: true,
	}
}

func startSleeper(t *testing.T, script scripted.Script, sleep *launch.Sleep) *Process {
	t.Helper()
	l := scriptedLaunch(script)
	l.Sleep = sleep
	return startReady(t, supervisor(t), l)
}

func mustDo(t *testing.T, change func(context.Context) error) {
	t.Helper()
	if err := change(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// beginReply returns a streamed reply that has begun.
func beginReply(t *testing.T, p *Process) io.Reader {
	t.Helper()
	c := client.For(p.Endpoint())
	req, _ := c.NewRequest(t.Context(), http.MethodPost, "/v1/completions", strings.NewReader(`{"stream":true,"user":"`+scripted.Held+`"}`))
	resp, err := c.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func TestASleeperGivesBackMemoryAndKeepsItsRequests(t *testing.T) {
	weights := filepath.Join(t.TempDir(), "weights")
	if err := os.WriteFile(weights, make([]byte, 64*size.MiB), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		script scripted.Script
		sleep  *launch.Sleep
		frees  bool
	}{
		"by requests":            {scripted.Script{AllocMB: 64}, byRequests(), true},
		"a server that keeps it": {scripted.Script{AllocMB: 64, SleepFault: scripted.FreeNothing}, byRequests(), false},
		"by freezing":            {scripted.Script{MapFile: weights}, launch.Freezing(nil), true},
		"frozen, with no file":   {scripted.Script{AllocMB: 64}, launch.Freezing(nil), false},
	} {
		t.Run(name, func(t *testing.T) {
			if c.script.MapFile != "" {
				testkit.NeedPageCache(t, weights)
			}
			c.script.Journal = filepath.Join(t.TempDir(), "journal")
			p := startSleeper(t, c.script, c.sleep)
			reply := beginReply(t, p)
			awake := host.New().Usage(t.Context(), p.PIDs()).Resident

			if err := p.Freeze(); err != nil { // as the scheduler may have done
				t.Fatal(err)
			}
			mustDo(t, p.Sleep)
			asleep := HoldsAsleep(&p.launch, host.New().Usage(t.Context(), p.PIDs()))[size.RAM]
			if freed := awake-asleep > 56*size.MiB; freed != c.frees || asleep <= 0 {
				t.Errorf("it holds %s awake and %s asleep", size.Format(awake), size.Format(asleep))
			}

			mustDo(t, p.Wake)
			_ = scripted.Release(c.script.Journal)
			if text, err := io.ReadAll(reply); err != nil || !strings.Contains(string(text), "scripted-4") {
				t.Errorf("the reply did not go on: %q, %v", text, err)
			}
		})
	}
}

func TestFaultsOfSleepAreNamed(t *testing.T) {
	steps := func(step launch.Step) *launch.Sleep {
		return &launch.Sleep{Steps: []launch.Step{step}, Timeout: 300 * time.Millisecond}
	}
	request := launch.Post(scripted.SleepPath, "")
	for want, c := range map[string]struct {
		fault string
		sleep *launch.Sleep
	}{
		"POST /sleep: answers 500: {":                 {scripted.Fail, &launch.Sleep{Steps: []launch.Step{request}}},
		"POST /sleep: not done after 300ms; raise":    {scripted.Hang, steps(request)},
		"the worker is not asleep":                    {scripted.Die, byRequests()},
		"POST /nap: answers 404: correct the path":    {"", &launch.Sleep{Steps: []launch.Step{launch.Post("/nap?key=secret", "")}}},
		"the command false: exit status 1":            {"", &launch.Sleep{Steps: []launch.Step{{Command: []string{"false"}}}}},
		"the command sleep: not done after 300ms; ra": {"", steps(launch.Step{Command: []string{"sleep", "60"}})},
	} {
		p := startSleeper(t, scripted.Script{SleepFault: c.fault}, c.sleep)
		if err := p.Sleep(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := startSleeper(t, scripted.Script{}, nil).Sleep(t.Context()); !errors.Is(err, ErrCannotSleep) {
		t.Errorf("a launch without sleep: %v", err)
	}
}

func TestSleepCommandsGetThePlaceholders(t *testing.T) {
	seen := filepath.Join(t.TempDir(), "seen")
	note := []launch.Step{{Command: []string{"sh", "-c", `echo "$1 $2" >>"$0"`, seen, launch.PIDVar, launch.PortVar}}}
	p := startSleeper(t, scripted.Script{}, &launch.Sleep{Steps: note, Wake: note})
	mustDo(t, p.Sleep)
	mustDo(t, p.Wake)
	line := strconv.Itoa(p.PID()) + " " + strconv.Itoa(p.port)
	if got := contents(seen); got != line+"\n"+line {
		t.Errorf("the commands saw %q, want %q twice", got, line)
	}
}

func TestAServerThatWasLeftAsleepIsWokenByItsNextLoad(t *testing.T) {
	journal, stateDir := filepath.Join(t.TempDir(), "journal"), t.TempDir()
	server := httptest.NewServer(scripted.New(scripted.Script{Journal: journal}))
	defer server.Close()
	wakes := func(sleep *launch.Sleep, leave func(*Process)) int {
		s, err := NewSupervisor(stateDir)
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		leave(startReady(t, s, &launch.Launch{URL: server.URL, Sleep: sleep}))
		events, _ := scripted.ReadJournal(journal)
		return len(events.Of(scripted.Awake, ""))
	}
	wrongPaths := &launch.Sleep{Steps: []launch.Step{launch.Post("/nap", "")}, Wake: []launch.Step{launch.Post("/rise", "")}}
	wakes(wrongPaths, func(p *Process) { _ = p.Sleep(t.Context()) })
	wakes(wrongPaths, func(*Process) {}) // a sleep that was refused does not fail the next load

	wakes(byRequests(), func(p *Process) { mustDo(t, p.Sleep) })
	if n := wakes(byRequests(), func(*Process) {}); n != 1 {
		t.Errorf("it was woken %d times", n)
	}
	wakes(wrongPaths, func(*Process) {}) // nor is it woken again
}

func TestWhatCannotBeMeasuredCountsAsDeclared(t *testing.T) {
	const gpu = "gpu0"
	usage := host.Usage{Peak: size.Pools{size.RAM: 900 * size.MiB}, Resident: 500 * size.MiB, Reclaimable: 400 * size.MiB}
	steps := &launch.Sleep{Steps: byRequests().Steps, Memory: size.Pools{size.RAM: 7 * size.MiB, gpu: 3 * size.MiB}}
	for name, c := range map[string]struct {
		launch launch.Launch
		want   size.Pools
	}{
		"a card that lists nothing": {launch.Launch{Sleep: steps}, size.Pools{size.RAM: 500 * size.MiB, gpu: 3 * size.MiB}},
		"a container":               {launch.Launch{Sleep: steps, Command: []string{"docker", "run"}}, steps.Memory},
		"frozen, declared":          {launch.Launch{Sleep: launch.Freezing(nil), Memory: size.Pools{size.RAM: 1000 * size.MiB}}, size.Pools{size.RAM: 600 * size.MiB}},
		"frozen, planned":           {launch.Launch{Sleep: launch.Freezing(size.Pools{size.RAM: 1 * size.MiB}), Memory: size.Pools{size.RAM: 1000 * size.MiB}}, size.Pools{size.RAM: 100 * size.MiB}},
	} {
		if got := HoldsAsleep(&c.launch, usage); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
