package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/sys/cgroup"
)

// nobody is the user, and the group, without rights.
const nobody = 65534

// dropPrivileges has the server run as an ordinary user who owns its folder and its models, if the benchmarks run
// as root. It keeps only the right to read files, because root's home folder holds the programs.
func (s *server) dropPrivileges(models []model) error {
	if os.Geteuid() != 0 {
		return nil
	}
	owned := []string{s.dir, s.configPath()}
	for _, m := range models {
		owned = append(owned, m.path)
	}
	for _, path := range owned {
		if err := os.Chown(path, nobody, nobody); err != nil {
			return err
		}
	}
	s.wrapper = slices.Concat(s.wrapper, []string{
		"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups",
		"--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
	})
	return nil
}

// limited runs a step in which each server is in a new cgroup, beneath the harness's own, with that much memory.
// The models leave the page cache first, since a page counts against the cgroup that first read it.
func limited(set setup, limit int64, step func(setup) error) error {
	own, err := cgroup.Delegated("/", 0)
	if err != nil {
		return skip(err.Error())
	}
	for _, m := range set.models {
		out, err := exec.Command("dd", "if="+m.path, "iflag=nocache", "count=0").CombinedOutput()
		if err != nil {
			return fmt.Errorf("drop %s from the page cache: %w: %s", m.path, err, out)
		}
	}
	group := own.Child(fmt.Sprint("drayman-bench-", os.Getpid()))
	if err := group.Create("/", limit); err != nil {
		return err
	}
	set.wrapper = []string{"sh", "-c", `echo $$ > "$0" && exec "$@"`, filepath.Join(group.Dir, "cgroup.procs")}
	err = step(set)
	for began := time.Now(); len(group.PIDs()) > 0 && time.Since(began) < stopLimit; {
		time.Sleep(10 * time.Millisecond) // a worker may outlive its server for a moment
	}
	return errors.Join(err, group.Remove())
}
