package worker

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"drayman/internal/core/launch"
)

// fakeDocker keeps a file for each container, named after its label, which only `stop` removes.
const fakeDocker = `#!/bin/sh
case $1 in
run) [ "$2" = --label ] && touch "container $3" && exec "$SELF" scripted --port "$4" ;;
ps) [ ! -e "container ${4#label=}" ] || echo "${4#label=}" ;;
stop) rm "container $2" ;;
esac
`

func TestAContainerWithoutAStopCommandEndsWithDrayman(t *testing.T) {
	t.Parallel()
	l := shellLaunch(t, "")
	docker := filepath.Join(l.Dir, "docker")
	l.Command = []string{docker, "run", launch.PortVar}
	for name, text := range map[string]string{"docker": fakeDocker, "container of another": ""} {
		if err := os.WriteFile(filepath.Join(l.Dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	containers := func() int {
		all, _ := filepath.Glob(filepath.Join(l.Dir, "container *"))
		return len(all)
	}
	drayman := startDrayman(t, t.TempDir(), l, "")
	if containers() != 2 {
		t.Fatal("the container did not start")
	}
	guardian := guardianOf(t, drayman.Process.Pid)
	if err := drayman.Process.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the guardian ends", func() bool { return !guardian.alive() })
	if _, err := os.Stat(filepath.Join(l.Dir, "container of another")); err != nil || containers() != 1 {
		t.Errorf("%d containers are left, and the other's gives %v", containers(), err)
	}
}
